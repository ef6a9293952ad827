"""The store's queries for the sessions that have no home yet."""

import json

from worker_pool._ipc.protocol import Bookmark
from worker_pool._store import bookmarks, homes, sessions
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db

NEW_FOLDER = (
    "[Notice: your working folder has changed, and the new one is empty. "
    "The files in {old} stay there, and you can no longer reach them.]"
)


def patterns(db: Db, session: int) -> list[str]:
    rows = db.execute("SELECT pattern FROM transcripts WHERE session = ?", (session,))
    return [json.loads(pattern) for (pattern,) in rows]


def add_patterns(db: Db, session: int, globs: list[str]) -> None:
    rows = ((session, json.dumps(pattern)) for pattern in globs)
    db.executemany("INSERT OR IGNORE INTO transcripts VALUES (?, ?)", rows)


def set_bookmark(db: Db, session: int, bookmark: Bookmark) -> SessionRow:
    return sessions.update(db, session, "bookmark = ?, copy_due = 0", bookmarks.to_column(bookmark))


def leave_old_cwd(db: Db, row: SessionRow, own_folder: str | None) -> SessionRow:
    """Give the session a working folder of its own, and have its model told."""
    (row,) = sessions.select(db, "number = ?", row.number)
    if not row.old_cwd:  # A call has just asked for the old folder.
        return row
    note = NEW_FOLDER.format(old=json.dumps(row.cwd, ensure_ascii=False)) if row.bookmark else None
    changes = "cwd = ?, own_folder = coalesce(?, own_folder), note_for_model = ?"
    return sessions.update(db, row.number, changes, own_folder or homes.WORK, own_folder, note)


def keep_old_cwd(db: Db, session: int) -> SessionRow:
    return sessions.update(db, session, "cwd = old_cwd, old_cwd = NULL, note_for_model = NULL")


def awaiting_copy(db: Db, size: int) -> list[SessionRow]:
    """Return sessions of format 1 whose transcripts have no copy yet, the longest unused first."""
    return sessions.select(db, "copy_due ORDER BY last_active LIMIT ?", size)


def mark_copied(db: Db, numbers: list[int]) -> None:
    db.executemany("UPDATE sessions SET copy_due = 0 WHERE number = ?", ((n,) for n in numbers))
