"""Copies a state folder whose pool is running. This runs on a thread of its own.

The store is copied first, as it is at one moment. A transcript only grows, so one that is copied
later holds every turn that the copied store knows of, and is cut back if it has more. A backup
names no file of its original, so the two can run side by side: each working folder that the pool
made goes into its session's folder.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

from worker_pool._store import connection, homes, sessions
from worker_pool._store.damage import decode_text
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._system import copying, files, tree
from worker_pool._system.tree import Tree

STEPS_PER_CHECK = 100_000


def copy_store(live: Folder, draft: Folder) -> None:
    draft.path.parent.mkdir(parents=True, exist_ok=True)
    draft.path.mkdir(mode=0o700)
    with connection.reader(live) as db:
        db.set_progress_handler(files.is_cancelled.get(), STEPS_PER_CHECK)
        db.execute("VACUUM INTO ?", (str(draft.store),))


def copy_files(live: Folder, draft: Folder, upgrade: Callable[[Db, SessionRow], bool]) -> None:
    """`upgrade` fills the home of a session that has none yet, and returns whether it did."""
    with closing(_connect(draft)) as db, db:
        db.execute("BEGIN")
        for row in sessions.every(db):
            files.raise_if_cancelled()
            _copy_session(live, draft, row, has_home=not upgrade(db, row))
        db.execute("UPDATE sessions SET cwd = ? WHERE cwd = own_folder", (homes.WORK,))
        db.execute("UPDATE sessions SET own_folder = NULL, old_bookmark = NULL")
        db.execute("DELETE FROM transcripts")


def undo_later_changes(live: Folder, draft: Folder) -> None:
    """Mend what the pool has done to the files since the store was copied.

    A session that was deleted is removed, since its files may be missing. One that has had more
    turns, or a rewind, has its transcript cut at its bookmark when the backup is opened.
    """
    with closing(_connect(draft)) as db:
        db.execute("ATTACH ? AS live", (f"{live.store.as_uri()}?mode=ro",))
        condition = "erasing OR number NOT IN (SELECT number FROM live.sessions WHERE NOT erasing)"
        deleted = sessions.select(db, condition)
        db.execute(
            """UPDATE main.sessions SET cut_due = 1, bookmark = iif(hand_over, NULL, bookmark)
            WHERE bookmark NOTNULL AND pane ISNULL AND NOT shares_home AND number IN (
                SELECT now.session FROM live.turns AS now LEFT JOIN main.turns AS was USING (number)
                WHERE now.rewound > was.rewound OR now.dispatched_at NOTNULL AND
                    was.dispatched_at ISNULL OR now.prompt ISNULL AND was.number ISNULL)"""
        )
        db.execute("DETACH live")
        for row in deleted:
            tree.remove(draft.session_files(row.number))
            db.execute("DELETE FROM sessions WHERE number = ?", (row.number,))
        if deleted:
            db.execute("VACUUM")


def finish(draft: Folder, target: str) -> None:
    with closing(_connect(draft)) as db:
        # The pool may have sent these since, so the sink must be told that each may be a repeat.
        db.execute("UPDATE outbox SET offered = 1")
        db.execute("PRAGMA journal_mode = WAL")
    with Tree(draft.path) as whole:
        whole.sync()
    os.rename(draft.path, target)
    files.sync_folder(os.path.dirname(target))


def _connect(draft: Folder) -> Db:
    db = sqlite3.connect(draft.store.as_uri(), uri=True, isolation_level=None)
    db.row_factory, db.text_factory = sqlite3.Row, decode_text
    db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF;")
    return db


def _copy_session(live: Folder, draft: Folder, row: SessionRow, *, has_home: bool) -> None:
    session, copy = live.session_files(row.number), draft.session_files(row.number)
    if not (row.own_folder or session.exists()):
        return
    copy.mkdir(0o700, parents=True, exist_ok=True)
    names = homes.CARRIED if has_home else (homes.INBOX, homes.OUTGOING)
    work = session / homes.WORK
    if row.own_folder and row.cwd != homes.WORK:
        work = session / row.own_folder
    with Tree(copy) as target:
        # A folder is missing if it was never needed, or if its session has just been deleted.
        with suppress(FileNotFoundError), Tree(session) as source:
            for name in names:
                copying.copy(source, name, target, name, homes.left_out(session))
        with suppress(FileNotFoundError), Tree(work) as source:
            target.make_folder(homes.WORK)
            copying.copy(source, "", target, homes.WORK)
