"""Queries on the outbox, which holds the messages, requests and turn ends that the sink is owed."""

from worker_pool._records import record
from worker_pool._store.store import Db
from worker_pool._store.values import to_json


@record
class OutboxRow:
    number: int
    handle: int | None
    turn: int | None
    request: str | None
    """One of these three is set: for a message, for a call of `turn_ended`, or for a request."""
    route: str
    offered: bool
    """True if the sink may have got this row before, with no result on record."""
    tries: int
    unsplit: bool
    is_last: bool
    """True if the session's outbox had no later row when this one was read."""


def record_sink(db: Db, has_sink: bool) -> int:
    """Record whether the pool that is opening has a sink, and count the rows that wait for one."""
    if has_sink:
        db.execute("UPDATE last_sink SET newest = NULL")
        db.execute("UPDATE outbox SET for_sink = 1 WHERE NOT for_sink")
    else:
        db.execute(
            "UPDATE last_sink SET newest = (SELECT coalesce(max(number), 0) FROM turns)"
            " WHERE newest IS NULL"
        )
    ((count,),) = db.execute("SELECT count(*) FROM outbox WHERE for_sink")
    return int(count)


def add_messages(
    db: Db, session: int, turn: int | None, handles: list[int], *, unsplit: bool = False
) -> None:
    """Queue messages. Those of a closed session keep its route, as its id may get another later."""
    for_sink = is_for_sink(db, session, turn)
    db.executemany(
        """INSERT INTO outbox (session, handle, route, for_sink, unsplit)
        SELECT number, ?, CASE WHEN closed THEN route END, ?, ? FROM sessions WHERE number = ?""",
        ((handle, for_sink, unsplit, session) for handle in handles),
    )


def add_reply(db: Db, session: int, turn: int, handles: list[int], *, unsplit: bool) -> None:
    """Queue the pieces of a turn's reply, and then its `turn_ended`."""
    query = "INSERT INTO outbox (session, handle, turn, unsplit) VALUES (?, ?, ?, ?)"
    for handle in handles:
        db.execute(query, (session, handle, None, unsplit))
    db.execute(query, (session, None, turn, False))


def add_later_pieces(db: Db, session: int, first: OutboxRow, handles: list[int]) -> None:
    """Queue these messages directly behind `first`, by moving the rows behind it to the end."""
    query = "DELETE FROM outbox WHERE session = ? AND number > ? RETURNING *"
    behind = sorted(db.execute(query, (session, first.number)), key=lambda row: row["number"])
    db.execute("UPDATE outbox SET unsplit = 0 WHERE number = ?", (first.number,))
    db.executemany(
        "INSERT INTO outbox (session, handle, route) SELECT session, ?, route FROM outbox"
        " WHERE number = ?",
        ((handle, first.number) for handle in handles),
    )
    db.executemany(
        """INSERT INTO outbox
            (session, handle, turn, request, route, offered, tries, for_sink, unsplit)
        VALUES (:session, :handle, :turn, :request, :route, :offered, :tries, :for_sink, :unsplit)
        """,
        map(dict, behind),
    )


def first(
    db: Db, session: int, *, messages_only: bool = False, has_sink: bool = True
) -> OutboxRow | None:
    row = db.execute(
        """SELECT outbox.number, handle, turn, request, coalesce(outbox.route, sessions.route),
            offered, tries, unsplit,
            outbox.number = (SELECT max(number) FROM outbox WHERE session = sessions.number)
        FROM outbox JOIN sessions ON sessions.number = session
        WHERE session = ? AND (turn IS NULL OR NOT ?) AND (? OR NOT for_sink)
        ORDER BY outbox.number LIMIT 1""",
        (session, messages_only, has_sink),
    ).fetchone()
    return OutboxRow(*row) if row else None


def waiting_handles(db: Db, session: int) -> list[int]:
    query = "SELECT handle FROM outbox WHERE session = ? AND handle IS NOT NULL"
    return [handle for (handle,) in db.execute(query, (session,))]


def waiting_among(db: Db, session: int, handles: list[int]) -> dict[int, bool]:
    """Return the handles that are in the outbox, and for each whether only a sink may settle it."""
    rows = db.execute(
        "SELECT handle, for_sink FROM outbox WHERE session = ?"
        " AND handle IN (SELECT value FROM json_each(?))",
        (session, to_json(handles)),
    )
    return {handle: bool(for_sink) for handle, for_sink in rows}


def count_messages(db: Db, session: int) -> int:
    ((count,),) = db.execute("SELECT count(handle) FROM outbox WHERE session = ?", (session,))
    return int(count)


def holds(db: Db, number: int) -> bool:
    return db.execute("SELECT 1 FROM outbox WHERE number = ?", (number,)).fetchone() is not None


def mark_offered(db: Db, number: int) -> None:
    db.execute("UPDATE outbox SET offered = 1 WHERE number = ?", (number,))


def put_back(db: Db, row: OutboxRow, *, count_try: bool = True) -> bool:
    """Undo `mark_offered`, as the sink posted nothing. Return False if the session is deleted."""
    query = "UPDATE outbox SET offered = ?, tries = ? WHERE number = ?"
    return db.execute(query, (row.offered, row.tries + count_try, row.number)).rowcount > 0


def reset_tries(db: Db, number: int) -> None:
    db.execute("UPDATE outbox SET tries = 0, offered = 0 WHERE number = ?", (number,))


def remove(db: Db, number: int) -> bool:
    return db.execute("DELETE FROM outbox WHERE number = ?", (number,)).rowcount > 0


def is_for_sink(db: Db, session: int, turn: int | None) -> bool:
    """Return True if this pool has a sink, or if a pool with a sink had the turn's prompt.

    For an unprompted turn, the last prompt before it decides.
    """
    ((for_sink,),) = db.execute(
        """SELECT newest IS NULL OR newest >= (
            SELECT number FROM turns WHERE session = ? AND number <= ? AND prompt IS NOT NULL
            ORDER BY number DESC LIMIT 1
        ) FROM last_sink""",
        (session, turn),
    )
    return bool(for_sink)
