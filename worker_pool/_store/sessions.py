"""Queries on sessions."""

import glob
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from sqlite3 import Row
from typing import Any

from worker_pool._ipc.protocol import Bookmark, Ready
from worker_pool._results import Exit, Retirement, Usage
from worker_pool._store import bookmarks, damage
from worker_pool._store.store import Db
from worker_pool._store.values import parse, to_datetime, to_json
from worker_pool._system.processes import Process


@dataclass(frozen=True)
class NewSession:
    id: str
    agent: str
    cwd: str
    route: str
    options_json: str
    pane: str | None = None
    own_folder: str | None = None
    """The working folder that the pool made for this id, in this conversation or an earlier one."""


@dataclass(frozen=True, kw_only=True)
class SessionRow(NewSession):
    number: int
    closed: bool
    generation: int
    live: bool
    bookmark: Bookmark | None
    retirement: Retirement | None
    last_active: float
    usage: Usage
    allowed_calls: str
    worker: Process | None = None
    """The worker of a live session, which is the only process that the next host attaches to."""
    erasing: bool = False
    """A `delete` or an import has begun and not finished, so the next open erases the session."""
    damaged: bool = False
    """Its rows can't be read, so it runs nothing. It can still be listed and deleted."""

    @property
    def works_in_own_folder(self) -> bool:
        return self.cwd == self.own_folder

    def after_turn(self, at: float, bookmark: Bookmark | None, usage: Usage) -> "SessionRow":
        """Return this row as `record_turn_end` leaves it."""
        if bookmark and bookmark.extra_files:
            bookmark = replace(bookmark, extra_files=[])
        total = total_usage([self.usage, usage])
        return replace(self, last_active=at, bookmark=bookmark or self.bookmark, usage=total)


def total_usage(usages: list[Usage]) -> Usage:
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    return Usage(
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cached_tokens=sum(usage.cached_tokens for usage in usages),
        cost_usd=sum(costs) if costs else None,
    )


def find(db: Db, id: str) -> SessionRow | None:
    row = db.execute("SELECT * FROM sessions WHERE id = ?", (id,)).fetchone()
    return _session(row) if row else None


def select(db: Db, clauses: str, *values: object) -> list[SessionRow]:
    return [_session(row) for row in db.execute(f"SELECT * FROM sessions WHERE {clauses}", values)]


def every(db: Db) -> Iterator[SessionRow]:
    return map(_session, db.execute("SELECT * FROM sessions"))


def page(db: Db, after: int, size: int, *, closed: bool = False) -> list[SessionRow]:
    clauses = "closed = ? AND number > ? AND NOT erasing ORDER BY number LIMIT ?"
    return select(db, clauses, closed, after, size)


def count_open(db: Db) -> int:
    ((count,),) = db.execute("SELECT count FROM open_sessions")
    return int(count)


def being_erased(db: Db) -> list[SessionRow]:
    return select(db, "erasing")


def awaiting_copy(db: Db, size: int) -> list[SessionRow]:
    """Return sessions of format 1 whose transcripts have no copy yet, the longest unused first."""
    return select(db, "copy_due ORDER BY last_active LIMIT ?", size)


def mark_copied(db: Db, numbers: list[int]) -> None:
    db.executemany("UPDATE sessions SET copy_due = 0 WHERE number = ?", ((n,) for n in numbers))


def inactive_page(db: Db, since: float, after: int, size: int) -> tuple[list[str], int | None]:
    """Look at the next `size` sessions, and return the ids of those with no turn since that time.

    Also return the last number that was looked at, or None at the end. An index on `last_active`
    would save this scan, but every turn would have to write it twice.
    """
    ((last,),) = db.execute(
        "SELECT max(number) FROM (SELECT number FROM sessions WHERE number > ?"
        " ORDER BY number LIMIT ?)",
        (after, size),
    )
    query = "SELECT id FROM sessions WHERE number > ? AND number <= ? AND last_active <= ?"
    return [id for (id,) in db.execute(f"{query} ORDER BY number", (after, last, since))], last


