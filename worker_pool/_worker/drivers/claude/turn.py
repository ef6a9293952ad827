"""Turns Claude Code's results into one end for each prompt, whatever becomes of its steers."""

import time
from collections.abc import Iterator
from contextlib import suppress

from bridge.errors import classify
from bridge.formats.base import tokens
from bridge.formats.claude import TOKEN_LIMIT_ERROR, hook_refusal, read_usage, structured_text
from bridge.tail import Row
from bridge.turns import ANSWER_SEPARATOR, Outcome, TokenUsage, TurnFailure
from worker_pool._ipc.protocol import Log
from worker_pool._records import replace
from worker_pool._worker.drivers.base import DriverEvent, EndEvent, SteerDropped
from worker_pool._worker.drivers.claude.messages import ClaudeMessages

NOTHING_TO_COMPACT = ("Not enough messages", "No messages")


class ClaudeTurn:
    """What the driver knows of the host's latest prompt or compaction.

    A steer joins the turn when a tool ends. If the turn ends first, the CLI runs the steer as a
    turn of its own, so the first result is held back until the second one comes.
    """

    def __init__(
        self, key: str | None = None, *, compacts: bool = False, is_command: bool = False
    ) -> None:
        self.compacts, self._is_command = compacts, is_command
        self.interrupted = False
        self.messages = ClaudeMessages()
        self.compaction_error: str | None = None
        self.rate_limit_delay_s = 0.0
        """How long the CLI last waited after a 429. It obeys a `Retry-After` of up to a minute."""
        self.hook_reason: str | None = None
        """This is set once a hook has kept the prompt or a steer from the model."""
        self.queued_steers: set[str] = set()
        self._finished_steers: set[str] = set()
        """The steers that have left the CLI's queue, and that no result has listed yet."""
        self._key = key
        self._was_queued = self._needs_restart = False
        self._held: EndEvent | None = None

    def take_result(self, result: Row, limit_resets_at: float | None) -> Iterator[DriverEvent]:
        keys = set(result.get("user_message_uuids") or ())
        is_ours = self._key in keys or bool(keys & self.queued_steers)
        try:
            end = self._read(result, limit_resets_at, compacted=is_ours and self.compacts)
        except (AttributeError, TypeError):
            end = EndEvent(None, None)
        end, self.messages = self.messages.complete(end, result), ClaudeMessages()
        if result.get("terminal_reason") in ("hook_stopped", "tool_deferred"):
            end = replace(end, truncated=True)
            yield Log("a hook ended the turn at a tool call, before the model could answer")
        if not is_ours:
            yield end
            return
        joined = keys & (self.queued_steers | self._finished_steers)
        self.queued_steers -= joined
        self._finished_steers -= joined
        if self.hook_reason is not None:
            # A hook blocked these steers. The host sends each as a prompt, which ends `rejected`.
            yield from map(self._drop, list(self._finished_steers))
        self._held = _combine(self._held, replace(end, key=self._key, joined=sorted(joined)))
        yield from self._release()

    def take_state(self, key: str, state: str) -> Iterator[DriverEvent]:
        """Follow a prompt or a steer through the CLI's queue."""
        if state != "completed":
            self._was_queued |= key == self._key
        elif key == self._key and not (self._was_queued or self._held):
            self._key = None
            yield EndEvent(key, None, ran_before=True)
        elif key in self.queued_steers:
            self.queued_steers.remove(key)
            self._finished_steers.add(key)
            yield from self._release()

    def steer_cancelled(self, key: str) -> Iterator[DriverEvent]:
        if key in self.queued_steers:
            yield self._drop(key)
            yield from self._release()

    def _drop(self, key: str) -> SteerDropped:
        self.queued_steers.discard(key)
        self._finished_steers.discard(key)
        # This process would ignore, without a word, a prompt whose key it has seen before.
        self._needs_restart = True
        return SteerDropped(key)

    def _release(self) -> Iterator[EndEvent]:
        if self._held and not self.queued_steers:
            end, self._held, self._key, self.compacts = self._held, None, None, False
            yield replace(end, needs_restart=self._needs_restart)

    def _read(self, result: Row, resets_at: float | None, *, compacted: bool) -> EndEvent:
        text, usage = result.get("result") or "", _usage(result)
        if (result.get("terminal_reason") or "").startswith("aborted"):
            return EndEvent(None, Outcome.INTERRUPTED, usage=usage)
        if result.get("api_error") == TOKEN_LIMIT_ERROR:
            return EndEvent(None, Outcome.REPLIED, usage=usage, truncated=True)
        if result.get("is_error"):
            failure = _failure(result, resets_at, self.rate_limit_delay_s)
            truncated = result.get("subtype") == "error_max_turns"
            return EndEvent(None, failure.outcome, "", failure, usage, truncated=truncated)
        if compacted:
            return replace(self._read_compaction(result), usage=usage)
        is_output = self._is_command and self.hook_reason is None
        if text and result.get("num_turns") == 0 and not is_output:  # The text is the CLI's own.
            return EndEvent(None, Outcome.FAILED, failure=hook_refusal(self.hook_reason))
        if result.get("structured_output") is not None:
            text = structured_text(result["structured_output"])
        return EndEvent(None, Outcome.REPLIED, text.strip() and text, usage=usage)

    def _read_compaction(self, result: Row) -> EndEvent:
        """The CLI calls a compaction a success, even if it failed or was refused."""
        error = self.compaction_error
        if result.get("local_command") != "compact":
            failure = TurnFailure("rejected", f"the CLI did not compact: {result.get('result')}")
        elif error is None or error.startswith(NOTHING_TO_COMPACT):
            return EndEvent(None, Outcome.SILENT)
        elif self.interrupted:
            return EndEvent(None, Outcome.INTERRUPTED)
        elif "PreCompact hook" in error:
            failure = TurnFailure("rejected", "a PreCompact hook refused the compaction")
        else:
            failure = classify(error)
        return EndEvent(None, failure.outcome, failure=failure)


