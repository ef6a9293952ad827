"""Queries that split a conversation at a turn, for a fork or a rewind.

Each turn records the transcript's cursor from before it ran. The transcript up to there is the
conversation without that turn and the later ones.
"""

import json
from collections.abc import Iterator

from worker_pool._errors import InvalidRequest
from worker_pool._ipc.protocol import Bookmark
from worker_pool._records import record, replace
from worker_pool._store import bookmarks, handover, sessions, tables
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.tables import Values
from worker_pool._store.values import from_json


@record
class Split:
    kept: list[int]
    dropped: list[int]
    """These two are the numbers of ended turns."""
    bookmark: Bookmark | None
    """The bookmark between the two, or None if the CLI never had just the kept turns."""
    is_all: bool
    """True if the session's home has seen no turn but the kept ones."""


def record_cursor(db: Db, session: int, turn: int, outcome: str, after: Bookmark | None) -> None:
    """Call this when a turn ends, before the session's bookmark moves past it."""
    query = "SELECT bookmark, hand_over FROM sessions WHERE number = ?"
    ((column, hands_over),) = db.execute(query, (session,))
    if hands_over:
        handover.end_if_taken(db, session, turn, outcome, after)
    elif cursor := _cursor_of(bookmarks.from_column(column)):
        db.execute("UPDATE turns SET cursor = ? WHERE number = ?", (json.dumps(cursor), turn))


def find_ended(db: Db, session: int, id: str) -> tuple[int, bool]:
    """Return the number of this conversation's turn, and whether it was rewound."""
    row = db.execute(
        """SELECT number, rewound, outcome FROM turns WHERE session = :session AND id = :id
        AND number > (SELECT closed_turn FROM sessions WHERE number = :session)""",
        {"session": session, "id": id},
    ).fetchone()
    if row is None:
        raise InvalidRequest(f"the conversation has no turn {id!r}")
    if row["outcome"] is None:
        raise InvalidRequest(f"the turn {id!r} has not ended: wait for it, or cancel it")
    return row["number"], bool(row["rewound"])


def fork_point(db: Db, session: int, id: str | None) -> int | None:
    if id is None:
        return None
    number, is_rewound = find_ended(db, session, id)
    if is_rewound:
        raise InvalidRequest(f"the turn {id!r} was rewound, so the conversation no longer has it")
    return number


def split(db: Db, session: int, turn: int | None, *, keeps_turn: bool) -> Split:
    """Split at this turn, or else at the end. It reads every turn, so give it a reader.

    Turns count in the order in which they ran, and prompts that ran as one turn stay together.
    """
    ((column, closed_turn, hands_over),) = db.execute(
        "SELECT bookmark, closed_turn, hand_over FROM sessions WHERE number = ?", (session,)
    )
    rows = db.execute(
        """SELECT number, coalesce(carrier_turn, number) AS carrier, rewound, cursor, ended_at,
            coalesce(dispatched_at, iif(prompt ISNULL AND compact_focus ISNULL, submitted_at, NULL))
            AS ran_at
        FROM turns WHERE session = ? AND number > ? AND outcome NOTNULL ORDER BY number""",
        (session, closed_turn),
    ).fetchall()
    present = {row["number"]: row for row in rows if not row["rewound"]}
    times, last = {}, 0.0
    for number, row in present.items():
        last = row["ran_at"] or last
        # A turn that never ran stands where it ended, and after the one that was submitted before.
        times[number] = row["ran_at"] or max(last, row["ended_at"] or 0)
    places = {
        n: (times.get(row["carrier"], times[n]), row["carrier"]) for n, row in present.items()
    }

    def is_kept(number: int) -> bool:
        if turn is None:
            return True
        return places[number] <= places[turn] if keeps_turn else places[number] < places[turn]

    dropped = sorted((number for number in present if not is_kept(number)), key=places.__getitem__)
    ran = [row for n in dropped if (row := present[n])["ran_at"] and row["carrier"] == n]
    bookmark = None if hands_over else bookmarks.from_column(column)
    cursor = from_json(ran[0]["cursor"]) if ran else _cursor_of(bookmark)
    if not (bookmark and cursor):
        bookmark = None
    elif ran:
        unknown: Values = {"turn_ids": None, "turn_count": 0, "counted_to": 0, "late_rows": {}}
        bookmark = replace(bookmark, offset=cursor["offset"], check=cursor["check"], **unknown)
        # The row may be an archive's, which must not name a place outside the session's folder.
        if "settings" in cursor and "history" not in cursor["settings"]:
            bookmark = replace(bookmark, settings=cursor["settings"])
    is_all = not (ran or closed_turn) and len(present) == len(rows)
    return Split([*filter(is_kept, present)], dropped, bookmark, is_all)


def rewind(db: Db, session: int, dropped: list[int], bookmark: Bookmark | None) -> SessionRow:
    """Forget these turns. The transcript is cut at the bookmark before the CLI next starts."""
    db.executemany("UPDATE turns SET rewound = 1 WHERE number = ?", ((one,) for one in dropped))
    db.execute(
        """DELETE FROM notices WHERE session = ? AND EXISTS (
            SELECT 1 FROM messages JOIN turns ON turns.number = turn
            WHERE messages.session = notices.session AND handle = notices.handle AND rewound)""",
        (session,),
    )
    return set_context(db, session, bookmark, cut_due=bool(bookmark))


def set_context(db: Db, session: int, bookmark: Bookmark | None, *, cut_due: bool) -> SessionRow:
    """With no bookmark, the next prompt begins a conversation and brings the history with it."""
    changes, column = "bookmark = ?, cut_due = ?, hand_over = ?", bookmarks.to_column(bookmark)
    changes += ", context_tokens = NULL"
    return sessions.update(db, session, changes, column, cut_due, not bookmark)


def rows_for_fork(db: Db, session: int, kept: list[int]) -> Iterator[tuple[str, Values]]:
    """Yield the kept turns and the history's messages, numbered as an archive's rows are."""
    ranks = {number: rank for rank, number in enumerate(kept, start=1)}
    closed_handle = sessions.last_closed_handle(db, session)
    for table, values in tables.read_rows(db, session, lambda number: ranks.get(number, -1)):
        if table == "turns" and values["number"] > 0:
            carrier = max(values["carrier_turn"] or 0, 0) or None
            yield table, values | {"usage": None, "carrier_turn": carrier}
        elif table == "messages" and values["status"] == "sent":
            first_handle = values["split_from"] or values["handle"]
            is_kept = values["follows"] >= 0 and first_handle > closed_handle
            if is_kept:
                yield table, values | {"call": None}


def _cursor_of(bookmark: Bookmark | None) -> Values | None:
    """Return None for a transcript that lacks an answer, since the history is then of more use.

    A driver's settings say what model and instructions its transcript has, so they go back with it.
    """
    if (
        not (bookmark and bookmark.offset)
        or bookmark.incomplete
        or any(bookmark.late_rows.values())
    ):
        return None
    settings = {} if bookmarks.is_of_journal(bookmark) else {"settings": bookmark.settings}
    return {"offset": bookmark.offset, "check": bookmark.check, **settings}
