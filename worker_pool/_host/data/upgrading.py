"""Gives a session from before homes its own, when it is next needed. `_upgrade` does the work."""

import asyncio
import logging
import os
from contextlib import suppress
from weakref import WeakValueDictionary

from worker_pool._host.data.file_threads import FileThreads
from worker_pool._host.data.work_folders import WorkFolders
from worker_pool._store import sessions
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Store
from worker_pool._upgrade import erasing, moving_in, old_places, queries

log = logging.getLogger("worker_pool")

PAGE_SIZE = 200


class Upgrader:
    def __init__(self, store: Store, threads: FileThreads, work_folders: WorkFolders) -> None:
        self._store, self._threads, self._work_folders = store, threads, work_folders
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def move_in(self, row: SessionRow) -> SessionRow:
        """Copy the conversation into the session's home. No old worker may still have it."""
        if not old_places.has_no_home(row):
            return row
        store, folder = self._store, self._store.folder
        async with self._lock(row):
            (row,) = await store.run(sessions.select, "number = ?", row.number)
            if not old_places.has_no_home(row):  # An export has just done it.
                return row
            patterns = await store.run(queries.patterns, row.number)
            session = folder.session_files(row.number)
            bookmark = await self._threads.run(moving_in.move_in, folder, row, patterns, session)
            return await store.run_until_done(queries.set_bookmark, row.number, bookmark)

    async def before_start(self, row: SessionRow) -> SessionRow:
        """Move in, and leave the host's current folder if the session had that only by default."""
        row = await self.move_in(row)
        if row.old_cwd == row.cwd and _is_current_folder(row.cwd):
            own_folder = self._work_folders.path_for(row.id)
            row = await self._store.run_until_done(queries.leave_old_cwd, row, own_folder)
        return row

    async def before_recovery(self, row: SessionRow) -> SessionRow:
        """An old worker may still be running, so its transcript is read where it is."""
        if not (row.bookmark and old_places.has_no_home(row)):
            return row
        folder, run = self._store.folder, self._threads.run
        noted = await run(old_places.noted_patterns, folder.session_lock(row.number))
        if noted:
            await self._store.run_until_done(queries.add_patterns, row.number, noted)
        parts = await run(old_places.current_parts, folder, row)
        if parts.get(old_places.TRANSCRIPT) != await run(old_places.original, row):
            return await self.move_in(row)  # Only the copy is left, as in a restored backup.
        return row.with_bookmark(old_places.for_recovery(row.bookmark))

    async def erase(self, row: SessionRow) -> None:
        async with self._lock(row):
            patterns = await self._store.run(queries.patterns, row.number)
            if patterns or row.old_bookmark:
                await self._threads.run(erasing.erase_originals, self._store.folder, row, patterns)

    async def protect_transcripts(self) -> None:
        """Format 1 kept no copy of a transcript, and its session may stay dormant for long."""
        failed: set[int] = set()  # The next pool tries these again.
        while len(failed) < PAGE_SIZE:
            page = await self._store.run(queries.awaiting_copy, PAGE_SIZE + len(failed))
            if not (rows := {row.number: row for row in page if row.number not in failed}):
                return
            for row in filter(old_places.has_no_home, rows.values()):
                try:
                    async with self._lock(row):
                        await self._threads.run(old_places.protect, self._store.folder, row)
                except OSError as error:
                    log.warning("session %r: its transcript can't be copied: %s", row.id, error)
                    failed.add(row.number)
            await self._store.run_until_done(queries.mark_copied, list(rows.keys() - failed))

    def _lock(self, row: SessionRow) -> asyncio.Lock:
        return self._locks.setdefault(row.number, asyncio.Lock())


def _is_current_folder(path: str) -> bool:
    with suppress(OSError):
        return os.path.samefile(path, ".")
    return False
