"""Keeps the copies of one session's outgoing files for as long as a send or a resend needs them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from worker_pool._delivery import files
from worker_pool._delivery.files import NewFile, SavedFile
from worker_pool._errors import PoolError
from worker_pool._store import messages
from worker_pool._store.store import Store
from worker_pool._store.values import from_json


class OutgoingFiles:
    """Saves and removes copies. A sweep keeps only those in the store, even after a crash."""

    def __init__(self, store: Store) -> None:
        self.has_saved = False
        """True if a copy has been saved since the last sweep."""
        self._store = store
        # A sweep must not see a copy that is saved and not yet in the store.
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def saving(
        self, session: int, new: Sequence[NewFile], max_bytes: int
    ) -> AsyncIterator[list[SavedFile]]:
        """Save the files for a block that queues them. If the block raises, remove them."""
        folder = self._store.folder.outgoing(session)
        async with self._lock:
            saved = await files.save(new, folder, max_bytes)
            self.has_saved = True
            try:
                yield saved
            except Exception:
                await files.remove(saved, folder)
                raise

    async def sweep(self, session: int) -> None:
        """Remove the copies that no message needs. If that fails, the next sweep does it."""
        async with self._lock:
            self.has_saved = False
            with suppress(PoolError):
                in_use = await self._store.run(messages.files_in_use, session)
                needed = [SavedFile(**from_json(file)) for file in in_use]
                await files.remove_all_but(needed, self._store.folder.outgoing(session))
