"""Claude Code's transcript, with a row for each content block. A headless turn has no end row."""

import json

from bridge.errors import classify
from bridge.formats.base import TranscriptFormat, text_of, tokens
from bridge.tail import Row
from bridge.turns import Outcome, ParsedTurn, TokenUsage, TurnFailure

FINAL_STOPS = ("end_turn", "stop_sequence")
INTERRUPT_MARK = "[Request interrupted by user"
TOKEN_LIMIT_ERROR = "max_output_tokens"
"""The CLI gives this error when it stops asking for the rest of an answer."""
LOCAL_INPUT = ("<command-name>", "<command-message>", "<bash-input>")
LOCAL_OUTPUT = ("<local-command-", "<bash-stdout>", "<bash-stderr>")
ERROR_CODES = {
    "authentication_failed": "auth",
    "billing_error": "budget",
    "invalid_request": "rejected",
    "model_not_found": "start_failed",
    "rate_limit": "rate_limit",
}


def read_usage(usage: Row) -> TokenUsage:
    return TokenUsage(
        tokens(usage, "input_tokens", "cache_creation_input_tokens"),
        tokens(usage, "output_tokens"),
        tokens(usage, "cache_read_input_tokens"),
    )


def structured_text(data: object) -> str:
    """Return the reply for an answer that was given under `--json-schema`."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def hook_refusal(reason: object) -> TurnFailure:
    """The CLI's own message is not used, because it quotes the hook's command and the prompt."""
    return TurnFailure("rejected", f"a hook refused the prompt: {reason or 'it gave no reason'}")


class ClaudeFormat(TranscriptFormat):
    def __init__(self) -> None:
        super().__init__()
        self._forget_messages()

    def _forget_messages(self) -> None:
        self._message_id: str | None = None
        self._stop: str | None = None
        self._earlier_usage = TokenUsage()
        self._only_prompted = True
        self._cut_off = False
        """True if the CLI was resumed, and found this turn without an answer."""

    @staticmethod
    def recognises(row: Row) -> bool:
        return "sessionId" in row or row.get("type") in ("user", "assistant", "summary")

    @staticmethod
    def row_id(row: Row) -> str | None:
        is_message = row.get("type") in ("user", "assistant") and not row.get("isSidechain")
        return row.get("uuid") if is_message else None

    def feed(self, row: Row) -> None:
        if row.get("isSidechain"):
            return
        match row, self.open:
            case {"type": "user"}, _:
                self._user(row)
            case {"type": "assistant", "message": message}, turn:
                if self._has_lost_its_prompt(message):
                    self._begin(turn := ParsedTurn(row["uuid"], follows_damage=True), row)
                if turn:
                    self._assistant(row, turn)
            case {"type": "attachment"}, ParsedTurn() as turn:
                self._attachment(row["attachment"], turn)
            case {"type": "system", "subtype": "turn_duration"}, _:
                self.finish()
            case {"promptSubmitEnding": {"promptKept": True, "ending": end}}, ParsedTurn() as turn:
                turn.failed(hook_refusal(end.get("reason")))

    def _has_lost_its_prompt(self, message: Row) -> bool:
        """The CLI goes on after a full disk has torn the row that began a turn."""
        if not self.saw_damage or message.get("model") == "<synthetic>":
            return False
        return not self.open or (bool(self.open.outcome) and message.get("id") != self._message_id)

    def _user(self, row: Row) -> None:
        content = row["message"]["content"]
        text = text_of(content)
        # A real prompt may look like one of the CLI's own marks, and must not be taken for one.
        mark = "" if "promptSource" in row else text
        if (row.get("origin") or {}).get("kind") == "task-notification":
            if self.saw_damage or not (self.open and self._only_prompted):
                self._begin(ParsedTurn(row["uuid"]), row)
        elif row.get("isCompactSummary") or mark.startswith(LOCAL_OUTPUT):
            self._only_prompted = False
        elif row.get("isMeta") and row.get("turnOrigin") == "system" and not self.open:
            # After a resume the CLI goes on by itself with a tool call that a hook had deferred.
            self._begin(ParsedTurn(row["uuid"], tentative=True), row)
        elif row.get("isMeta"):
            self._note_to_model(row, mark)
        elif mark.startswith(INTERRUPT_MARK):
            self.end()
        elif not _has_block(content, "tool_result"):
            tentative = mark.startswith(LOCAL_INPUT)
            self._begin(ParsedTurn(row["uuid"], text, [row["uuid"]], tentative=tentative), row)

    def _note_to_model(self, row: Row, text: str) -> None:
        """The CLI itself speaks to the model, to have it go on or to name an image's copy."""
        if not text.startswith("[Image"):
            self._only_prompted = False
        if not (self.open and self.open.outcome in (None, Outcome.REPLIED)):
            return
        if "hookFeedback" in row:  # A Stop hook runs only after a finished answer.
            self.open.answered()
        elif self.open.pieces and self._stop in (None, "max_tokens"):
            # The text was cut off by the token limit or a broken stream, and its rest is asked for.
            self._stop = "max_tokens"
            return
        self.open.next_message()

    def _begin(self, turn: ParsedTurn, row: Row) -> None:
        # The open turn counts as finished if any row followed its prompt. An empty answer has no
        # row of its own, so only the CLI's request for another try shows that there was one.
        is_narration = self.open and self.open.pieces and self._stop in ("tool_use", "max_tokens")
        if not (self._only_prompted or self._cut_off or is_narration):
            self.finish()
        turn.began_at = row.get("timestamp", "")
        self.begin(turn)
        self._forget_messages()

    def _assistant(self, row: Row, turn: ParsedTurn) -> None:
        message = row["message"]
        self._only_prompted = False
        if row.get("error") == TOKEN_LIMIT_ERROR:
            turn.cut_short()
        elif row.get("isApiErrorMessage"):
            turn.tentative = False
            code = ERROR_CODES.get(row.get("error", ""), "api")
            text = text_of(message["content"])
            turn.failed(classify(text, row.get("apiErrorStatus"), default=code))
        elif message.get("model") == "<synthetic>":
            self._cut_off = True  # The turn stays open, because a real answer may still follow.
        else:
            turn.tentative = self._cut_off = False
            self._block(message, turn)

    def _block(self, message: Row, turn: ParsedTurn) -> None:
        if message.get("id") != self._message_id:
            self._earlier_usage = turn.usage or TokenUsage()
            if self._stop != "max_tokens":
                turn.next_message()
        self._message_id, self._stop = message.get("id"), message.get("stop_reason")
        turn.usage = self._earlier_usage + read_usage(message.get("usage") or {})
        if text := text_of(message["content"]):
            turn.pieces.append(text)
        if _has_block(message["content"], "tool_use"):
            turn.called_tool()
        # A thinking row may already carry the final stop reason, with the text still to come.
        elif self._stop in FINAL_STOPS and turn.pieces and _has_block(message["content"], "text"):
            turn.answered()

    @staticmethod
    def _attachment(attachment: Row, turn: ParsedTurn) -> None:
        match attachment:
            case {"type": "queued_command"} if attachment.get("commandMode", "prompt") == "prompt":
                # A prompt that came during the turn has joined it.
                turn.prompt = turn.prompt or text_of(attachment["prompt"])
                turn.prompt_ids.append(attachment.get("source_uuid", ""))
            case {"type": "structured_output", "data": data}:
                # A program parses this reply, so any prose before it is left out.
                turn.earlier_answers, turn.pieces = [], [structured_text(data)]
                turn.answered()


def _has_block(content: str | list[Row], kind: str) -> bool:
    if isinstance(content, str):
        return kind == "text"
    return any(block.get("type") == kind for block in content)
