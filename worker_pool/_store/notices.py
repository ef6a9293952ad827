"""Queries on the notices that tell the model of messages that were not sent."""

from worker_pool._records import record
from worker_pool._store.store import Db

MAX_NOTICES = 20


@record
class Notice:
    handle: int
    status: str
    text: str


def add(db: Db, session: int, handle: int) -> None:
    """Add an unread notice, in place of any earlier notice of the same message."""
    db.execute(
        """INSERT OR REPLACE INTO notices (session, handle)
        SELECT messages.session, handle FROM messages
            JOIN sessions ON sessions.number = messages.session
            LEFT JOIN turns ON turns.number = turn
        WHERE messages.session = :session AND handle = :handle AND rewound IS NOT 1
            AND NOT closed AND closed_handle < coalesce(split_from, handle)""",
        {"session": session, "handle": handle},
    )
    db.execute(
        """DELETE FROM notices WHERE number IN (
            SELECT number FROM notices WHERE session = ? ORDER BY number DESC LIMIT -1 OFFSET ?)""",
        (session, MAX_NOTICES),
    )


def read(db: Db, session: int, turn: int) -> list[Notice]:
    """Return the notices, and record which turn read them. `clear_read_by` removes them."""
    rows = db.execute(
        "SELECT handle, status, text FROM notices JOIN messages USING (session, handle)"
        " WHERE session = ? ORDER BY number",
        (session,),
    ).fetchall()
    if rows:
        db.execute("UPDATE notices SET read_by = ? WHERE session = ?", (turn, session))
    return [Notice(*row) for row in rows]


def note_for_model(db: Db, session: int) -> str | None:
    ((note,),) = db.execute("SELECT note_for_model FROM sessions WHERE number = ?", (session,))
    return note and str(note)


def clear_read_by(db: Db, session: int, turn: int) -> None:
    """A command may call no model, so only a plain prompt shows that the model has read them."""
    plain = "EXISTS (SELECT 1 FROM turns WHERE number = ? AND prompt NOTNULL AND NOT is_command)"
    db.execute(
        "UPDATE sessions SET note_for_model = NULL"
        f" WHERE number = ? AND note_for_model NOTNULL AND {plain}",
        (session, turn),
    )
    query = f"DELETE FROM notices WHERE session = ? AND read_by = ? AND {plain}"
    db.execute(query, (session, turn, turn))


def clear(db: Db, session: int, handle: int) -> None:
    db.execute("DELETE FROM notices WHERE session = ? AND handle = ?", (session, handle))
