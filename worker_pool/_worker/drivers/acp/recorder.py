"""Records each turn in the journal, and then tells the worker of it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar

from bridge.formats.acp import AcpFormat
from bridge.tail import Row
from bridge.turns import ParsedTurn, TokenUsage
from worker_pool._ipc.protocol import Log, Streamed
from worker_pool._records import replace
from worker_pool._worker.drivers.acp import content, steps
from worker_pool._worker.drivers.acp.endings import AcpStop, read_error, read_result, read_usage
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.saved_answers import Fingerprint, SavedAnswers, is_same_text
from worker_pool._worker.drivers.base import DriverEvent, EndEvent, TurnStarted
from worker_pool._worker.drivers.rpc import is_response
from worker_pool._worker.drivers.steps import plan_changed

Events = Iterator[DriverEvent]


@dataclass
class RecordedTurn:
    parsed: ParsedTurn
    """The turn as the journal's reader will see it."""
    prompt_row: Row | None
    """None for an unprompted turn."""
    answer_before: Fingerprint | None
    """The last answer in the agent's own history when the turn began, if that could be read."""
    request: int | None = None
    """The id of the request whose response ends the turn, if there is one."""
    is_stray: bool = False
    """True for text that came outside any turn. Only a pause shows that it is over."""
    message_id: object = None
    called_tool: bool = False
    cancelled: bool = False
    last_block: Row | None = None
    """The last block of the message, if it was not text."""
    usage: TokenUsage | None = None
    cost_usd: float | None = None
    write_failed: bool = False
    """No more of this turn's rows are written, since a text with a hole would look whole."""


