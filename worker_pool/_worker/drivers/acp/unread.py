"""Adds a turn to the journal that the agent finished after its worker had stopped reading."""

from collections import deque
from contextlib import suppress

from bridge.tail import SHAPE_ERRORS, Cursor, Row, Tail
from bridge.turns import TokenUsage
from worker_pool._worker.drivers.acp.endings import TurnEnd
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.journal import Journal
from worker_pool._worker.drivers.acp.recorder import TurnRecorder
from worker_pool._worker.drivers.acp.rpc import is_response


def record_unread_turn(
    journal: Journal,
    cursor: Cursor,
    session_id: str,
    recorder_type: type[TurnRecorder],
    history: AgentHistory | None,
) -> None:
    """Record the journal's last prompt again, from the copy of the agent's output, if it ended."""
    try:
        prompt = _unanswered_prompt(journal, cursor)
        rows = _replay(journal, prompt, session_id, recorder_type, history) if prompt else []
    except FileNotFoundError:
        return
    # An agent that has lost its client may give up with an error, which is no fault of the model.
    end = rows[-1] if rows else {}
    if end.get("stop") == "finished" or end.get("failure", {}).get("code", "api") != "api":
        journal.append(*rows)


def _unanswered_prompt(journal: Journal, cursor: Cursor) -> Row | None:
    prompt, is_running = None, False
    for row in Tail(journal.path, cursor).rows(final=True):
        match row.get("acp"):
            case "prompt":
                prompt, is_running = row, True
            case "unprompted":
                is_running = False
            case "end" if is_running:
                prompt = None
    return prompt


def _replay(
    journal: Journal,
    prompt: Row,
    session_id: str,
    recorder_type: type[TurnRecorder],
    history: AgentHistory | None,
) -> list[Row]:
    """Return the rows of the prompt's turn, or none if nothing shows that the turn ended."""
    rows: list[Row] = []

    def keep(row: Row) -> None:
        if row["acp"] == "prompt":  # An unprompted turn may have run ahead of this one.
            rows.clear()
        rows.append(row)

    def start() -> TurnRecorder:
        recorder = recorder_type(session_id, keep)
        recorder.totals, recorder.history = TokenUsage(**prompt["totals"]), history
        deque(recorder.begin(prompt), maxlen=0)
        return recorder

    recorder = start()
    for message in Tail(journal.output_copy, Cursor()).rows(final=True):
        if is_response(message, prompt["request"] - 1):
            recorder = start()  # All of the output so far belongs to the request before.
            continue
        with suppress(*SHAPE_ERRORS):
            deque(recorder.take(message), maxlen=0)
        if is_response(message, prompt["request"]):
            ends = [index for index, row in enumerate(rows) if row["acp"] == "end"]
            return rows[: ends[0] + 1] if ends else []
    # An agent saves its answer before it responds, and a kill may come between the two.
    turn = recorder.turn
    if turn and turn.prompt_row and recorder.has_saved_answer(turn):
        deque(recorder.end(TurnEnd("finished"), turn), maxlen=0)
        return rows
    return []