def is_inactive(db: Db, session: int, since: float) -> bool:
    """True if the session has no work waiting, and has had no turn or message since that time."""
    row = db.execute(
        """SELECT 1 FROM sessions WHERE number = :session AND last_active <= :since
        AND NOT EXISTS (SELECT 1 FROM turns INDEXED BY open_turns
                        WHERE session = :session AND outcome IS NULL)
        AND NOT EXISTS (SELECT 1 FROM outbox WHERE session = :session)
        AND NOT EXISTS (SELECT 1 FROM messages WHERE session = :session
                        AND handle = last_handle AND settled_at > :since)""",
        {"session": session, "since": since},
    ).fetchone()
    return row is not None


def unfinished(db: Db) -> list[SessionRow]:
    """Return the sessions in which an earlier pool left work, without reading the others."""
    rows = db.execute(
        """SELECT * FROM sessions WHERE number IN (
            SELECT number FROM sessions INDEXED BY live_sessions WHERE live
            UNION ALL SELECT session FROM turns INDEXED BY open_turns WHERE outcome IS NULL
            UNION ALL SELECT session FROM outbox
        ) AND NOT erasing ORDER BY last_active"""
    )
    return [_session(row) for row in rows]


def create(db: Db, new: NewSession) -> SessionRow:
    """Create the session, or start it afresh if its id belongs to a closed one."""
    (row,) = db.execute(
        """INSERT INTO sessions (id, agent, cwd, route, options, pane, own_folder, last_active)
        VALUES (:id, :agent, :cwd, :route, :options_json, :pane, :own_folder, :now)
        ON CONFLICT (id) DO UPDATE SET
            agent = :agent, cwd = :cwd, route = :route, options = :options_json, pane = :pane,
            own_folder = coalesce(:own_folder, own_folder), erasing = 0,
            last_active = :now, closed = 0, closed_handle = last_handle,
            closed_turn = coalesce((SELECT max(number) FROM turns
                                    WHERE session = sessions.number), 0)
        RETURNING *""",
        vars(new) | {"now": time.time()},
    )
    return _session(row)


def set_options(db: Db, session: int, options_json: str) -> SessionRow:
    return update(db, session, "options = ?", options_json)


def set_allowed_calls(db: Db, session: int, digests: tuple[str, ...]) -> SessionRow:
    return update(db, session, "allowed_calls = ?", " ".join(digests))


def set_route(db: Db, session: int, route: str) -> SessionRow:
    return update(db, session, "route = ?", route)


def set_own_folder(db: Db, session: int, path: str) -> SessionRow:
    return update(db, session, "cwd = ?, own_folder = ?", path, path)


def record_ready(
    db: Db, session: int, generation: int, ready: Ready, worker: Process | None
) -> SessionRow:
    record_files(db, session, ready.bookmark)
    return update(
        db,
        session,
        "generation = ?, live = 1, bookmark = ?, context_lost = context_lost OR ?,"
        " cwd = coalesce(?, cwd), worker = ?",
        *(generation, bookmarks.to_column(ready.bookmark), ready.context_lost, ready.cwd),
        to_json(worker),
    )


def record_activity(db: Db, session: int, at: float) -> None:
    db.execute("UPDATE sessions SET last_active = ? WHERE number = ?", (at, session))


def record_turn_end(
    db: Db, session: int, at: float, bookmark: Bookmark | None, usage: Usage
) -> None:
    """Record a turn's end. `SessionRow.after_turn` does the same in memory, which saves a read."""
    db.execute(
        """UPDATE sessions SET last_active = ?, bookmark = coalesce(?, bookmark),
            input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,
            cached_tokens = cached_tokens + ?, cost_usd = coalesce(cost_usd + ?, cost_usd, ?)
        WHERE number = ?""",
        (at, bookmarks.to_column(bookmark), *vars(usage).values(), usage.cost_usd, session),
    )


