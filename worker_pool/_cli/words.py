"""Puts a turn's failure and its cure, a step and a session's figures into words."""

from datetime import UTC, datetime

from worker_pool._cli.client import Json
from worker_pool._cli.text import duration, line

CURES = {
    "auth": "log the CLI in again as the pool's user, or renew its key",
    "rate_limit": "wait, or lower max_live",
    "usage_limit": "wait for the limit to reset, or raise the plan's limit",
    "api": "ask again, and check the provider if it goes on",
    "start_failed": "run `worker-pool doctor`",
    "crashed": "ask again, and check the machine's memory if it goes on",
    "timeout": "ask again, or raise the limit that the error names",
    "rejected": "change the prompt, or the hook that refused it",
    "budget": "raise the agent's budget",
    "invalid_output": "ask again, or simplify the schema",
}
"""By error code. A turn that somebody stopped, or that a shutdown ended, needs no cure."""


def cause(reply: Json) -> str:
    """Say why a turn has no answer."""
    if reply["outcome"] == "merged":
        return f"merged: turn {reply['merged_into']} carried this prompt, and has the reply"
    if not (error := reply["error"]):
        return f"{reply['outcome']}: the agent ended its turn without an answer"
    retry = f"; try again at {error['retry_at']}" if error["retry_at"] else ""
    return f"{reply['outcome']} ({error['code']}): {error['message']}{retry}"


def describe_step(step: Json) -> str:
    end = datetime.fromisoformat(step["ended_at"]) if step["ended_at"] else datetime.now(UTC)
    took = duration((end - datetime.fromisoformat(step["started_at"])).total_seconds())
    return line(f"{step['status']} {took}, {step['kind']}: {step['title']}")


def context_use(info: Json) -> str:
    tokens, limit = info.get("context_tokens"), info.get("context_limit")
    if tokens is None:
        return "-"
    return f"{tokens / limit:.0%}" if limit else f"{tokens / 1000:.0f}k"


def cost(info: Json) -> str:
    return "-" if (usd := info["usage"]["cost_usd"]) is None else f"${usd:,.2f}"
