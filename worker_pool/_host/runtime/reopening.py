"""Reads what a session that is not in memory has left unfinished, and tells how far each got."""

from collections.abc import Mapping
from itertools import accumulate

from worker_pool._agents import Agent
from worker_pool._core.inputs import Reopened
from worker_pool._core.status import Status
from worker_pool._delivery import approvals
from worker_pool._records import record, replace
from worker_pool._store import backlog, damage, outbox, requests, sessions
from worker_pool._store.requests import RequestRow
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.turns import OpenTurn, still_open
from worker_pool._store.values import to_datetime


@record
class Unfinished:
    turns: list[OpenTurn]
    requests: list[RequestRow]
    unsent: int


Found = tuple[SessionRow, Unfinished | None]


def find(db: Db, id: str) -> tuple[SessionRow | None, Unfinished | None]:
    row = sessions.find(db, id)
    return _with_unfinished(db, [row])[0] if row and not row.erasing else (row, None)


def page(db: Db, after: int, size: int, *, closed: bool) -> list[Found]:
    return _with_unfinished(db, sessions.page(db, after, size, closed=closed))


def numbered(db: Db, numbers: list[int]) -> list[Found]:
    return _with_unfinished(db, sessions.numbered(db, numbers))


def live(db: Db) -> list[Found]:
    return [_read(db, row) for row in sessions.live(db)]


def _with_unfinished(db: Db, rows: list[SessionRow]) -> list[Found]:
    with_work = backlog.with_work(db, [row.number for row in rows])
    return [_read(db, row) if row.number in with_work else (row, None) for row in rows]


def _read(db: Db, row: SessionRow) -> Found:
    """Decode here all that will be used, so that a damaged row stops only its own session."""
    unsent = outbox.count_messages(db, row.number)
    try:
        turns, asked = still_open(db, row.number), requests.of_session(db, row.number)
        for turn in turns:
            for seconds in turn.submitted_at, turn.not_before, turn.dispatched_at:
                to_datetime(0 if seconds is None else seconds)
        for request in asked:
            to_datetime(request.asked_at)
            if request.content_json != approvals.TOOL_CALL:
                approvals.to_request(request, row.id, row.route, redelivered=True)
            if request.answer_json is not None:
                approvals.to_answer(request.id, request.answer_json)
    except damage.WRONG_SHAPE:
        return replace(row, damaged=True), Unfinished([], [], unsent)
    return row, Unfinished(turns, asked, unsent)


def fill_from_row(status: Status, row: SessionRow | None, agents: Mapping[str, Agent]) -> Status:
    """Fill in what the store knows of a session that has no worker."""
    agent = agents.get(row.agent) if row else None
    status.active = bool(row and not row.closed)
    status.adopted = bool(row and row.pane is not None)
    status.resumable = agent is None or agent.resumable
    status.missing_agent = row.agent if row and not (agent or status.adopted) else None
    status.generation = row.generation if row else 0
    status.allowed_calls = row.allowed_calls.split() if row else []
    return status


def reopened(turns: list[OpenTurn], *, was_live: bool, now: float) -> Reopened:
    dispatched = (turn for turn in turns if turn.dispatched_at and not turn.carrier)
    running = max(dispatched, key=lambda turn: turn.dispatched_at or 0, default=None)
    left = Reopened([], None, was_live)
    if running:
        left = replace(left, dispatched=running.prompt, interruption=running.interruption)
    for turn in _in_queue_order(turns):
        if turn is running:
            continue
        if running and turn.carrier == running.number:
            left.carried.append(turn.prompt)
        elif turn.dispatched_at:
            left.maybe_run.append(turn.prompt)
        elif turn.not_before and turn.not_before > now:
            left.scheduled.append(turn.prompt)
        else:
            left.queued.append(turn.prompt)
    return left


def _in_queue_order(turns: list[OpenTurn]) -> list[OpenTurn]:
    """A scheduled prompt joins the queue at its time. The clock can't reorder the others."""
    submitted = accumulate((turn.submitted_at for turn in turns), max)
    times = {
        turn.number: max(at, turn.not_before or 0)
        for turn, at in zip(turns, submitted, strict=True)
    }
    return sorted(turns, key=lambda turn: times[turn.number])
