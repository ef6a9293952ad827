"""Queries on messages: the sent log, and the history that it makes with the prompts."""

import time
import uuid
from dataclasses import dataclass
from itertools import groupby

from worker_pool._errors import InvalidRequest
from worker_pool._results import Delivery, DeliveryStatus, Entry, Role
from worker_pool._store.store import Db
from worker_pool._store.values import handle_name, to_datetime


@dataclass(frozen=True)
class MessageRow:
    handle: int
    turn: int | None
    turn_id: str | None
    metadata_json: str | None
    kind: str
    part: int
    parts: int
    key: str
    status: str | None
    recalled: bool
    route: str | None
    platform_id: str | None
    text: str


@dataclass(frozen=True)
class InterimText:
    """What the agent said with one `worker-pool send`."""

    text: str
    final: bool
    all_sent: bool


def add(
    db: Db, session: int, turn: int | None, kind: str, pieces: list[str], *, final: bool = False
) -> list[int]:
    """Gives their handles."""
    count = len(pieces)
    numbered = db.execute(
        "UPDATE sessions SET last_handle = last_handle + ? WHERE number = ? RETURNING last_handle",
        (count, session),
    ).fetchall()
    if not numbered:
        raise InvalidRequest("the session was deleted meanwhile")
    before = numbered[0]["last_handle"] - count
    shared = (session, turn, turn or _current_turn(db, session), kind, final, count)
    db.executemany(
        """INSERT INTO messages
            (session, turn, follows, kind, final, parts, part, handle, key, text)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            (*shared, part, before + part, str(uuid.uuid4()), text)
            for part, text in enumerate(pieces, start=1)
        ),
    )
    return list(range(before + 1, before + count + 1))


def find(db: Db, session: int, handle: int) -> MessageRow | None:
    row = db.execute(
        """SELECT handle, turn, turns.id, metadata, kind, part, parts, messages.key, status,
            recalled, route, platform_id, messages.text
        FROM messages LEFT JOIN turns ON turns.number = turn
        WHERE messages.session = ? AND handle = ?""",
        (session, handle),
    ).fetchone()
    return MessageRow(*row) if row else None


def settle(
    db: Db, session: int, handle: int, status: DeliveryStatus, route: str, platform_id: str | None
) -> None:
    db.execute(
        "UPDATE messages SET status = ?, route = ?, platform_id = ?, settled_at = ?"
        " WHERE session = ? AND handle = ?",
        (status, route, platform_id, time.time(), session, handle),
    )


def edit(db: Db, session: int, handle: int, text: str) -> None:
    query = "UPDATE messages SET text = ? WHERE session = ? AND handle = ?"
    db.execute(query, (text, session, handle))


def recall(db: Db, session: int, handle: int) -> None:
    query = "UPDATE messages SET recalled = 1 WHERE session = ? AND handle = ?"
    db.execute(query, (session, handle))


def handles_of(db: Db, turn: int) -> list[int]:
    query = "SELECT handle FROM messages WHERE turn = ? ORDER BY handle"
    return [handle for (handle,) in db.execute(query, (turn,))]


def deliveries(db: Db, session: int, handles: list[int]) -> list[Delivery]:
    query = "SELECT handle, status, platform_id FROM messages WHERE session = ? AND handle = ?"
    return [
        Delivery(handle=handle_name(handle), status=DeliveryStatus(status), platform_id=id)
        for wanted in handles
        for handle, status, id in db.execute(query, (session, wanted))
    ]


def reply_text(db: Db, turn: int) -> str:
    query = "SELECT text FROM messages WHERE turn = ? AND kind = 'reply' ORDER BY handle"
    return "".join(text for (text,) in db.execute(query, (turn,)))


def interim_texts(db: Db, turn: int) -> list[InterimText]:
    rows = db.execute(
        """SELECT handle - part AS batch, final, status IS 'sent' AND NOT recalled AS sent, text
        FROM messages WHERE turn = ? AND kind = 'interim' ORDER BY handle""",
        (turn,),
    )
    batches = (list(parts) for _, parts in groupby(rows, lambda row: row["batch"]))
    return [
        InterimText(
            "".join(p["text"] for p in parts), parts[0]["final"], all(p["sent"] for p in parts)
        )
        for parts in batches
    ]


def history(db: Db, session: int, limit: int | None) -> list[Entry]:
    """Each prompt, and after it the messages of its turn that were sent."""
    rows = db.execute(
        """WITH start AS (SELECT closed_turn, closed_handle FROM sessions WHERE number = :session)
        SELECT * FROM (
            SELECT number AS place, 0 AS handle, id, submitted_at, prompt FROM turns
            WHERE session = :session AND number > (SELECT closed_turn FROM start)
                AND prompt IS NOT NULL
            ORDER BY number DESC LIMIT :limit
        ) UNION ALL SELECT * FROM (
            SELECT follows, handle, turns.id, settled_at, messages.text
            FROM messages INDEXED BY messages_in_history LEFT JOIN turns ON turns.number = turn
            WHERE messages.session = :session AND handle > (SELECT closed_handle FROM start)
                AND status = 'sent' AND NOT recalled
            ORDER BY follows DESC, handle DESC LIMIT :limit
        ) ORDER BY place DESC, handle DESC LIMIT :limit""",
        {"session": session, "limit": -1 if limit is None else limit},
    )
    return [
        Entry(
            role=Role.AGENT if handle else Role.USER,
            text=text,
            turn_id=turn_id,
            handle=handle_name(handle) if handle else None,
            at=to_datetime(at),
        )
        for _, handle, turn_id, at, text in rows
    ][::-1]


def _current_turn(db: Db, session: int) -> int:
    ((turn,),) = db.execute(
        """SELECT coalesce(
            (SELECT min(number) FROM turns INDEXED BY open_turns
             WHERE session = :session AND outcome IS NULL),
            (SELECT max(number) FROM turns WHERE session = :session), 0)""",
        {"session": session},
    )
    return int(turn)
