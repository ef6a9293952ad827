"""Erases a session that is marked as being erased: first its files, and then its rows."""

import logging

from worker_pool._errors import StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.data.work_folders import MADE_BY_THE_POOL
from worker_pool._ipc.beside_lock import workers_files
from worker_pool._store import sessions, tables
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._system import tree

log = logging.getLogger("worker_pool")


async def erase(context: PoolContext, row: SessionRow) -> None:
    """Erase the files, and then the rows that say where they are. `Store.scrub` must follow."""
    try:
        await context.upgrader.erase(row)
        await context.file_threads.run(_remove_files, context.folder, row)
    except OSError as error:
        way_out = "mend that, and delete it again"
        raise StoreError(f"session {row.id!r} can't be erased ({error}): {way_out}") from None
    await context.store.delete_rows(row.number, tables.delete_some_rows)


async def finish_interrupted(context: PoolContext) -> None:
    """Erase the sessions that an earlier host was deleting or importing when it ended."""
    rows = await context.store.run(sessions.being_erased)
    for row in rows:
        try:
            await erase(context, row)
            if row is rows[-1]:
                await context.store.scrub()
        except StoreError as error:
            log.warning("%s", error)


def _remove_files(folder: Folder, row: SessionRow) -> None:
    lock = folder.session_lock(row.number)
    if MADE_BY_THE_POOL.fullmatch(own := row.own_folder or ""):
        tree.remove(own)
    elif own:
        log.warning("session %r: its row is damaged, so the folder %r is left alone", row.id, own)
    for path in map(str, (folder.session_files(row.number), *workers_files(lock), lock)):
        tree.remove(path)
