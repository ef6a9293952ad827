"""Queries on turns."""

import time
from collections.abc import Iterable
from sqlite3 import Row
from typing import Any

from worker_pool._core.prompts import OpenPrompt, WhenBusy
from worker_pool._ipc.protocol import TurnResult
from worker_pool._records import record, replace
from worker_pool._results import ErrorCode, Outcome, Reply, TurnError, Usage
from worker_pool._store import steps
from worker_pool._store.store import Db
from worker_pool._store.values import from_json, parse, to_datetime, to_json

NEW_TURN = """id, key, prompt, metadata, proactive, when_busy, not_before, files, compact_focus,
    author, schema, deliver, is_command, traceparent"""
"""The columns of `NewTurn`'s fields, in their order."""


@record
class NewTurn:
    id: str
    key: str
    prompt: str | None
    metadata_json: str = "null"
    proactive: bool = False
    when_busy: WhenBusy = "queue"
    not_before: float | None = None
    files_json: str | None = None
    compact_focus: str | None = None
    author: str | None = None
    schema_json: str | None = None
    deliver: bool = True
    is_command: bool = False
    traceparent: str | None = None


@record
class OpenTurn:
    number: int
    id: str
    prompt: OpenPrompt
    metadata_json: str
    dispatched_at: float | None = None
    not_before: float | None = None
    carrier: int | None = None
    """The number of the turn that this prompt was merged into, or offered to as a steer."""
    schema_json: str | None = None
    deliver: bool = True
    submitted_at: float = 0
    traceparent: str | None = None
    interruption: TurnError | None = None


def add(db: Db, session: int, new: NewTurn, dispatched_at: float | None = None) -> OpenTurn:
    values, submitted_at = vars(new).values(), dispatched_at or time.time()
    number = db.execute(
        f"""INSERT INTO turns (session, submitted_at, dispatched_at, {NEW_TURN})
        VALUES (?, ?, ?{", ?" * len(values)})""",
        (session, submitted_at, dispatched_at, *values),
    ).lastrowid
    assert number
    return _open_turn(number, submitted_at, dispatched_at, None, *values)


def number_of(db: Db, session: int, id: str) -> int | None:
    query = "SELECT number FROM turns WHERE session = ? AND id = ?"
    row = db.execute(query, (session, id)).fetchone()
    return row[0] if row else None


def still_open(db: Db, session: int) -> list[OpenTurn]:
    rows = db.execute(
        f"""SELECT error, number, submitted_at, dispatched_at, carrier_turn, {NEW_TURN}
        FROM turns INDEXED BY open_turns WHERE session = ? AND outcome IS NULL ORDER BY number""",
        (session,),
    )
    return [replace(_open_turn(*row), interruption=to_error(error)) for error, *row in rows]


def newest_ids(db: Db, session: int, limit: int | None, before: int | None) -> list[str]:
    """Return the ids of the newest turns that are older than the turn `before`, oldest first."""
    query = "SELECT id FROM turns WHERE session = ? AND number < ? ORDER BY number DESC LIMIT ?"
    rows = db.execute(query, (session, before or 2**63 - 1, -1 if limit is None else limit))
    return [id for (id,) in rows][::-1]


def mark_dispatched(db: Db, turn: int, at: float, carrier: int | None) -> NewTurn:
    query = "UPDATE turns SET dispatched_at = ?, carrier_turn = ? WHERE number = ?"
    db.execute(query, (at, carrier, turn))
    query = f"SELECT {NEW_TURN} FROM turns WHERE number = ?"
    return NewTurn(*db.execute(query, (turn,)).fetchone())


def recent_files(db: Db, session: int, count: int) -> list[dict[str, Any]]:
    """Return the files of the last `count` turns of the session's present conversation."""
    rows = db.execute(
        """SELECT files FROM turns WHERE session = :session
            AND number > (SELECT closed_turn FROM sessions WHERE number = :session)
        ORDER BY number DESC LIMIT :count""",
        {"session": session, "count": count},
    )
    return [file for (files,) in rows for file in from_json(files) or ()]


def unmark(db: Db, turns: Iterable[int]) -> None:
    """Record that these prompts never reached the CLI."""
    query = "UPDATE turns SET dispatched_at = NULL, carrier_turn = NULL WHERE number = ?"
    for turn in turns:
        db.execute(query, (turn,))


