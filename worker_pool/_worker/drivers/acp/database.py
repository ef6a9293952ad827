"""Opens an agent's own SQLite database, which the agent may be using at the same time."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

from bridge.files import plain_size

if TYPE_CHECKING:
    from sqlite3 import Connection

PATIENCE_S = 20
STEPS_PER_CHECK = 100_000


@contextmanager
def transaction(path: str, *, writes: bool = False) -> Iterator["Connection"]:
    """Yield a connection inside one transaction. Any error of SQLite becomes an `OSError`."""
    import sqlite3  # At the top, this would load SQLite into the workers of every agent.

    # SQLite opens these by name, and an agent may have put a link or a named pipe in their place.
    files = [path + ending for ending in ("", "-journal", "-shm", "-wal")]
    if any(plain_size(file) is None and os.path.lexists(file) for file in files):
        raise OSError(f"{path} is no plain database file")
    uri = f"file:{quote(os.fsencode(path))}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db, db:
            if db.execute("PRAGMA database_list").fetchone()[2] != path:
                raise OSError(f"{path} has just been replaced by a link")
            deadline = time.monotonic() + PATIENCE_S
            db.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_PER_CHECK)
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield db
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None
