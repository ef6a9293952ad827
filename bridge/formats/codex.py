"""Reads Codex's transcript, or rollout, in which events mark each turn's start and end.

Newer versions record each message as an `item_completed` event. Older ones record `user_message`
and `agent_message` events, and a conversation that an older version began keeps that form.
"""

from bridge.errors import classify
from bridge.formats.base import TranscriptFormat, text_of, tokens
from bridge.tail import Row
from bridge.turns import ANSWER_SEPARATOR, Outcome, ParsedTurn, TokenUsage, TurnFailure

ANSWER_TO = "answer-to-"
"""This and a question's id make the id of the prompt that answers it."""
# The transcript writes these names in snake case and the app-server in camel case, so they are
# compared in lower case, without underscores.
ERROR_CODES = {
    "apikeyspendlimitexceeded": "budget",
    "badrequest": "rejected",
    "biopolicy": "rejected",
    "contextwindowexceeded": "rejected",
    "cyberpolicy": "rejected",
    "inferencehookdenied": "rejected",
    "misalignmentpolicyviolation": "rejected",
    "organizationspendlimitexceeded": "budget",
    "projectspendlimitexceeded": "budget",
    "ratelimitexceeded": "rate_limit",
    "sessionbudgetexceeded": "budget",
    "unauthorized": "auth",
    "usagelimitexceeded": "usage_limit",
}


def read_failure(message: str, info: object, resets_at: float | None = None) -> TurnFailure:
    """Classify an error from its message and its `codex_error_info`."""
    code = ERROR_CODES.get(str(info).replace("_", "").lower(), "api")
    if message.startswith("Quota exceeded"):  # Codex files an empty account under usage limits.
        code = "budget"
    elif code == "api" and message.startswith("{"):  # Only a 400's body is passed on bare.
        code = "rejected"
    failure = classify(message, http_status(info), default=code)
    return TurnFailure(failure.code, message, resets_at if failure.code == "usage_limit" else None)


def http_status(info: object) -> object:
    """Return the HTTP status in an error's info, or None if it has none."""
    details = next(iter(info.values()), None) if isinstance(info, dict) else None
    if not isinstance(details, dict):
        return None
    return details.get("http_status_code") or details.get("httpStatusCode")


def is_cut_off(error_message: str) -> bool:
    """Whether this error says that the message before it, though recorded, was never finished."""
    return "Incomplete response" in error_message


def is_token_limit(error_message: str) -> bool:
    return is_cut_off(error_message) and "max_output_tokens" in error_message


