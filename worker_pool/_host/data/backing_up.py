"""Backs up the state folder while the pool goes on."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from worker_pool._errors import InvalidRequest
from worker_pool._host.context import PoolContext
from worker_pool._host.data import targets
from worker_pool._store import backup
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._system import files, tree
from worker_pool._upgrade import moving_in, old_places, queries


async def back_up(context: PoolContext, folder: str) -> None:
    """Write the backup beside the folder, and give it the folder's name once it is whole."""
    live, run = context.folder, context.archive_threads.run
    with targets.writing(folder, live.path, context.work_folders.work_dir) as target:
        if os.path.exists(target) and not (os.path.isdir(target) and not os.listdir(target)):
            raise InvalidRequest(f"{folder} exists, and is no empty folder: use a new one")
        if os.path.ismount(target):
            raise InvalidRequest(f"{folder} is a mount point: use a new folder inside it")
        draft = Folder(Path(files.partial_path(target)))
        try:
            await run(tree.remove, draft.path)
            async with context.store.snapshot_lock:
                await context.file_threads.run(backup.copy_store, live, draft)
            await run(backup.copy_files, live, draft, partial(_upgrade, live, draft))
            async with context.store.snapshot_lock:
                await context.file_threads.run(backup.undo_later_changes, live, draft)
            await run(backup.finish, draft, target)
        except BaseException:  # A pool that closes cancels this, and no hidden copy may stay.
            with suppress(OSError):
                await run(tree.remove, draft.path)
            raise


def _upgrade(live: Folder, draft: Folder, db: Db, row: SessionRow) -> bool:
    if has_no_home := old_places.has_no_home(row):
        patterns, session = queries.patterns(db, row.number), draft.session_files(row.number)
        queries.set_bookmark(db, row.number, moving_in.move_in(live, row, patterns, session))
    return has_no_home