def record_interruption(db: Db, turn: int, result: TurnResult) -> None:
    """While a turn is open, its `error` says why it is being stopped."""
    query = "UPDATE turns SET error = ? WHERE number = ? AND outcome IS NULL"
    db.execute(query, (error_column(result), turn))


def end(db: Db, session: int, turn: int, result: TurnResult) -> tuple[Reply, bool]:
    """Store the outcome, unless the turn has one. Return its reply, and whether this stored it."""
    error, usage = error_column(result), to_json(result.usage)
    work = steps.to_column(result.steps), result.model, result.ended_time or time.time()
    is_first = db.execute(
        """UPDATE turns SET outcome = ?, text = ?, error = ?, usage = ?, truncated = ?,
            steps = ?, model = ?, ended_at = ?,
            context_lost = dispatched_at IS NOT NULL AND carrier_turn IS NULL
                AND (SELECT context_lost FROM sessions WHERE number = session)
        WHERE number = ? AND outcome IS NULL""",
        (result.outcome, result.text, error, usage, int(result.truncated), *work, turn),
    ).rowcount
    stored = reply(db, turn)
    assert stored
    if is_first and stored.context_lost:
        db.execute("UPDATE sessions SET context_lost = 0 WHERE number = ?", (session,))
    return stored, bool(is_first)


def reply(db: Db, turn: int) -> Reply | None:
    row = db.execute(
        """SELECT sessions.id, turns.id, outcome, turns.context_lost, truncated,
            error, usage, metadata, text, author, schema, turns.model, dispatched_at, ended_at,
            max(submitted_at, coalesce(not_before, 0)) AS queued_at,
            (SELECT id FROM turns AS carrier WHERE number = turns.carrier_turn) AS carrier
        FROM turns JOIN sessions ON sessions.number = session
        WHERE turns.number = ? AND outcome IS NOT NULL""",
        (turn,),
    ).fetchone()
    return _reply(row) if row else None


def error_column(result: TurnResult) -> str | None:
    return to_json(
        result.error_code and [result.error_code, result.error_message, result.retry_time]
    )


def to_error(column: str | None) -> TurnError | None:
    if not (error := from_json(column)):
        return None
    code, message, retry_time = error
    retry_at = to_datetime(retry_time) if retry_time else None
    return TurnError(code=ErrorCode(code), message=message, retry_at=retry_at)


def _reply(row: Row) -> Reply:
    session_id, id, outcome, context_lost, truncated, error, usage, metadata, text, *_ = row
    usage = from_json(usage)
    return Reply(
        session_id=session_id,
        turn_id=id,
        outcome=Outcome(outcome),
        text=text,
        error=to_error(error),
        usage=usage and Usage(**usage),
        metadata=from_json(metadata),
        context_lost=bool(context_lost),
        merged_into=row["carrier"] if outcome == Outcome.MERGED else None,
        truncated=bool(truncated),
        author=row["author"],
        model=row["model"],
        queued_at=to_datetime(row["queued_at"]),
        started_at=row["dispatched_at"] and to_datetime(row["dispatched_at"]),
        ended_at=row["ended_at"] and to_datetime(row["ended_at"]),
        data=from_json(text) if row["schema"] and outcome == Outcome.REPLIED else None,
    )


def _open_turn(
    number: int, submitted_at: float, at: float | None, carrier: int | None, *values: Any
) -> OpenTurn:
    new = NewTurn(*values)
    schema = from_json(new.schema_json)
    is_for_object = isinstance(schema, dict) and schema.get("type") == "object"
    prompt = OpenPrompt(
        key=new.key,
        when_busy=new.when_busy,
        chars=len(new.prompt or ""),
        files=len(parse(new.files_json or "[]")),
        compacts=new.compact_focus is not None,
        author=new.author,
        runs_alone=schema is not None or not new.deliver or bool(new.is_command),
        schema=new.schema_json if is_for_object else None,
    )
    rest = new.not_before, carrier, new.schema_json, bool(new.deliver)
    return OpenTurn(
        number, new.id, prompt, new.metadata_json, at, *rest, submitted_at, new.traceparent
    )
