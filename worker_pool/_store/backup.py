"""Copies a state folder whose pool is running. This runs on a thread of its own.

The store is copied first, as it is at one moment. A transcript only grows, so one that is copied
later holds every turn that the copied store knows of.
"""

import glob
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from worker_pool._ipc.transcript_copy import BESIDE, originals
from worker_pool._store import sessions, transcript_files
from worker_pool._store.connection import connect_reader
from worker_pool._store.damage import decode_text
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._system import files
from worker_pool._system.files import sync

STEPS_PER_CHECK = 100_000


def copy_store(live: Folder, draft: Folder) -> None:
    draft.path.parent.mkdir(parents=True, exist_ok=True)
    draft.path.mkdir(mode=0o700)
    with closing(connect_reader(live)) as db:
        db.set_progress_handler(files.is_cancelled.get(), STEPS_PER_CHECK)
        db.execute("VACUUM INTO ?", (str(draft.store),))


def copy_files(live: Folder, draft: Folder) -> None:
    with closing(_connect(draft)) as db:
        for row in sessions.every(db):
            _copy_session(live, draft, row)


def drop_deleted(live: Folder, draft: Folder) -> None:
    """Remove the sessions that were deleted meanwhile, since their files may be missing."""
    with closing(_connect(draft)) as db:
        db.execute("ATTACH ? AS live", (f"{live.store.as_uri()}?mode=ro",))
        condition = "erasing OR number NOT IN (SELECT number FROM live.sessions WHERE NOT erasing)"
        deleted = sessions.select(db, condition)
        db.execute("DETACH live")
        for row in deleted:
            files.remove(draft.session_files(row.number))
            if row.bookmark and transcript_files.is_inside(live, row.bookmark):
                old, new = (glob.escape(str(folder.path)) for folder in (live, draft))
                for path in glob.glob(new + row.bookmark.pattern.removeprefix(old)):
                    files.remove(originals(path)[BESIDE])
                    files.remove(path)
            db.execute("DELETE FROM sessions WHERE number = ?", (row.number,))
        if deleted:
            db.execute("VACUUM")


def finish(draft: Folder, target: str) -> None:
    with closing(_connect(draft)) as db:
        # The pool may have sent these since, so the sink must be told that each may be a repeat.
        db.execute("UPDATE outbox SET offered = 1")
        db.execute("PRAGMA journal_mode = WAL")
    with open(draft.store, "rb") as file:
        sync(file.fileno())
    files.sync_folders_under(draft.path)
    os.rename(draft.path, target)
    files.sync_folder(os.path.dirname(target))


def _connect(draft: Folder) -> Db:
    db = sqlite3.connect(draft.store.as_uri(), uri=True, isolation_level=None)
    db.row_factory, db.text_factory = sqlite3.Row, decode_text
    db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF;")
    return db


def _copy_session(live: Folder, draft: Folder, row: SessionRow) -> None:
    files.raise_if_cancelled()
    for part in live.session_files(row.number).glob("*"):
        if part != live.transcript_copies(row.number):
            files.copy(part, draft.session_files(row.number) / part.name)
    parts = transcript_files.current_parts(live, row)
    if not (parts and row.bookmark):
        return
    copy = draft.transcript_copy(row.number, row.bookmark.conversation)
    for name, path in parts.items():
        is_inside = Path(path).is_relative_to(live.transcripts)
        files.copy(
            path, draft.path / Path(path).relative_to(live.path) if is_inside else copy / name
        )