class TurnRecorder:
    """A recorder needs no running agent, so a recovery worker can replay saved output into one."""

    marks_own_turns: ClassVar[bool] = False
    """True if the agent says when it begins a turn by itself, which ACP has no way to say."""

    def __init__(self, session_id: str, append: Callable[[Row], None]) -> None:
        self.turn: RecordedTurn | None = None
        self.totals = TokenUsage()
        """The last of the figures that the agent reports as running totals."""
        self.history: AgentHistory | None = None
        """The agent's own record of the conversation, for what the agent leaves out of ACP."""
        self._session_id, self._append = session_id, append
        self._format = AcpFormat()
        self._takes_stray_text = False
        """False after a load, a cancel or a compaction, when late text is old or unwanted."""

    def prompt_row(self, key: str, text: str, request_id: int, *, compaction: bool) -> Row:
        row = {"acp": "prompt", "id": key, "time": _now(), "text": text, "request": request_id}
        row |= {"totals": vars(self.totals), "answer_before": self._fingerprint(prompted=True)}
        return row | ({"compaction": True} if compaction else {})

    def begin(self, row: Row, *later_rows: Row) -> Events:
        """Open a turn. A prompt that can't be journalled raises, and so is never sent."""
        self._append(row)
        self._format.feed(row)
        assert self._format.open
        prompt_row = row if row["acp"] == "prompt" else None
        self.turn = RecordedTurn(self._format.open, prompt_row, row.get("answer_before"))
        self.turn.request, self.turn.is_stray = row.get("request"), bool(row.get("stray"))
        yield TurnStarted()
        for later in later_rows:
            yield from self._record(later)

    def begin_unprompted(self, id: str, **fields: object) -> Events:
        row = {"acp": "unprompted", "id": id, "time": _now(), **fields}
        return self.begin(row | {"answer_before": self._fingerprint(prompted=False)})

    def take(self, message: Row) -> Events:
        """Take any message of the agent."""
        turn = self.turn
        if turn and is_response(message, turn.request):
            yield from self.take_response(message, turn)
        elif "method" in message and self.is_ours(params := message.get("params")):
            assert isinstance(params, dict)
            yield from self.take_notification(message["method"], params)

    def is_ours(self, params: object) -> bool:
        """A subagent's messages name a session of its own."""
        return isinstance(params, dict) and params.get("sessionId") == self._session_id

    def take_response(self, response: Row, turn: RecordedTurn) -> Events:
        if error := response.get("error"):
            yield from self.end(read_error(error), turn)
        else:
            result = response["result"] if isinstance(response.get("result"), dict) else {}
            yield from self.end(read_result(result, has_text=bool(turn.parsed.pieces)), turn)

    def take_notification(self, method: str, params: Row) -> Events:
        turn = self.turn
        # An agent may ask about a tool call before it reports that call, or instead.
        is_new_call = turn and (turn.parsed.pieces or not turn.called_tool)
        if method == "session/request_permission" and is_new_call:
            yield from self._tool_call(params["toolCall"])
        elif method == "session/request_permission" and turn:
            # Some agents say only here which command or file the call is about.
            yield from self._record(None, steps.changed(params["toolCall"]))
        update = params["update"] if method == "session/update" else {}
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": block}:
                yield from self._block(block, self.message_id(params))
                # Qwen Code gives the usage of each message here, and none in its response.
                if turn and (usage := read_usage((update.get("_meta") or {}).get("usage"))):
                    turn.usage = usage + (turn.usage or TokenUsage())
            case {"sessionUpdate": "tool_call"}:
                yield from self.begin_message(self.message_id(params))
                yield from self._tool_call(update)
            case {"sessionUpdate": "tool_call_update"} if turn:
                yield from self._record(None, steps.changed(update))
            case {"sessionUpdate": "plan", "entries": list(entries)} if turn:
                yield from self._record(None, plan_changed(entries, "content"))
            case {"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": "USD"}}:
                self._note_cost(float(amount))

    def message_id(self, params: Row) -> object:
        return params["update"].get("messageId")

    def _tool_call(self, call: Row) -> Events:
        if self.turn:
            self.turn.called_tool = True
            name = str(call.get("name") or call.get("kind") or call.get("title") or "tool")
            yield from self._record({"acp": "tool_call", "name": name}, steps.began(call, name))
            yield from self._record(None, steps.changed(call))  # It may be over already.

    def discard_text(self) -> Events:
        if self.turn and self.turn.parsed.pieces:
            yield from self._record({"acp": "discard"}, Streamed("reset"))

    def end(self, end: AcpStop, turn: RecordedTurn) -> Events:
        if turn.is_stray:
            end = AcpStop("finished")
        self._takes_stray_text = not (turn.cancelled or turn.parsed.tentative or end.failure)
        # An agent may answer a cancel with an error, or with an `end_turn` that has no answer.
        if turn.cancelled and (end.failure or not turn.parsed.pieces):
            end = replace(end, stop="cancelled", failure=None)
        # A cancel or a fault inside the agent may come just after the model has finished.
        was_cut_off = end.stop == "cancelled" or (end.stop == "failed" and end.needs_restart)
        if was_cut_off and (saved := self._saved_answers(turn)):
            yield from self._record_saved(saved, turn)
            end = replace(end, stop="finished", failure=None)
        usage = end.usage or turn.usage
        if turn.cost_usd is not None:
            usage = replace(usage or TokenUsage(), cost_usd=turn.cost_usd)
        row = {"acp": "end", "stop": end.stop, "usage": usage and vars(usage)}
        yield from self._record(row | ({"failure": vars(end.failure)} if end.failure else {}))
        self.turn = None
        self._format.ended.clear()
        parsed = turn.parsed
        yield EndEvent(
            parsed.id if turn.prompt_row else None,
            parsed.outcome or parsed.final_outcome,
            "" if parsed.tentative else parsed.text,
            end.failure,
            usage,
            needs_restart=end.needs_restart,
            row_ids=[parsed.id],
        )

    def _last_answers(self, *, prompted: bool) -> SavedAnswers | None:
        try:
            return self.history.last_answers(prompted=prompted) if self.history else None
        except OSError:
            return None

    def _fingerprint(self, *, prompted: bool) -> Fingerprint | None:
        saved = self._last_answers(prompted=prompted)
        return saved.fingerprint if saved else None

    def _saved_answers(self, turn: RecordedTurn) -> list[str]:
        """Return this turn's finished answers from the agent's own history."""
        is_compaction, streamed = turn.parsed.tentative, "".join(turn.parsed.pieces)
        saved = None if is_compaction else self._last_answers(prompted=bool(turn.prompt_row))
        return saved.given_since(turn.answer_before, streamed) if saved else []

    def _record_saved(self, saved: list[str], turn: RecordedTurn) -> Events:
        """Record the saved answers that the turn lacks, in place of any text that is unfinished."""
        parsed = turn.parsed
        for text in saved:
            if any(is_same_text(text, earlier) for earlier in parsed.earlier_answers):
                continue
            if not is_same_text(text, "".join(parsed.pieces)):
                yield from self.discard_text()
                yield from self._text(text, None)
            yield from self._record({"acp": "answer"})
        yield from self.discard_text()

    def begin_message(self, message_id: object) -> Events:
        """A message with text and no tool call was a finished answer, if another one follows."""
        if (turn := self.turn) and message_id is not None:
            if turn.parsed.pieces and turn.message_id not in (None, message_id):
                yield from self._record({"acp": "answer"})
            turn.message_id = message_id

    def _block(self, block: Row, message_id: object) -> Events:
        turn, is_text = self.turn, isinstance(block.get("text"), str)
        before = "".join(turn.parsed.pieces[-1:]) if turn else ""
        text = block["text"] if is_text else content.as_text(block, before)
        if turn and is_text and text and before and turn.last_block:
            text = content.gap_after(turn.last_block, text) + text
        yield from self._text(text, message_id)
        if self.turn and text:
            self.turn.last_block = None if is_text else block

    def _text(self, text: str, message_id: object) -> Events:
        if not self.turn and text.strip() and self._takes_stray_text and not self.marks_own_turns:
            yield from self.begin_unprompted(os.urandom(16).hex(), stray=True)
        if not (turn := self.turn):
            return
        if text:
            yield from self.begin_message(message_id)
        follows_a_message = turn.called_tool or turn.parsed.earlier_answers
        # Hermes puts blank lines between its messages, as part of the later one.
        if follows_a_message and not turn.parsed.pieces and (text := text.lstrip("\n")):
            yield from self._record(None, Streamed("reset"))
        if text:
            yield from self._record({"acp": "text", "text": text}, Streamed("text", text))

    def _note_cost(self, total_usd: float) -> None:
        before = self.totals.cost_usd or 0
        self.totals = replace(self.totals, cost_usd=total_usd)
        if self.turn:
            spent = total_usd - before if total_usd >= before else total_usd
            self.turn.cost_usd = (self.turn.cost_usd or 0) + spent

    def _record(self, row: Row | None, step: Streamed | None = None) -> Events:
        turn = self.turn
        assert turn
        if row:
            self._format.feed(row)
        if row and not turn.write_failed:
            try:
                self._append(row)
            except OSError as error:
                turn.write_failed = True
                yield Log(f"the journal can't be written: {error.strerror}")
        if step and turn.prompt_row and not turn.parsed.tentative:
            yield step


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