def _failure(result: Row, resets_at: float | None, delay_s: float) -> TurnFailure:
    errors = result.get("errors") or [result.get("result") or result.get("subtype", "")]
    failure = classify(" ".join(errors), result.get("api_error_status"))
    if resets_at and failure.code in ("rate_limit", "usage_limit"):
        return TurnFailure("usage_limit", failure.message, resets_at)
    if delay_s and failure.code == "rate_limit":
        return replace(failure, retry_at=time.time() + delay_s)
    return failure


def _usage(result: Row) -> TokenUsage | None:
    """Return None for usage in an unknown shape, which must not keep the turn from ending."""
    with suppress(AttributeError, TypeError):
        # `usage` lacks subagents and compactions, and `total_cost_usd` counts every turn so far.
        own = read_usage(result.get("usage") or {})
        if (models := result.get("model_usage_since_last_result")) is None:
            return own
        total = sum(map(_model_usage, models.values()), TokenUsage(cost_usd=0))
        return total if total.output_tokens else replace(own, cost_usd=total.cost_usd)
    return None


def _model_usage(counts: Row) -> TokenUsage:
    return TokenUsage(
        tokens(counts, "inputTokens", "cacheCreationInputTokens"),
        tokens(counts, "outputTokens"),
        tokens(counts, "cacheReadInputTokens"),
        counts.get("costUSD"),
    )


def _combine(first: EndEvent | None, last: EndEvent) -> EndEvent:
    """Make one end out of a turn's result and that of a late steer."""
    if first is None:
        return last
    usage = (first.usage or TokenUsage()) + (last.usage or TokenUsage())
    return replace(
        last,
        text=ANSWER_SEPARATOR.join(filter(None, [first.text, last.text])),
        usage=usage,
        truncated=first.truncated or last.truncated,
        joined=[*first.joined, *last.joined],
        row_ids=[*first.row_ids, *last.row_ids],
        answer_ids=[*first.answer_ids, *last.answer_ids],
    )
