"""Opens an agent's own SQLite database, which the agent may be using at the same time."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from sqlite3 import Connection


@contextmanager
def transaction(path: str, *, writes: bool = False) -> Iterator["Connection"]:
    """Yield a connection inside one transaction. Any error of SQLite becomes an `OSError`."""
    import sqlite3  # At the top, this would load SQLite into the workers of every agent.

    uri = f"file:{quote(os.fsencode(path))}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db, db:
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield db
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None
