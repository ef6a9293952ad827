"""Queries on the outbox: what the sink is still owed, in order."""

from dataclasses import dataclass

from worker_pool._store.store import Db
from worker_pool._store.values import to_json


@dataclass(frozen=True)
class OutboxRow:
    number: int
    handle: int | None
    """None for a turn's `turn_ended`."""
    turn: int | None
    route: str
    offered: bool
    tries: int


def add_messages(db: Db, session: int, handles: list[int]) -> None:
    """A closed session's keep their route, since its id may start afresh with another."""
    db.executemany(
        """INSERT INTO outbox (session, handle, route)
        SELECT number, ?, CASE WHEN closed THEN route END FROM sessions WHERE number = ?""",
        ((handle, session) for handle in handles),
    )


def add_turn_end(db: Db, session: int, turn: int) -> None:
    db.execute("INSERT INTO outbox (session, turn) VALUES (?, ?)", (session, turn))


def first(db: Db, session: int, *, messages_only: bool) -> OutboxRow | None:
    row = db.execute(
        """SELECT outbox.number, handle, turn, coalesce(outbox.route, sessions.route),
            offered, tries
        FROM outbox JOIN sessions ON sessions.number = session
        WHERE session = ? AND (handle IS NOT NULL OR NOT ?) ORDER BY outbox.number LIMIT 1""",
        (session, messages_only),
    ).fetchone()
    return OutboxRow(*row) if row else None


def waiting_handles(db: Db, session: int) -> set[int]:
    query = "SELECT handle FROM outbox WHERE session = ? AND handle IS NOT NULL"
    return {handle for (handle,) in db.execute(query, (session,))}


def waiting_among(db: Db, session: int, handles: list[int]) -> set[int]:
    rows = db.execute(
        "SELECT handle FROM outbox WHERE session = ?"
        " AND handle IN (SELECT value FROM json_each(?))",
        (session, to_json(handles)),
    )
    return {handle for (handle,) in rows}


def count_messages(db: Db, session: int) -> int:
    ((count,),) = db.execute("SELECT count(handle) FROM outbox WHERE session = ?", (session,))
    return int(count)


def mark_offered(db: Db, number: int) -> None:
    db.execute("UPDATE outbox SET offered = 1 WHERE number = ?", (number,))


def put_back(db: Db, owed: OutboxRow) -> bool:
    """The sink has said that it posted nothing this time. False if the session is deleted."""
    query = "UPDATE outbox SET offered = ?, tries = ? WHERE number = ?"
    return db.execute(query, (owed.offered, owed.tries + 1, owed.number)).rowcount > 0


def remove(db: Db, number: int) -> bool:
    return db.execute("DELETE FROM outbox WHERE number = ?", (number,)).rowcount > 0
