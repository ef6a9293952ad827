"""Counts the tokens of Codex's subagents, which the main thread's transcript lacks."""

import json

from bridge.formats.base import tokens
from bridge.tail import Row
from bridge.turns import TokenUsage

UNREPORTED = "subagents_usage"


class SubagentsUsage:
    """A subagent may outlive its turn, so its tokens are stored until the next turn ends."""

    def __init__(self, stored: dict[str, str]) -> None:
        self._stored = stored
        self._totals: dict[str, Row] = {}

    def update(self, thread_id: str, usage: Row) -> None:
        if self._totals.get(thread_id) == usage["total"]:
            return  # A response that failed repeats the last figures.
        self._totals[thread_id], last = usage["total"], usage["last"]
        read, cached = tokens(last, "inputTokens"), tokens(last, "cachedInputTokens")
        used = TokenUsage(read - cached, tokens(last, "outputTokens"), cached)
        self._stored[UNREPORTED] = json.dumps(vars(used + (self.take() or TokenUsage())))

    def take(self) -> TokenUsage | None:
        stored = self._stored.pop(UNREPORTED, None)
        return TokenUsage(**json.loads(stored)) if stored else None
