"""Queries on messages, and on the history, which is the prompts and the sent messages."""

import time
import uuid
from itertools import groupby

from worker_pool._errors import InvalidRequest
from worker_pool._records import record
from worker_pool._results import Delivery, DeliveryStatus, Entry, Role
from worker_pool._store.store import Db
from worker_pool._store.values import handle_name, to_datetime, to_json


@record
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
    """The message's text, or the name of its file."""
    file_json: str | None
    first_handle: int
    """The handle of the first piece of the same text."""
    traceparent: str | None = None


@record
class InterimText:
    """The text of one `worker-pool send`, with its pieces joined."""

    text: str
    final: bool
    all_sent: bool


def add(
    db: Db, session: int, turn: int | None, kind: str, pieces: list[str], *, final: bool = False
) -> list[int]:
    """Store the pieces of one text, and return their handles."""
    handles = _new_handles(db, session, len(pieces))
    shared = (session, turn, turn or _current_turn(db, session), kind, final, len(pieces))
    db.executemany(
        """INSERT INTO messages
            (session, turn, follows, kind, final, parts, part, handle, key, text)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            (*shared, part, handle, str(uuid.uuid4()), text)
            for part, (handle, text) in enumerate(zip(handles, pieces, strict=True), start=1)
        ),
    )
    return handles


def set_call(db: Db, session: int, handles: list[int], call: str) -> None:
    """Record the id of what queued these messages, so that a repeat of it can be told."""
    query = "UPDATE messages SET call = ? WHERE session = ? AND handle = ?"
    db.executemany(query, ((call, session, handle) for handle in handles))


def of_call(db: Db, session: int, call: str) -> list[int]:
    query = "SELECT handle FROM messages INDEXED BY messages_of_call WHERE session = ? AND call = ?"
    return sorted(handle for (handle,) in db.execute(query, (session, call)))


def attach_file(db: Db, session: int, handle: int, file: object) -> None:
    query = "UPDATE messages SET file = ? WHERE session = ? AND handle = ?"
    db.execute(query, (to_json(file), session, handle))


def split(db: Db, session: int, handle: int, pieces: list[str]) -> list[int]:
    """Make a stored message the first of these pieces, and return the handles of the others."""
    query = "UPDATE messages SET text = ?, parts = ? WHERE session = ? AND handle = ?"
    db.execute(query, (pieces[0], len(pieces), session, handle))
    handles = _new_handles(db, session, len(pieces) - 1)
    db.executemany(
        """INSERT INTO messages
            (session, turn, follows, kind, final, parts, split_from, part, handle, key, text)
        SELECT session, turn, follows, kind, final, parts, handle, ?, ?, ?, ?
        FROM messages WHERE session = ? AND handle = ?""",
        (
            (part, later, str(uuid.uuid4()), text, session, handle)
            for part, (later, text) in enumerate(zip(handles, pieces[1:], strict=True), start=2)
        ),
    )
    return handles


def with_later_pieces(db: Db, session: int, handles: list[int]) -> list[int]:
    """Return the handles, each followed by those of the pieces that `split` cut from it."""
    rows = db.execute(
        """SELECT handle FROM messages WHERE session = ? AND handle >= ?
            AND coalesce(split_from, handle) IN (SELECT value FROM json_each(?))
        ORDER BY coalesce(split_from, handle), handle""",
        (session, min(handles, default=None), to_json(handles)),
    )
    return [handle for (handle,) in rows]


def find(db: Db, session: int, handle: int) -> MessageRow | None:
    row = db.execute(
        """SELECT handle, turn, turns.id, metadata, kind, part, parts, messages.key, status,
            recalled, route, platform_id, messages.text, messages.file,
            coalesce(split_from, handle - part + 1), traceparent
        FROM messages LEFT JOIN turns ON turns.number = turn
        WHERE messages.session = ? AND handle = ?""",
        (session, handle),
    ).fetchone()
    return MessageRow(*row) if row else None


def files_in_use(db: Db, session: int) -> list[str]:
    """Return the JSON of each file that waits in the outbox, or that `resend` could send."""
    rows = db.execute(
        """SELECT file FROM messages WHERE session = :session AND file IS NOT NULL AND (
            handle IN (SELECT handle FROM outbox WHERE session = :session)
            OR status IS NOT 'sent'
                AND handle > (SELECT closed_handle FROM sessions WHERE number = :session))""",
        {"session": session},
    )
    return [file for (file,) in rows]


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
        """SELECT coalesce(split_from, handle - part + 1) AS batch, final,
            status IS 'sent' AND NOT recalled AS sent, iif(file IS NULL, text, '') AS text
        FROM messages WHERE turn = ? AND kind = 'interim' ORDER BY batch, handle""",
        (turn,),
    )
    batches = (list(parts) for _, parts in groupby(rows, lambda row: row["batch"]))
    return [
        InterimText(
            "".join(p["text"] for p in parts), parts[0]["final"], all(p["sent"] for p in parts)
        )
        for parts in batches
    ]


def history(db: Db, session: int, limit: int | None, before: tuple[int, int] | None) -> list[Entry]:
    """Each prompt, and after it the messages of its turn that were sent."""
    place, handle = before or (2**63 - 1, 0)
    rows = db.execute(
        """WITH start AS (SELECT closed_turn, closed_handle FROM sessions WHERE number = :session)
        SELECT * FROM (
            SELECT number AS place, 0 AS handle, id, submitted_at, prompt, author FROM turns
            WHERE session = :session AND number > (SELECT closed_turn FROM start)
                AND number < :place + (:handle > 0) AND prompt IS NOT NULL AND NOT rewound
            ORDER BY number DESC LIMIT :limit
        ) UNION ALL SELECT * FROM (
            SELECT follows, handle, turns.id, settled_at, messages.text, NULL
            FROM messages INDEXED BY messages_in_history LEFT JOIN turns ON turns.number = turn
            WHERE messages.session = :session
                AND handle > (SELECT closed_handle FROM start)  -- The index can test this.
                AND coalesce(split_from, handle) > (SELECT closed_handle FROM start)
                AND (follows, handle) < (:place, :handle) AND status = 'sent' AND NOT recalled
                AND rewound IS NOT 1
            ORDER BY follows DESC, handle DESC LIMIT :limit
        ) ORDER BY place DESC, handle DESC LIMIT :limit""",
        {
            "session": session,
            "limit": -1 if limit is None else limit,
            "place": place,
            "handle": handle,
        },
    )
    return [
        Entry(
            role=Role.AGENT if handle else Role.USER,
            text=text,
            turn_id=turn_id,
            handle=handle_name(handle) if handle else None,
            at=to_datetime(at),
            cursor=f"{place}-{handle}",
            author=author,
        )
        for place, handle, turn_id, at, text, author in rows
    ][::-1]


def _new_handles(db: Db, session: int, count: int) -> list[int]:
    row = db.execute("SELECT last_handle FROM sessions WHERE number = ?", (session,)).fetchone()
    if row is None:
        raise InvalidRequest("the session was deleted meanwhile")
    (last,) = row
    db.execute("UPDATE sessions SET last_handle = ? WHERE number = ?", (last + count, session))
    return list(range(last + 1, last + count + 1))


def _current_turn(db: Db, session: int) -> int:
    """Return the turn after which a message with no turn of its own stands in the history."""
    ((turn,),) = db.execute(
        """SELECT coalesce(
            (SELECT min(number) FROM turns INDEXED BY open_turns
             WHERE session = :session AND outcome IS NULL
                AND (not_before IS NULL OR dispatched_at IS NOT NULL)),
            (SELECT max(number) FROM turns WHERE session = :session), 0)""",
        {"session": session},
    )
    return int(turn)
