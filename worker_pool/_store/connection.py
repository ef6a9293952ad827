"""Opens the store's file. A damaged or newer one is refused, and an older one is migrated."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from worker_pool._errors import StoreError
from worker_pool._store import way_back
from worker_pool._store.checkpoints import LOG_BYTES
from worker_pool._store.damage import decode_text
from worker_pool._store.folder import Folder
from worker_pool._store.schema import APPLICATION_ID, MIGRATIONS

OLDEST_SQLITE = (3, 35)
"""The queries use `RETURNING`."""


def connect(folder: Folder) -> sqlite3.Connection:
    """Open the store for writing. The caller must run its checkpoints, with a `Checkpointer`."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or newer: upgrade SQLite, or use another Python"
        )
    version = _inspect(folder) if folder.store.exists() else 0
    if not version and next(folder.sessions.glob("*"), None):
        raise StoreError(
            f"{folder.store} is missing or empty, but {folder.sessions} has sessions' files: "
            "restore the store, or move the whole state folder away"
        )
    db = sqlite3.connect(folder.store, isolation_level=None, timeout=1)
    try:
        db.row_factory, db.text_factory = sqlite3.Row, decode_text
        if not version:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        elif version < len(MIGRATIONS):
            way_back.copy_store(db, folder)
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
            "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0; PRAGMA fullfsync = ON;"
            f"PRAGMA journal_size_limit = {LOG_BYTES};"
        )
        if steps := "".join(MIGRATIONS[version:]):
            db.executescript(
                f"BEGIN; {steps} PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;"
            )
        db.execute("PRAGMA temp_store = MEMORY")
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def reader(folder: Folder) -> Iterator[sqlite3.Connection]:
    """Open the store of this process's pool for long reads on another thread.

    A fault of the machine raises `OSError`, as it does in the work on files that goes with these.
    """
    uri = f"{folder.store.as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
            db.row_factory, db.text_factory = sqlite3.Row, decode_text
            yield db
    except sqlite3.OperationalError as error:
        raise OSError(f"the store can't be read: {error}") from None


def _inspect(folder: Folder) -> int:
    """Check the store and return its format version, without writing a byte to it."""
    path = folder.store
    has_log = path.with_name(f"{path.name}-wal").exists()
    uri = f"{path.as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as db:
            ((version,),) = db.execute("PRAGMA user_version")
            ((application,),) = db.execute("PRAGMA application_id")
            ((tables,),) = db.execute("SELECT count(*) FROM sqlite_schema")
            # The check reads the whole file, so skip it if nothing changed since a clean close.
            trusted = not has_log and folder.is_unchanged_since_close()
            ((finding,),) = [("ok",)] if trusted else db.execute("PRAGMA quick_check(1)")
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        finding = str(error)
    if finding == "ok" and not tables and folder.was_ever_closed() and not path.stat().st_size:
        finding = "it is empty"
    if finding == "ok" and tables and application != APPLICATION_ID:
        finding = "it is another program's database"
    if finding == "ok" and version < 0:
        finding = f"its format version is {version}"
    if finding != "ok":
        raise StoreError(
            f"{path} is damaged ({finding}): restore it, or move the whole state folder away"
        )
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} is of a newer format ({version}) than this release reads "
            f"({len(MIGRATIONS)}): upgrade agent-worker-pool"
        )
    return int(version)
