"""Reads how a turn ended from the response to its prompt."""

from typing import Literal

from bridge.errors import STATUS, classify
from bridge.formats.base import tokens
from bridge.tail import Row
from bridge.turns import TokenUsage, TurnFailure
from worker_pool._records import record
from worker_pool._worker.drivers.rpc import AUTH_REQUIRED, REQUEST_CANCELLED, error_text

REFUSAL = TurnFailure("rejected", "the agent refused to go on with this prompt")


@record
class AcpStop:
    stop: Literal["finished", "truncated", "cancelled", "failed"]
    failure: TurnFailure | None = None
    usage: TokenUsage | None = None
    needs_restart: bool = False


def read_result(result: Row, *, has_text: bool) -> AcpStop:
    """Read a stop reason. `has_text` says whether text came after the last tool call."""
    usage, reason = read_usage(result.get("usage")), str(result.get("stopReason"))
    if reason == "cancelled":
        return AcpStop("cancelled", usage=usage)
    if reason in ("max_tokens", "max_turn_requests"):
        return AcpStop("truncated", usage=usage)
    if reason == "end_turn" or (has_text and reason != "refusal"):
        return AcpStop("finished", usage=usage)
    unknown = TurnFailure("api", f"the agent gave an unknown stop reason: {reason[:100]}")
    return AcpStop("failed", REFUSAL if reason == "refusal" else unknown, usage)


def read_error(error: object) -> AcpStop:
    code = error.get("code") if isinstance(error, dict) else None
    if code == REQUEST_CANCELLED:
        return AcpStop("cancelled")
    message = error_text(error)
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    failure = classify(message, status, default="auth" if code == AUTH_REQUIRED else "api")
    # An error that is not the provider's may be a crash inside the agent. Hermes, for one, then
    # answers each later prompt with "Queued for the next turn" and never runs it.
    is_explained = failure.code != "api" or status or STATUS.search(message.lower())
    return AcpStop("failed", failure, needs_restart=not is_explained)


def read_usage(usage: object) -> TokenUsage | None:
    """Agents differ on whether the input count includes cached tokens, which the total shows."""
    if not isinstance(usage, dict):
        return None
    read, written = tokens(usage, "inputTokens"), tokens(usage, "outputTokens")
    cached, stored = tokens(usage, "cachedReadTokens"), tokens(usage, "cachedWriteTokens")
    if read < cached or tokens(usage, "totalTokens") >= read + written + cached + stored:
        return TokenUsage(read + stored, written, cached)
    return TokenUsage(read - cached, written, cached)
