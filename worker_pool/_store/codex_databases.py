"""Erases a thread from Codex's own databases, which hold a second copy of its messages."""

import glob
import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from worker_pool._system import files

log = logging.getLogger("worker_pool")

BUSY_TIMEOUT_S = 5
DATABASES = ("state", "thread_history", "goals", "queue", "logs")
"""Codex adds a format's number to each of these names."""
THREAD_COLUMNS = """
    SELECT tables.name, columns.name
    FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table'
      AND (columns.name = 'thread_id' OR (tables.name, columns.name) = ('threads', 'id'))
"""


def erase_thread(home: str, thread_id: str) -> None:
    """Erase a thread. A failure is only logged, so that it can't make a session undeletable."""
    for name in DATABASES:
        for path in filter(files.is_regular, glob.glob(f"{glob.escape(home)}/{name}_*.sqlite")):
            try:
                _delete_rows(path, thread_id)
            except sqlite3.Error as error:
                cure = f"run `codex delete {thread_id}`"
                log.warning("%s may still hold a deleted session (%s): %s", path, error, cure)


def _delete_rows(path: str, thread_id: str) -> None:
    address = f"{Path(path).absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=BUSY_TIMEOUT_S)) as db:
        db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        with db:
            for table, column in db.execute(THREAD_COLUMNS).fetchall():
                quoted = table.replace('"', '""')
                db.execute(f'DELETE FROM "{quoted}" WHERE {column} = ?', [thread_id])
        if db.total_changes:
            # The log still has the old pages. Waiting to empty it would hold up every live Codex.
            db.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
