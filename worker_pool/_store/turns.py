"""Queries on turns."""

import json
import time
from dataclasses import dataclass
from sqlite3 import Row

from worker_pool._ipc.protocol import TurnResult
from worker_pool._results import ErrorCode, Outcome, Reply, TurnError, Usage
from worker_pool._store.store import Db
from worker_pool._store.values import from_json, to_datetime, to_json


@dataclass(frozen=True)
class NewTurn:
    id: str
    key: str
    prompt: str | None
    metadata_json: str = "null"
    proactive: bool = False


@dataclass(frozen=True)
class OpenTurn:
    number: int
    id: str
    key: str
    metadata_json: str
    dispatched_at: float | None = None


def add(db: Db, session: int, new: NewTurn) -> OpenTurn:
    ((number,),) = db.execute(
        """INSERT INTO turns (session, id, key, proactive, submitted_at, metadata, prompt)
        VALUES (:session, :id, :key, :proactive, :now, :metadata_json, :prompt)
        RETURNING number""",
        vars(new) | {"session": session, "now": time.time()},
    )
    return OpenTurn(number, new.id, new.key, new.metadata_json)


def number_of(db: Db, session: int, id: str) -> int | None:
    query = "SELECT number FROM turns WHERE session = ? AND id = ?"
    row = db.execute(query, (session, id)).fetchone()
    return row[0] if row else None


def still_open(db: Db, session: int) -> list[OpenTurn]:
    rows = db.execute(
        "SELECT number, id, key, metadata, dispatched_at FROM turns INDEXED BY open_turns"
        " WHERE session = ? AND outcome IS NULL ORDER BY number",
        (session,),
    )
    return [OpenTurn(*row) for row in rows]


def newest_ids(db: Db, session: int, limit: int | None) -> list[str]:
    query = "SELECT id FROM turns WHERE session = ? ORDER BY number DESC LIMIT ?"
    return [id for (id,) in db.execute(query, (session, -1 if limit is None else limit))][::-1]


def mark_dispatched(db: Db, turn: int, at: float) -> tuple[str, bool]:
    """Gives its prompt, and whether that is proactive."""
    query = "UPDATE turns SET dispatched_at = ? WHERE number = ? RETURNING prompt, proactive"
    ((prompt, proactive),) = db.execute(query, (at, turn))
    return prompt, bool(proactive)


def end(db: Db, turn: int, result: TurnResult) -> bool:
    """False if it has its outcome already, which then stays."""
    error = result.error_code and [result.error_code, result.error_message, result.retry_time]
    ended = db.execute(
        """UPDATE turns SET outcome = ?, text = ?, error = ?, usage = ?,
            context_lost = dispatched_at IS NOT NULL
                AND (SELECT context_lost FROM sessions WHERE number = session)
        WHERE number = ? AND outcome IS NULL RETURNING session, context_lost""",
        (result.outcome, result.text, to_json(error), to_json(result.usage), turn),
    ).fetchall()
    for session, context_lost in ended:
        if context_lost:
            db.execute("UPDATE sessions SET context_lost = 0 WHERE number = ?", (session,))
    return bool(ended)


def reply(db: Db, turn: int) -> Reply | None:
    row = db.execute(
        """SELECT sessions.id AS session_id, turns.id, outcome, turns.context_lost,
            error, usage, metadata, text
        FROM turns JOIN sessions ON sessions.number = session
        WHERE turns.number = ? AND outcome IS NOT NULL""",
        (turn,),
    ).fetchone()
    return _reply(row) if row else None


def _reply(row: Row) -> Reply:
    error, usage = from_json(row["error"]), from_json(row["usage"])
    if error:
        code, message, retry_time = error
        retry_at = to_datetime(retry_time) if retry_time else None
        error = TurnError(code=ErrorCode(code), message=message, retry_at=retry_at)
    return Reply(
        session_id=row["session_id"],
        turn_id=row["id"],
        outcome=Outcome(row["outcome"]),
        text=row["text"],
        error=error,
        usage=usage and Usage(**usage),
        metadata=json.loads(row["metadata"]),
        context_lost=bool(row["context_lost"]),
    )
