"""Queries on the requests that a CLI has made of its host, such as for an approval.

What a request asks and what it is answered are JSON that the store does not read. A row outlasts
its answer, since the host may die before the worker has it, and the worker then asks again.
"""

from collections.abc import Collection

from worker_pool._records import record
from worker_pool._store.store import Db

SELECT = """SELECT requests.id, turn, turns.id, turns.metadata, content, asked_at, expires_at,
    answer, allowed, route, platform_id, turns.author
    FROM requests LEFT JOIN turns ON turns.number = turn"""


@record
class RequestRow:
    id: str
    turn: int | None
    turn_id: str | None
    metadata_json: str | None
    content_json: str
    asked_at: float
    expires_at: float
    answer_json: str | None = None
    allowed: bool | None = None
    """This is None until the request has ended."""
    posted_to: str | None = None
    """The route to which the sink has posted it."""
    platform_id: str | None = None
    author: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.allowed is not None


def add(db: Db, session: int, row: RequestRow) -> bool:
    """Return False if the request is stored already."""
    added = db.execute(
        "INSERT OR IGNORE INTO requests (session, id, turn, content, asked_at, expires_at)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (session, row.id, row.turn, row.content_json, row.asked_at, row.expires_at),
    )
    return added.rowcount > 0


def find(db: Db, session: int, id: str) -> RequestRow | None:
    query = f"{SELECT} WHERE requests.session = ? AND requests.id = ?"
    row = db.execute(query, (session, id)).fetchone()
    return RequestRow(*row) if row else None


def of_session(db: Db, session: int) -> list[RequestRow]:
    rows = db.execute(f"{SELECT} WHERE requests.session = ? ORDER BY asked_at", (session,))
    return [RequestRow(*row) for row in rows]


def save_answer(db: Db, session: int, id: str, answer_json: str) -> None:
    query = "UPDATE requests SET answer = ? WHERE session = ? AND id = ?"
    db.execute(query, (answer_json, session, id))


def queue_for_sink(db: Db, session: int, id: str) -> bool:
    """Have the sink post the request, once. Return False if the request is not stored."""
    row = find(db, session, id)
    if row and row.posted_to is None:
        _queue(db, session, row)
    return row is not None


def mark_posted(db: Db, session: int, id: str, route: str, platform_id: str | None) -> bool:
    """Return True if the request has ended meanwhile, so that the sink must be told that next."""
    query = "UPDATE requests SET route = ?, platform_id = ? WHERE session = ? AND id = ?"
    rows = db.execute(f"{query} RETURNING allowed", (route, platform_id, session, id)).fetchall()
    return any(allowed is not None for (allowed,) in rows)


def end(db: Db, session: int, id: str, answer_json: str | None, allowed: bool) -> None:
    """Record the last word on a request. If the sink has posted it, the sink is told."""
    row = find(db, session, id)
    if row and not row.has_ended:
        query = "UPDATE requests SET answer = ?, allowed = ? WHERE session = ? AND id = ?"
        db.execute(query, (answer_json, allowed, session, id))
        if row.posted_to is not None:
            _queue(db, session, row)


def forget_ended(db: Db, session: int, still_open: Collection[str]) -> None:
    """Delete every other request, as no worker will ask again. The outbox keeps its own."""
    query = "SELECT id FROM requests WHERE session = ? AND allowed IS NULL"
    for (id,) in db.execute(query, (session,)).fetchall():
        if id not in still_open:  # A full disk kept its end from being recorded.
            end(db, session, id, None, False)
    db.execute(
        "UPDATE requests SET answer = NULL WHERE session = ? AND allowed IS NOT NULL", (session,)
    )
    delete_spent(db, session)


def delete_spent(db: Db, session: int) -> None:
    """Delete the requests that neither a worker nor the outbox needs any more."""
    db.execute(
        """DELETE FROM requests WHERE session = :session AND allowed IS NOT NULL AND answer IS NULL
        AND NOT EXISTS (SELECT 1 FROM outbox WHERE session = :session AND request = requests.id)""",
        {"session": session},
    )


def _queue(db: Db, session: int, row: RequestRow) -> None:
    """A request has at most one row in the outbox. Its own state says which call that row is."""
    db.execute(
        """INSERT INTO outbox (session, request, route) SELECT :session, :id, :route
        WHERE NOT EXISTS (SELECT 1 FROM outbox WHERE session = :session AND request = :id)""",
        {"session": session, "id": row.id, "route": row.posted_to},
    )
