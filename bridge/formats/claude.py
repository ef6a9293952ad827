"""Claude Code's transcript: a row for each content block, and headless no row for a turn's end."""

from bridge.formats.base import TranscriptFormat, text_of, tokens
from bridge.tail import Row
from bridge.turns import ParsedTurn, TokenUsage, TurnFailure

FINAL_STOPS = ("end_turn", "stop_sequence")
INTERRUPT_MARK = "[Request interrupted by user"
CONTINUE_MARK = "Output token limit"
LOCAL_INPUT = ("<command-name>", "<command-message>", "<bash-input>")
LOCAL_OUTPUT = ("<local-command-", "<bash-stdout>", "<bash-stderr>")
ERROR_CODES = {
    "authentication_failed": "auth",
    "billing_error": "usage_limit",
    "rate_limit": "rate_limit",
}


def read_usage(usage: Row, cost_usd: float | None = None) -> TokenUsage:
    return TokenUsage(
        tokens(usage, "input_tokens", "cache_creation_input_tokens"),
        tokens(usage, "output_tokens"),
        tokens(usage, "cache_read_input_tokens"),
        cost_usd,
    )


class ClaudeFormat(TranscriptFormat):
    def __init__(self) -> None:
        super().__init__()
        self._forget_messages()

    def _forget_messages(self) -> None:
        self._message_id: str | None = None
        self._stop: str | None = None
        self._earlier_usage = TokenUsage()
        self._only_prompted = True

    @staticmethod
    def recognises(row: Row) -> bool:
        return "sessionId" in row or row.get("type") in ("user", "assistant", "summary")

    def feed(self, row: Row) -> None:
        if row.get("isSidechain"):
            return
        match row.get("type"), self.open:
            case "user", _:
                self._user(row)
            case "assistant", ParsedTurn() as turn:
                self._assistant(row, turn)
            case "attachment", ParsedTurn() as turn:
                self._attachment(row["attachment"], turn)
            case "system", _ if row.get("subtype") == "turn_duration":
                self.finish()

    def _user(self, row: Row) -> None:
        content = row["message"]["content"]
        text = text_of(content)
        # Whatever a real prompt says, it is not one of the CLI's own marks.
        mark = "" if "promptSource" in row else text
        if (row.get("origin") or {}).get("kind") == "task-notification":
            if not (self.open and self._only_prompted):
                self._begin(ParsedTurn(row["uuid"]), row)
        elif row.get("isMeta") or row.get("isCompactSummary") or mark.startswith(LOCAL_OUTPUT):
            self._only_prompted = False
            # A row is written with no stop reason if the model is slow to give one.
            if mark.startswith(CONTINUE_MARK):
                self._stop = "max_tokens"
        elif mark.startswith(INTERRUPT_MARK):
            self.end()
        elif not _has_block(content, "tool_result"):
            tentative = mark.startswith(LOCAL_INPUT)
            self._begin(ParsedTurn(row["uuid"], text, [row["uuid"]], tentative=tentative), row)

    def _begin(self, turn: ParsedTurn, row: Row) -> None:
        # An empty answer leaves no row, but does leave the CLI's nudge for another try.
        is_narration = self.open and self.open.pieces and self._stop in ("tool_use", "max_tokens")
        if not (self._only_prompted or is_narration):
            self.finish()
        turn.began_at = row.get("timestamp", "")
        self.begin(turn)
        self._forget_messages()

    def _assistant(self, row: Row, turn: ParsedTurn) -> None:
        message = row["message"]
        self._only_prompted = False
        if row.get("isApiErrorMessage"):
            turn.tentative = False
            turn.failed(_failure(row))
        elif message.get("model") == "<synthetic>":
            self.end()
        else:
            turn.tentative = False
            self._block(message, turn)

    def _block(self, message: Row, turn: ParsedTurn) -> None:
        if message.get("id") != self._message_id:
            self._earlier_usage = turn.usage or TokenUsage()
            if self._stop != "max_tokens":
                turn.pieces = []
        self._message_id, self._stop = message.get("id"), message.get("stop_reason")
        turn.usage = self._earlier_usage + read_usage(message.get("usage") or {})
        turn.outcome = turn.failure = None
        if _has_block(message["content"], "tool_use"):
            turn.pieces = []
        elif text := text_of(message["content"]):
            turn.pieces.append(text)
        # A thinking row may already carry the final stop reason, with the text still to come.
        if self._stop in FINAL_STOPS and turn.pieces and _has_block(message["content"], "text"):
            turn.answered()

    @staticmethod
    def _attachment(attachment: Row, turn: ParsedTurn) -> None:
        """A prompt that comes in mid-turn is merged into that turn."""
        if attachment.get("type") != "queued_command":
            return
        if attachment.get("commandMode", "prompt") == "prompt":
            turn.prompt = turn.prompt or text_of(attachment["prompt"])
            turn.prompt_ids.append(attachment.get("source_uuid", ""))


def _has_block(content: str | list[Row], kind: str) -> bool:
    if isinstance(content, str):
        return kind == "text"
    return any(block.get("type") == kind for block in content)


def _failure(row: Row) -> TurnFailure:
    message = text_of(row["message"]["content"])
    if code := ERROR_CODES.get(row.get("error", "")):
        return TurnFailure(code, message)
    return TurnFailure.from_status(row.get("apiErrorStatus"), message)
