"""Keeps a copy of the store as the earlier release left it, so that an upgrade can be undone."""

import asyncio
import logging
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress

from worker_pool._errors import StoreError
from worker_pool._store.folder import Folder
from worker_pool._store.reserve import reserve_bytes
from worker_pool._system import files

log = logging.getLogger("worker_pool")

KEEP_S = 7 * 24 * 3600


def copy_store(db: sqlite3.Connection, folder: Folder) -> None:
    """Copy the store, unless the copy would fill the disk: the pool must open to free space."""
    path, draft = folder.old_store, files.partial_path(folder.old_store)
    files.discard(draft)
    needed_bytes = 2 * folder.store.stat().st_size + reserve_bytes(folder.path)
    if shutil.disk_usage(folder.path).free < needed_bytes:
        log.warning("%s is upgraded with no copy, as its disk has too little room", folder.store)
        return
    try:
        with closing(sqlite3.connect(draft)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            db.backup(copy)
        os.replace(draft, path)
    finally:
        files.discard(draft)
    files.sync_folder(folder.path)


async def remove_copy(folder: Folder) -> None:
    """Every delete begins with this, since the copy may hold the session's text."""
    try:
        if folder.old_store.exists():
            await asyncio.to_thread(files.discard, folder.old_store)
    except OSError as error:
        raise StoreError(f"{folder.old_store} can't be removed: {error.strerror}") from None


async def expire_copy(folder: Folder) -> None:
    with suppress(FileNotFoundError):
        await asyncio.sleep(min(KEEP_S, folder.old_store.stat().st_mtime + KEEP_S - time.time()))
        await remove_copy(folder)