class CodexFormat(TranscriptFormat):
    marks_turn_end = True

    def __init__(self) -> None:
        super().__init__()
        self._limit_resets_at: float | None = None
        self._kept_answers: int | None = None
        """While a response with a message has no end, how many answers came before it."""
        self._records_usage = self._response_broke = False

    @staticmethod
    def recognises(row: Row) -> bool:
        return row.get("type") in ("session_meta", "event_msg", "response_item", "turn_context")

    @staticmethod
    def row_id(row: Row) -> str | None:
        match row.get("payload") if row.get("type") == "event_msg" else None:
            case (
                {"item": {"type": "UserMessage", "client_id": str(id)}}
                | {"item": {"type": "AgentMessage", "id": str(id)}}
                | {"type": "task_complete", "turn_id": str(id)}
            ):
                return id
            case {"type": "agent_message"}:
                return ""
        return None

    def feed(self, row: Row) -> None:
        turn, timestamp = self.open, row.get("timestamp", "")
        match row.get("type"), row.get("payload", {}):
            case "event_msg", {"type": "task_started", "turn_id": turn_id}:
                # A compaction is a task too, so a task is a turn only once it has a message.
                self.begin(ParsedTurn(turn_id, began_at=timestamp, tentative=True))
                self._kept_answers, self._response_broke = None, False
            case "event_msg", {"type": "user_message", "message": text} if not (turn and turn.id):
                # The oldest versions record no tasks, so each prompt begins a turn with no id.
                self.begin(ParsedTurn("", text, began_at=timestamp))
            case "event_msg", event if turn and event.get("turn_id", turn.id) == turn.id:
                self._read_event(event, turn)
            case "event_msg", {"type": "item_completed", "turn_id": id} as event if self.saw_damage:
                # A full disk has torn the row that began this task.
                self.begin(turn := ParsedTurn(id, began_at=timestamp, tentative=True))
                self._read_event(event, turn)
            case "response_item", item if turn and item["type"].endswith("_call"):
                self._drop_false_start(turn)
                self._kept_answers = None  # The call is run even if the stream breaks after it.
                _call_tool(turn)
            case "token_usage_record", record if turn:
                self._records_usage = True
                self._end_response(turn)
                turn.usage = _usage(record["turn_token_usage"])

    def _read_event(self, event: Row, turn: ParsedTurn) -> None:
        item = event["item"] if event["type"] == "item_completed" else event
        match item["type"]:
            case "UserMessage":
                self._records_usage = True  # Every version that writes this item does.
                self._end_response(turn)
                _add_prompt(turn, text_of(item["content"]), item.get("client_id"))
                if (question := turn.prompt_ids[-1].removeprefix(ANSWER_TO)) in turn.asides:
                    turn.asides[question] = ""
            case "AgentMessage" if item.get("delivery") == "async":
                turn.asides[item["id"]] = "".join(block["text"] for block in item["content"])
            case "user_message":
                _add_prompt(turn, item["message"], item.get("client_id"))
            case "AgentMessage":
                turn.follows_damage |= self.saw_damage and turn.tentative
                text = "".join(block.get("text", "") for block in item["content"])
                self._add_message(turn, text, item.get("phase"))
            case "agent_message":
                self._add_message(turn, item["message"], item.get("phase"))
            case "HookPrompt":
                self._end_response(turn)
            case "token_count":
                self._count_tokens(turn, event)
                self._limit_resets_at = _resets_at(event.get("rate_limits") or {})
            case "turn_aborted":
                self.abort()
            case "task_complete" if is_token_limit((event.get("error") or {}).get("message", "")):
                turn.cut_short()
                self.end()
            case "task_complete" if error := event.get("error"):
                message, info = error.get("message", ""), error.get("codex_error_info")
                if self._response_broke or is_cut_off(message):
                    turn.pieces = []
                turn.failed(read_failure(message, info, self._limit_resets_at))
                self.end()
            case "task_complete":
                if not (turn.pieces or turn.earlier_answers or turn.asides):
                    turn.pieces = [event.get("last_agent_message") or ""]
                turn.answered()
                turn.tentative = turn.tentative and not turn.text
                self.end()

    def _add_message(self, turn: ParsedTurn, text: str, phase: str | None) -> None:
        self._drop_false_start(turn)
        if self._kept_answers is None:
            has_answer = turn.outcome is Outcome.REPLIED and bool(turn.pieces)
            self._kept_answers = len(turn.earlier_answers) + has_answer
        _add_message(turn, text, phase)

    def _count_tokens(self, turn: ParsedTurn, event: Row) -> None:
        """This row follows every response, but only a whole one has any usage of its own.

        Codex also breaks a response off when it is stopped. So an answer stands until the model
        begins again, or the turn fails.
        """
        if self._kept_answers is not None and (self._records_usage or not event.get("info")):
            self._response_broke = True
        else:
            self._end_response(turn)

    def _drop_false_start(self, turn: ParsedTurn) -> None:
        """Forget the messages of a response that broke off, since the model has begun again."""
        if self._response_broke:
            del turn.earlier_answers[self._kept_answers :]
            turn.pieces, self._kept_answers, self._response_broke = [], None, False

    def _end_response(self, turn: ParsedTurn) -> None:
        """The response is whole, so text that no tool call followed is an answer."""
        self._kept_answers, self._response_broke = None, False
        if turn.pieces:
            turn.answered()


def _add_prompt(turn: ParsedTurn, text: str, client_id: str | None) -> None:
    turn.next_message()
    turn.prompt, turn.tentative = turn.prompt or text, False
    turn.prompt_ids.append(client_id or "")


def _add_message(turn: ParsedTurn, text: str, phase: str | None) -> None:
    """Add a message of the model. With no phase, only later rows show whether it is an answer."""
    undecided = [*turn.pieces, ANSWER_SEPARATOR] if turn.pieces and turn.outcome is None else []
    if not text.strip():
        return
    turn.next_message()
    turn.pieces, turn.tentative = [*undecided, text], False
    if phase == "final_answer":
        turn.answered()
    elif phase == "partial_answer":
        turn.answered()
        turn.next_message()  # The text is kept, but the turn is not answered yet.
    elif phase == "commentary":
        turn.called_tool()


def _call_tool(turn: ParsedTurn) -> None:
    """A message that the model marked as final stays an answer, even if a tool call follows."""
    if turn.outcome:
        turn.next_message()
    else:
        turn.called_tool()


def _usage(usage: Row) -> TokenUsage:
    cached = tokens(usage, "cached_input_tokens")
    uncached = tokens(usage, "input_tokens") - cached
    return TokenUsage(uncached, tokens(usage, "output_tokens"), cached)


def _resets_at(limits: Row) -> float | None:
    windows = [limits.get(name) or {} for name in ("primary", "secondary")]
    full = [window.get("resets_at") for window in windows if window.get("used_percent", 0) >= 100]
    return max(filter(None, full), default=None)
