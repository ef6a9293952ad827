"""Keeps the state folder's link or copy of each transcript up to date."""

import asyncio
import logging
from weakref import WeakValueDictionary

from worker_pool._host.data.file_threads import FileThreads
from worker_pool._store import sessions, transcript_files
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Store
from worker_pool._tasks import Tasks

log = logging.getLogger("worker_pool")

PATIENCE_S = 2
"""A retirement or an open waits this long for a copy, which then goes on in the background."""
PAGE_SIZE = 200


class TranscriptCopier:
    def __init__(self, store: Store, tasks: Tasks, threads: FileThreads) -> None:
        self._store, self._tasks, self._threads = store, tasks, threads
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._waiting: dict[int, SessionRow] = {}

    def lock(self, session: int) -> asyncio.Lock:
        """Return the lock that keeps this session's copy from being written."""
        return self._locks.setdefault(session, asyncio.Lock())

    def after_turn(self, row: SessionRow) -> None:
        """Copy the transcript in the background. Turns that end meanwhile share one more copy."""
        if transcript_files.needs_copy(self._store.folder, row):
            if row.number not in self._waiting:
                self._tasks.spawn(self._copy_waiting(row.number))
            self._waiting[row.number] = row

    async def after_exit(self, row: SessionRow) -> None:
        """Copy the transcript and the files that go with it, now that the CLI is gone."""
        if transcript_files.needs_copy(self._store.folder, row):
            await asyncio.wait([self._tasks.spawn(self._copy_whole(row))], timeout=PATIENCE_S)

    async def after_upgrade(self) -> None:
        """Copy the transcripts of format 1's sessions, which may stay dormant for ever."""
        await asyncio.wait([self._tasks.spawn(self._copy_old_sessions())], timeout=PATIENCE_S)

    async def _copy_old_sessions(self) -> None:
        failed: set[int] = set()  # The next pool tries these again.
        while len(failed) < PAGE_SIZE:
            page = await self._store.run(sessions.awaiting_copy, PAGE_SIZE + len(failed))
            rows = {row.number: row for row in page if row.number not in failed}
            if not rows:
                return
            for row in rows.values():
                needs_copy = transcript_files.needs_copy(self._store.folder, row)
                if needs_copy and not await self._copy_whole(row):
                    failed.add(row.number)
            await self._store.run_until_done(sessions.mark_copied, list(rows.keys() - failed))

    async def _copy_waiting(self, session: int) -> None:
        async with self.lock(session):
            await self._copy(self._waiting.pop(session), transcript_only=True)

    async def _copy_whole(self, row: SessionRow) -> bool:
        async with self.lock(row.number):
            return await self._copy(row, transcript_only=False)

    async def _copy(self, row: SessionRow, *, transcript_only: bool) -> bool:
        update, folder = transcript_files.update_copy, self._store.folder
        try:
            await self._threads.run(update, folder, row, transcript_only=transcript_only)
        except OSError as error:
            log.warning("session %r: its transcript's copy is out of date: %s", row.id, error)
            return False
        return True
