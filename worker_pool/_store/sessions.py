"""Queries on sessions."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY
from sqlite3 import Row
from typing import Any

from worker_pool._ipc.protocol import Bookmark, Ready, TurnResult
from worker_pool._records import record, replace
from worker_pool._results import Exit, Retirement, TurnError, Usage
from worker_pool._store import bookmarks, damage, homes, turns
from worker_pool._store.store import Db
from worker_pool._store.values import parse, to_datetime, to_json
from worker_pool._system.processes import Process


@record
class NewSession:
    id: str
    agent: str
    cwd: str
    route: str
    options_json: str
    pane: str | None = None
    own_folder: str | None = None
    """The folder that the pool made in `work_dir`, for this conversation or an earlier one."""
    model: str | None = None
    instructions: str | None = None


@record
class SessionRow(NewSession):
    _: KW_ONLY
    number: int
    closed: bool
    generation: int
    live: bool
    bookmark: Bookmark | None
    retirement: Retirement | None
    last_active: float
    usage: Usage
    allowed_calls: str
    last_error: TurnError | None = None
    context_tokens: int | None = None
    context_limit: int | None = None
    worker: Process | None = None
    """The worker of a live session, which is the only process that the next host attaches to."""
    reconfigured: bool = False
    """True if that worker's CLI has older settings than this row."""
    erasing: bool = False
    """A `delete` or an import has begun and not finished, so the next open erases the session."""
    damaged: bool = False
    """Its rows can't be read, so it runs nothing. It can still be listed and deleted."""
    cut_due: bool = False
    """A rewind has yet to cut the transcript at the bookmark."""
    old_bookmark: Bookmark | None = None
    old_cwd: str | None = None
    shares_home: bool = False
    """These three are only for a session from before homes. The schema says what they mean."""

    @property
    def works_in_own_folder(self) -> bool:
        return self.cwd in (self.own_folder, homes.WORK)

    def with_bookmark(self, bookmark: Bookmark) -> "SessionRow":
        return replace(self, bookmark=bookmark)

    def after_turn(
        self, at: float, bookmark: Bookmark | None, usage: Usage, result: TurnResult
    ) -> "SessionRow":
        """Return this row as `record_turn_end` leaves it."""
        total = total_usage([self.usage, usage])
        return replace(
            self,
            last_active=at,
            bookmark=bookmark or self.bookmark,
            usage=total,
            last_error=turns.to_error(turns.error_column(result)),
            context_tokens=result.context_tokens or self.context_tokens,
            context_limit=result.context_limit or self.context_limit,
        )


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


def live(db: Db) -> list[SessionRow]:
    """Return the sessions whose workers may have left something unread, and read no other."""
    numbers = "SELECT number FROM sessions INDEXED BY live_sessions WHERE live"
    return select(db, f"number IN ({numbers}) AND NOT erasing ORDER BY last_active")


def numbered(db: Db, numbers: list[int]) -> list[SessionRow]:
    clauses = "number IN (SELECT value FROM json_each(?)) AND NOT erasing ORDER BY number"
    return select(db, clauses, to_json(numbers))


def create(db: Db, new: NewSession, has_files: Callable[[int], bool]) -> SessionRow:
    """Create the session, or start it afresh if its id belongs to a closed one.

    A new session never gets a number that `has_files`, as when an older store was put back.
    """
    is_new = find(db, new.id) is None
    while (row := _insert(db, new)) and is_new and has_files(row.number):
        db.execute("DELETE FROM sessions WHERE number = ?", (row.number,))
    return row


def _insert(db: Db, new: NewSession) -> SessionRow:
    (row,) = db.execute(
        """INSERT INTO sessions (id, agent, cwd, route, options, pane, own_folder, last_active,
            model, instructions)
        VALUES (:id, :agent, :cwd, :route, :options_json, :pane, :own_folder, :now,
            :model, :instructions)
        ON CONFLICT (id) DO UPDATE SET
            agent = :agent, cwd = :cwd, route = :route, options = :options_json, pane = :pane,
            own_folder = coalesce(:own_folder, own_folder), erasing = 0, old_cwd = NULL,
            model = :model, instructions = :instructions,
            last_active = :now, closed = 0, closed_handle = last_handle,
            closed_turn = coalesce((SELECT max(number) FROM turns
                                    WHERE session = sessions.number), 0)
        RETURNING *""",
        vars(new) | {"now": time.time()},
    )
    return _session(row)


