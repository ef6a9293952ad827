"""Reads pi's transcript, in which each message's stop reason says whether the turn goes on."""

import json

from bridge.errors import classify
from bridge.formats.base import ANSWER_PHASES, TranscriptFormat, text_of, tokens
from bridge.tail import Row
from bridge.turns import ANSWER_SEPARATOR, ParsedTurn, TokenUsage

RESPONSES_APIS = ("azure-openai-responses", "openai-responses")


class PiFormat(TranscriptFormat):
    has_prompt_ids = False

    @staticmethod
    def recognises(row: Row) -> bool:
        return row.get("type") in ("session", "message")

    @staticmethod
    def row_id(row: Row) -> str | None:
        return message_id(row["message"]) if row.get("type") == "message" else None

    def feed(self, row: Row) -> None:
        if row.get("type") != "message":
            return
        message, timestamp = row["message"], row.get("timestamp", "")
        row_id = str(row.get("id", timestamp))  # The rows of pi's first format have no id.
        if message["role"] == "user":
            self.begin(ParsedTurn(row_id, text_of(message["content"]), began_at=timestamp))
        elif message["role"] == "assistant":
            # An extension can make the model answer with no user message.
            if not (turn := self.open):
                turn = ParsedTurn(row_id, began_at=timestamp, follows_damage=self.saw_damage)
                self.begin(turn)
            add_message(turn, message)
            if turn.outcome and not turn.failure:  # After a failure, a retry may follow.
                self.end()


def message_id(message: Row) -> str | None:
    """pi's events lack a row's own id, but they hold the same message as the row."""
    if message["role"] not in ("user", "assistant"):
        return None
    return f"{message['role']}-{message.get('timestamp')}-{message.get('responseId', '')}"


def add_message(turn: ParsedTurn, message: Row) -> None:
    """Add a message of the model to its turn. pi's events hold messages in the same form."""
    turn.usage = (turn.usage or TokenUsage()) + _usage(message.get("usage") or {})
    if message["stopReason"] == "aborted":
        turn.interrupted()
    elif message["stopReason"] == "error":
        turn.failed(classify(message.get("errorMessage", "")))
    else:
        blocks = message["content"]
        # Some providers say "stop" although the message calls a tool, and pi then runs the tool.
        calls_tool = any(block.get("type") == "toolCall" for block in blocks)
        finished = message["stopReason"] in ("stop", "length") and not calls_tool
        _add_text(turn, blocks, finished=finished)
        if finished and _is_cut_short(message):
            turn.cut_short()


def _is_cut_short(message: Row) -> bool:
    """pi 0.73 misses the last event of an incomplete Responses stream, which has the usage."""
    lacks_usage = (message.get("usage") or {}).get("totalTokens") == 0
    misses_end = lacks_usage and message.get("api") in RESPONSES_APIS
    return misses_end or message["stopReason"] == "length"


def _add_text(turn: ParsedTurn, blocks: list[Row], *, finished: bool) -> None:
    """Sort a message's text into narration and answers, by each block's phase if it has one."""
    texts = [(_phase(block), block["text"]) for block in blocks if block.get("type") == "text"]
    answers = [text for phase, text in texts if phase in ANSWER_PHASES]
    unmarked = "".join(text for phase, text in texts if phase not in (*ANSWER_PHASES, "commentary"))
    commentary = [text for phase, text in texts if phase == "commentary"]
    turn.next_message()
    for narration in commentary if finished else [*commentary, unmarked]:
        turn.pieces = [narration]
        turn.called_tool()
    answers += [unmarked] if finished else []
    turn.pieces = [ANSWER_SEPARATOR.join(answer for answer in answers if answer)]
    turn.answered()
    if not finished:
        turn.next_message()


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
