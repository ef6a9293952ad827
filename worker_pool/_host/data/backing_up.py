"""Backs up the state folder while the pool goes on."""

import os
from contextlib import suppress
from pathlib import Path

from worker_pool._errors import InvalidRequest
from worker_pool._host.context import PoolContext
from worker_pool._host.data import targets
from worker_pool._store import backup
from worker_pool._store.folder import Folder
from worker_pool._system import files


async def back_up(context: PoolContext, folder: str) -> None:
    """Write the backup beside the folder, and give it the folder's name once it is whole."""
    live, run = context.folder, context.archive_threads.run
    with targets.writing(folder, live.path) as target:
        if os.path.exists(target) and not (os.path.isdir(target) and not os.listdir(target)):
            raise InvalidRequest(f"{folder} exists, and is no empty folder: use a new one")
        if os.path.ismount(target):
            raise InvalidRequest(f"{folder} is a mount point: use a new folder inside it")
        draft = Folder(Path(files.partial_path(target)))
        try:
            await run(files.remove, draft.path)
            async with context.store.snapshot_lock:
                await context.file_threads.run(backup.copy_store, live, draft)
            await run(backup.copy_files, live, draft)
            async with context.store.snapshot_lock:
                await context.file_threads.run(backup.drop_deleted, live, draft)
            await run(backup.finish, draft, target)
        except Exception:
            with suppress(OSError):
                await run(files.remove, draft.path)
            raise