def configure(db: Db, session: int, columns: dict[str, str | None]) -> SessionRow:
    changes = ", ".join(["reconfigured = 1", *(f"{name} = ?" for name in columns)])
    return update(db, session, changes, *columns.values())


def set_allowed_calls(db: Db, session: int, digests: tuple[str, ...]) -> SessionRow:
    return update(db, session, "allowed_calls = ?", " ".join(digests))


def set_route(db: Db, session: int, route: str) -> SessionRow:
    return update(db, session, "route = ?", route)


def set_own_folder(db: Db, session: int, path: str) -> SessionRow:
    return update(db, session, "cwd = ?, own_folder = ?", path, path)


def record_ready(
    db: Db, session: int, generation: int, ready: Ready, worker: Process | None
) -> SessionRow:
    if ready.context_lost:  # In an adopted terminal, its owner has chosen to start afresh.
        db.execute("UPDATE sessions SET hand_over = pane ISNULL WHERE number = ?", (session,))
    return update(
        db,
        session,
        "generation = ?, live = 1, bookmark = ?, context_lost = context_lost OR ?,"
        " cwd = coalesce(?, cwd), worker = ?, reconfigured = 0",
        *(generation, bookmarks.to_column(ready.bookmark), ready.context_lost, ready.cwd),
        to_json(worker),
    )


def record_activity(db: Db, session: int, at: float) -> None:
    db.execute("UPDATE sessions SET last_active = ? WHERE number = ?", (at, session))


def record_turn_end(
    db: Db, session: int, at: float, bookmark: Bookmark | None, usage: Usage, result: TurnResult
) -> None:
    """Record a turn's end. `SessionRow.after_turn` does the same in memory, which saves a read."""
    last = turns.error_column(result), result.context_tokens, result.context_limit
    db.execute(
        """UPDATE sessions SET last_active = ?, bookmark = coalesce(?, bookmark),
            input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,
            cached_tokens = cached_tokens + ?, cost_usd = coalesce(cost_usd + ?, cost_usd, ?),
            last_error = ?, context_tokens = coalesce(?, context_tokens),
            context_limit = coalesce(?, context_limit)
        WHERE number = ?""",
        (at, bookmarks.to_column(bookmark), *vars(usage).values(), usage.cost_usd, *last, session),
    )


def record_retirement(
    db: Db, session: int, retirement: Retirement, bookmark: Bookmark | None
) -> SessionRow:
    changes = "generation = ?, live = 0, retirement = ?, bookmark = coalesce(?, bookmark)"
    values = retirement.generation, to_json(retirement), bookmarks.to_column(bookmark)
    return update(db, session, changes, *values)


def close(db: Db, session: int, *, erasing: bool = False) -> SessionRow:
    db.execute("DELETE FROM notices WHERE session = ?", (session,))
    db.execute(
        "UPDATE outbox SET route = (SELECT route FROM sessions WHERE number = session)"
        " WHERE session = ? AND route IS NULL",
        (session,),
    )
    changes = "closed = 1, bookmark = NULL, context_lost = 0, allowed_calls = '', erasing = ?"
    changes += ", last_error = NULL, context_tokens = NULL, context_limit = NULL"
    changes += ", hand_over = 0, cut_due = 0"
    return update(db, session, f"{changes}, shares_home = 0, note_for_model = NULL", erasing)


def route(db: Db, session: int) -> str:
    ((current,),) = db.execute("SELECT route FROM sessions WHERE number = ?", (session,))
    return str(current)


def last_closed_handle(db: Db, session: int) -> int:
    """Return the last handle that was given out before the session last started afresh."""
    ((handle,),) = db.execute("SELECT closed_handle FROM sessions WHERE number = ?", (session,))
    return int(handle)


def update(db: Db, session: int, changes: str, *values: object) -> SessionRow:
    query = f"UPDATE sessions SET {changes} WHERE number = ? RETURNING *"
    (row,) = db.execute(query, (*values, session))
    return _session(row)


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
        *(row[column] for column in ("id", "agent", "cwd", "route", "options", "pane")),
        **{column: row[column] for column in ("own_folder", "model", "instructions")},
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
        reconfigured=bool(row["reconfigured"]),
        last_error=turns.to_error(row["last_error"] or None),
        context_tokens=row["context_tokens"],
        context_limit=row["context_limit"],
        worker=Process(**parse(row["worker"])) if row["live"] and row["worker"] else None,
        cut_due=bool(row["cut_due"]),
        old_bookmark=bookmarks.from_column(row["old_bookmark"]),
        old_cwd=row["old_cwd"],
        shares_home=bool(row["shares_home"]),
    )
