"""pi's transcript: a row for each message, whose stop reason says whether the turn goes on."""

import json
import re

from bridge.formats.base import TranscriptFormat, text_of, tokens
from bridge.tail import Row
from bridge.turns import ParsedTurn, TokenUsage, TurnFailure

LEADING_STATUS = re.compile(r"\s*(\d{3})\b")


def read_answer(message: Row) -> str:
    """An assistant message's text, without the narration that may share the message."""
    return text_of([block for block in message["content"] if _phase(block) != "commentary"])


def read_failure(error: str) -> TurnFailure:
    if "usage limit" in error.lower():
        return TurnFailure("usage_limit", error)
    status = LEADING_STATUS.match(error)
    return TurnFailure.from_status(int(status[1]) if status else None, error)


class PiFormat(TranscriptFormat):
    has_prompt_ids = False

    @staticmethod
    def recognises(row: Row) -> bool:
        return row.get("type") in ("session", "message")

    def feed(self, row: Row) -> None:
        if row.get("type") != "message":
            return
        message = row["message"]
        if message["role"] == "user":
            prompt = text_of(message["content"])
            self.begin(ParsedTurn(row["id"], prompt, began_at=row.get("timestamp", "")))
        elif message["role"] == "assistant" and self.open:
            self._assistant(message, self.open)

    def _assistant(self, message: Row, turn: ParsedTurn) -> None:
        turn.usage = (turn.usage or TokenUsage()) + _usage(message.get("usage") or {})
        match message["stopReason"]:
            case "stop" | "length":
                turn.pieces = [read_answer(message)]
                turn.answered()
                self.end()
            case "aborted":
                self.abort()
            case "error":  # It stays open: a retry may follow.
                turn.failed(read_failure(message.get("errorMessage", "")))
            case _:
                turn.outcome = turn.failure = None


def _phase(block: Row) -> object:
    signature = block.get("textSignature") or ""
    return json.loads(signature).get("phase") if signature.startswith("{") else None


def _usage(usage: Row) -> TokenUsage:
    cost = (usage.get("cost") or {}).get("total")
    return TokenUsage(
        tokens(usage, "input", "cacheWrite"),
        tokens(usage, "output"),
        tokens(usage, "cacheRead"),
        cost if isinstance(cost, int | float) else None,
    )
