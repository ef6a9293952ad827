"""Finds the work that waits in the store, a page at a time, without reading any other session."""

from typing import NamedTuple

from worker_pool._store.store import Db
from worker_pool._store.values import to_json

PAGE_SIZE = 200


class Place(NamedTuple):
    """A session's place in the order of waiting prompts. An unscheduled prompt's time is 0."""

    due_at: float
    turn: int
    session: int


def places_after(db: Db, session: int) -> list[tuple[Place, str]]:
    """Return the place and the agent of the next sessions that have an open turn."""
    rows = db.execute(
        """SELECT min(CAST(coalesce(not_before, 0) AS REAL)), min(number), session,
            (SELECT agent FROM sessions WHERE number = session)
        FROM turns INDEXED BY open_turns WHERE outcome IS NULL AND session > ?
        GROUP BY session ORDER BY session LIMIT ?""",
        (session, PAGE_SIZE),
    )
    return [(Place(*place), agent) for *place, agent in rows]


def newest_outbox_row(db: Db) -> int:
    ((number,),) = db.execute("SELECT coalesce(max(number), 0) FROM outbox")
    return int(number)


def outbox_rows(db: Db, after: int, last: int, *, has_sink: bool) -> dict[int, int]:
    """Return the sessions of the next rows that this pool can settle, by the rows' numbers."""
    rows = db.execute(
        """SELECT number, session FROM outbox
        WHERE number > ? AND number <= ? AND (? OR NOT for_sink) ORDER BY number LIMIT ?""",
        (after, last, has_sink, PAGE_SIZE),
    )
    return dict(rows)


def with_work(db: Db, sessions: list[int]) -> set[int]:
    """Return those of the sessions that have an open turn, or something in their outbox."""
    rows = db.execute(
        """SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM outbox WHERE session = value)
        OR EXISTS (SELECT 1 FROM turns INDEXED BY open_turns
                   WHERE session = value AND outcome IS NULL)""",
        (to_json(sessions),),
    )
    return {number for (number,) in rows}
