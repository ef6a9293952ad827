"""A turn's steps, as a column of its row. The order of a step's values is a stored format."""

from collections.abc import Iterable

from worker_pool._ipc.protocol import ToolStep
from worker_pool._results import Step
from worker_pool._store.store import Db
from worker_pool._store.values import from_json, to_datetime, to_json


def to_column(steps: Iterable[ToolStep]) -> str | None:
    rows = [[s.id, s.kind, s.title, s.status, s.started_time, s.ended_time] for s in steps]
    return to_json(rows) if rows else None


def of_turn(db: Db, turn: int) -> list[Step]:
    row = db.execute("SELECT steps FROM turns WHERE number = ?", (turn,)).fetchone()
    return [to_step(ToolStep(*values)) for values in (row and from_json(row[0])) or ()]


def to_step(step: ToolStep) -> Step:
    return Step(
        id=step.id,
        kind=step.kind,
        title=step.title,
        status=step.status,
        started_at=to_datetime(step.started_time),
        ended_at=None if step.ended_time is None else to_datetime(step.ended_time),
    )
