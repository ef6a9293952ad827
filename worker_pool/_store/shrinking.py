"""Gives the pages of deleted rows back to the disk, even when the disk has no room to work in.

SQLite's incremental vacuum moves the file's last pages into the free ones, and cuts the file short.
"""

import logging
import shutil
import sqlite3
from contextlib import closing

from worker_pool._store.folder import Folder
from worker_pool._store.reserve import Reserve

log = logging.getLogger("worker_pool")

Db = sqlite3.Connection

INCREMENTAL = 2
REWRITE_OVERHEAD = 1.1


def can_shrink(db: Db) -> bool:
    """False for the file of an earlier release, until `rewrite_if_due` has found room."""
    return _pragma(db, "auto_vacuum") == INCREMENTAL


def free_pages(db: Db) -> int:
    return _pragma(db, "freelist_count")


def shrink(db: Db, most_pages: int | None = None) -> None:
    pages = free_pages(db) if can_shrink(db) else 0
    # Python takes a single step of a statement that has no columns, and each step frees one page.
    for _ in range(min(pages, most_pages or pages)):
        db.execute("PRAGMA incremental_vacuum(1)")


def rewrite_if_due(db: Db, folder: Folder, reserve: Reserve) -> bool:
    """Rewrite the file of an earlier release, if there is room. Return whether that was tried.

    Such a file can't shrink, and in format 1 it has old text in unused parts, which a delete
    would miss. The rewrite goes through the log, so it needs room for the pages in use.
    """
    if can_shrink(db):
        return False
    used_bytes = (_pragma(db, "page_count") - free_pages(db)) * _pragma(db, "page_size")
    if shutil.disk_usage(folder.path).free + reserve.held_bytes < REWRITE_OVERHEAD * used_bytes:
        return False
    reserve.shrink_to(0)
    try:
        # The pool's own connection keeps temporary tables in memory, and this one is the store.
        with closing(sqlite3.connect(folder.store, isolation_level=None, timeout=1)) as own:
            own.executescript(
                "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0;"
                f"PRAGMA auto_vacuum = {INCREMENTAL}; VACUUM;"
            )
    except sqlite3.OperationalError as error:
        log.warning("%s can't shrink until it has been rewritten (%s)", folder.store, error)
    return True


def _pragma(db: Db, name: str) -> int:
    ((value,),) = db.execute(f"PRAGMA {name}")
    return int(value)