def record_retirement(
    db: Db, session: int, retirement: Retirement, bookmark: Bookmark | None
) -> SessionRow:
    record_files(db, session, bookmark)
    changes = "generation = ?, live = 0, retirement = ?, bookmark = coalesce(?, bookmark)"
    values = retirement.generation, to_json(retirement), bookmarks.to_column(bookmark)
    return update(db, session, changes, *values)


def close(db: Db, session: int, *, erasing: bool = False) -> SessionRow:
    for row in select(db, "number = ?", session):
        record_files(db, session, row.bookmark)  # Format 1 recorded no transcript's exact path.
    db.execute("DELETE FROM notices WHERE session = ?", (session,))
    db.execute(
        "UPDATE outbox SET route = (SELECT route FROM sessions WHERE number = session)"
        " WHERE session = ? AND route IS NULL",
        (session,),
    )
    changes = "closed = 1, bookmark = NULL, context_lost = 0, allowed_calls = '', erasing = ?"
    return update(db, session, changes, erasing)


def route(db: Db, session: int) -> str:
    ((current,),) = db.execute("SELECT route FROM sessions WHERE number = ?", (session,))
    return str(current)


def last_closed_handle(db: Db, session: int) -> int:
    """Return the last handle that was given out before the session last started afresh."""
    ((handle,),) = db.execute("SELECT closed_handle FROM sessions WHERE number = ?", (session,))
    return int(handle)


def transcript_patterns(db: Db, session: int) -> list[str]:
    rows = db.execute("SELECT pattern FROM transcripts WHERE session = ?", (session,))
    return [json.loads(pattern) for (pattern,) in rows]


def update(db: Db, session: int, changes: str, *values: object) -> SessionRow:
    query = f"UPDATE sessions SET {changes} WHERE number = ? RETURNING *"
    (row,) = db.execute(query, (*values, session))
    return _session(row)


def record_files(db: Db, session: int, bookmark: Bookmark | None) -> None:
    """Remember each file that `delete` must erase. An adopted CLI's files are not ours to erase."""
    if bookmark is None:
        return
    patterns = {bookmark.pattern, glob.escape(bookmark.path or ""), *bookmark.extra_files}
    db.executemany(
        "INSERT OR IGNORE INTO transcripts SELECT number, ? FROM sessions"
        " WHERE number = ? AND pane IS NULL",
        ((json.dumps(pattern), session) for pattern in patterns if pattern),
    )


def _session(row: Row) -> SessionRow:
    with suppress(*damage.WRONG_SHAPE):
        if not damage.has_wrong_type(row):
            parse(row["options"])
            to_datetime(row["last_active"])
            return _decoded(row)
    keep = ("number", "id", "agent", "cwd", "route", "pane", "own_folder", "closed", "erasing")
    return replace(_decoded(damage.salvaged(row, keep) | {"options": "null"}), damaged=True)


def _decoded(row: Row | dict[str, Any]) -> SessionRow:
    last = row["retirement"] and parse(row["retirement"])
    return SessionRow(
        *(
            row[column]
            for column in ("id", "agent", "cwd", "route", "options", "pane", "own_folder")
        ),
        erasing=bool(row["erasing"]),
        number=row["number"],
        closed=bool(row["closed"]),
        generation=row["generation"],
        live=bool(row["live"]),
        bookmark=bookmarks.from_column(row["bookmark"]),
        retirement=last and Retirement(**last | {"exit": Exit(last["exit"])}),
        last_active=row["last_active"],
        usage=Usage(
            input_tokens=row["input_tokens"],
            output_tokens=row["output_tokens"],
            cached_tokens=row["cached_tokens"],
            cost_usd=row["cost_usd"],
        ),
        allowed_calls=row["allowed_calls"],
        worker=Process(**parse(row["worker"])) if row["live"] and row["worker"] else None,
    )
