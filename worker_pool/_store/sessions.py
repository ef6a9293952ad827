"""Queries on sessions."""

import json
import time
from dataclasses import dataclass
from sqlite3 import Row

from worker_pool._ipc.protocol import Bookmark, Ready
from worker_pool._results import Exit, Retirement
from worker_pool._store import bookmarks
from worker_pool._store.store import Db
from worker_pool._store.values import from_json, to_json


@dataclass(frozen=True)
class NewSession:
    id: str
    agent: str
    cwd: str
    route: str
    options_json: str
    pane: str | None = None


@dataclass(frozen=True, kw_only=True)
class SessionRow(NewSession):
    number: int
    closed: bool
    generation: int
    live: bool
    bookmark: Bookmark | None
    retirement: Retirement | None
    last_active: float


def find(db: Db, id: str) -> SessionRow | None:
    row = db.execute("SELECT * FROM sessions WHERE id = ?", (id,)).fetchone()
    return _session(row) if row else None


def page(db: Db, after: int, size: int) -> list[SessionRow]:
    query = "SELECT * FROM sessions WHERE number > ? AND NOT closed ORDER BY number LIMIT ?"
    return [_session(row) for row in db.execute(query, (after, size))]


def unfinished(db: Db) -> list[SessionRow]:
    """Return the sessions in which an earlier pool left work, without reading the others."""
    rows = db.execute(
        """SELECT * FROM sessions WHERE number IN (
            SELECT number FROM sessions INDEXED BY live_sessions WHERE live
            UNION ALL SELECT session FROM turns INDEXED BY open_turns WHERE outcome IS NULL
            UNION ALL SELECT session FROM outbox
        ) ORDER BY last_active"""
    )
    return [_session(row) for row in rows]


def create(db: Db, new: NewSession) -> SessionRow:
    """Create the session, or start it afresh if its id belongs to a closed one."""
    (row,) = db.execute(
        """INSERT INTO sessions (id, agent, cwd, route, options, pane, last_active)
        VALUES (:id, :agent, :cwd, :route, :options_json, :pane, :now)
        ON CONFLICT (id) DO UPDATE SET
            agent = :agent, cwd = :cwd, route = :route, options = :options_json, pane = :pane,
            last_active = :now, closed = 0, closed_handle = last_handle,
            closed_turn = coalesce((SELECT max(number) FROM turns
                                    WHERE session = sessions.number), 0)
        RETURNING *""",
        vars(new) | {"now": time.time()},
    )
    return _session(row)


def set_options(db: Db, session: int, options_json: str) -> SessionRow:
    return _update(db, session, "options = ?", options_json)


def set_route(db: Db, session: int, route: str) -> SessionRow:
    return _update(db, session, "route = ?", route)


def record_ready(db: Db, session: int, generation: int, ready: Ready) -> SessionRow:
    db.execute(
        "INSERT OR IGNORE INTO transcripts SELECT number, ? FROM sessions"
        " WHERE number = ? AND pane IS NULL",  # An adopted CLI's transcript is not ours.
        (json.dumps(ready.bookmark.pattern), session),
    )
    return _update(
        db,
        session,
        "generation = ?, live = 1, bookmark = ?, context_lost = context_lost OR ?,"
        " cwd = coalesce(?, cwd)",
        *(generation, bookmarks.to_column(ready.bookmark), ready.context_lost, ready.cwd),
    )


def record_progress(db: Db, session: int, bookmark: Bookmark | None) -> SessionRow:
    changes = "bookmark = coalesce(?, bookmark), last_active = ?"
    return _update(db, session, changes, bookmarks.to_column(bookmark), time.time())


def record_retirement(
    db: Db, session: int, retirement: Retirement, bookmark: Bookmark | None
) -> SessionRow:
    changes = "generation = ?, live = 0, retirement = ?, bookmark = coalesce(?, bookmark)"
    values = retirement.generation, to_json(retirement), bookmarks.to_column(bookmark)
    return _update(db, session, changes, *values)


def close(db: Db, session: int) -> SessionRow:
    db.execute("DELETE FROM notices WHERE session = ?", (session,))
    db.execute(
        "UPDATE outbox SET route = (SELECT route FROM sessions WHERE number = session)"
        " WHERE session = ? AND route IS NULL",
        (session,),
    )
    return _update(db, session, "closed = 1, bookmark = NULL, context_lost = 0")


def last_closed_handle(db: Db, session: int) -> int:
    """Return the last handle that was given out before the session last started afresh."""
    ((handle,),) = db.execute("SELECT closed_handle FROM sessions WHERE number = ?", (session,))
    return int(handle)


def transcript_patterns(db: Db, session: int) -> list[str]:
    rows = db.execute("SELECT pattern FROM transcripts WHERE session = ?", (session,))
    return [json.loads(pattern) for (pattern,) in rows]


def delete(db: Db, session: int) -> None:
    db.execute("DELETE FROM sessions WHERE number = ?", (session,))


def _update(db: Db, session: int, changes: str, *values: object) -> SessionRow:
    query = f"UPDATE sessions SET {changes} WHERE number = ? RETURNING *"
    (row,) = db.execute(query, (*values, session))
    return _session(row)


def _session(row: Row) -> SessionRow:
    last = from_json(row["retirement"])
    return SessionRow(
        *(row[column] for column in ("id", "agent", "cwd", "route", "options", "pane")),
        number=row["number"],
        closed=bool(row["closed"]),
        generation=row["generation"],
        live=bool(row["live"]),
        bookmark=bookmarks.from_column(row["bookmark"]),
        retirement=last and Retirement(**last | {"exit": Exit(last["exit"])}),
        last_active=row["last_active"],
    )
