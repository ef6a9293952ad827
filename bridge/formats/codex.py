"""Codex's transcript: events that mark each turn's start and end."""

from bridge.formats.base import TranscriptFormat, text_of, tokens
from bridge.tail import Row
from bridge.turns import ParsedTurn, TokenUsage, TurnFailure

ERROR_CODES = {
    "rate_limit_exceeded": "rate_limit",
    "unauthorized": "auth",
    "usage_limit_exceeded": "usage_limit",
}


class CodexFormat(TranscriptFormat):
    def __init__(self) -> None:
        super().__init__()
        self._limit_resets_at: float | None = None

    @staticmethod
    def recognises(row: Row) -> bool:
        return row.get("type") in ("session_meta", "event_msg", "response_item", "turn_context")

    def feed(self, row: Row) -> None:
        if row.get("type") == "token_usage_record" and self.open:
            self.open.usage = _usage(row["payload"]["turn_token_usage"])
        if row.get("type") != "event_msg":
            return
        event = row["payload"]
        if event["type"] == "task_started":
            # A compaction is a task too, but one with no prompt and no answer.
            self.begin(
                ParsedTurn(event["turn_id"], began_at=row.get("timestamp", ""), tentative=True)
            )
        elif self.open and event.get("turn_id", self.open.id) == self.open.id:
            self._event(event, self.open)

    def _event(self, event: Row, turn: ParsedTurn) -> None:
        match event["type"]:
            case "item_completed" if event["item"]["type"] == "UserMessage":
                turn.prompt = turn.prompt or text_of(event["item"]["content"])
                turn.prompt_ids.append(event["item"].get("client_id") or "")
                turn.tentative = False
            case "token_count":
                self._limit_resets_at = _resets_at(event.get("rate_limits") or {})
            case "turn_aborted":
                self.abort()
            case "task_complete":
                if event.get("error"):
                    turn.failed(self._failure(event["error"]))
                else:
                    turn.pieces = [event.get("last_agent_message") or ""]
                    turn.answered()
                    turn.tentative = turn.tentative and not turn.text
                self.end()

    def _failure(self, error: Row) -> TurnFailure:
        info, message = error.get("codex_error_info"), error.get("message", "")
        if isinstance(info, dict):
            details = next(iter(info.values()), None) or {}
            return TurnFailure.from_status(details.get("http_status_code"), message)
        code = ERROR_CODES.get(info or "", "api")
        return TurnFailure(code, message, self._limit_resets_at if code == "usage_limit" else None)


def _usage(usage: Row) -> TokenUsage:
    cached = tokens(usage, "cached_input_tokens")
    return TokenUsage(
        tokens(usage, "input_tokens") - cached, tokens(usage, "output_tokens"), cached
    )


def _resets_at(limits: Row) -> float | None:
    windows = [limits.get(name) or {} for name in ("primary", "secondary")]
    full = [window.get("resets_at") for window in windows if window.get("used_percent", 0) >= 100]
    return max(filter(None, full), default=None)
