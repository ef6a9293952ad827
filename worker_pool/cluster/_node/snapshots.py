"""Puts a session's archive in the object store whenever the session has changed and is dormant."""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path

from worker_pool import InvalidRequest, Pool, PoolError, State
from worker_pool.cluster._connection import Objects, Unavailable
from worker_pool.cluster._directory import key_of
from worker_pool.cluster._node.folder import NodeFolder
from worker_pool.cluster._node.homes import Elsewhere, Homes
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._tasks import TaskOwner

log = logging.getLogger("worker_pool")

MAX_SNAPSHOT_BYTES = 64 * 1024 * 1024
AT_ONCE = 2
RETRY_S = 1
FLUSH_TIMEOUT_S = 5
CHANGE_POLL_S = 0.01


class Snapshots:
    def __init__(
        self, pool: Pool, homes: Homes, objects: Objects, folder: NodeFolder, tasks: TaskOwner
    ) -> None:
        self._pool, self._homes, self._objects = pool, homes, objects
        self._folder, self._tasks = folder, tasks
        self._slots = asyncio.Semaphore(AT_ONCE)

    def request(self, resident: Resident) -> None:
        if resident.record and not (resident.snapshotting and not resident.snapshotting.done()):
            resident.snapshotting = self._tasks.spawn(self._catch_up(resident))

    async def flush(self, residents: list[Resident]) -> None:
        """Give the snapshots of these sessions a few seconds to be stored."""
        for resident in residents:
            self.request(resident)
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT_S):
                for resident in residents:
                    await self._wait_for_snapshot(resident)

    async def remove(self, resident: Resident) -> None:
        async with resident.archiving:
            async with resident.deciding:
                await self._homes.update(resident, snapshot=None, stale=True)
            await self._objects.delete(key_of(resident.id))

    async def release_if_gone(self, resident: Resident) -> bool:
        """Remove the snapshot and the home of a session that was deleted, or was never created."""
        version = resident.version
        if await self._homes.exists(resident.id):
            return False
        await self.remove(resident)
        async with resident.deciding:
            if resident.record and resident.is_unchanged_since(version):
                await self._homes.release(resident)
        return True

    async def upload(self, resident: Resident, archive: Path) -> str:
        """Store the archive as the session's snapshot, and return its digest."""
        with archive.open("rb") as file:
            return await self._objects.put(key_of(resident.id), file)

    async def _wait_for_snapshot(self, resident: Resident) -> None:
        """Wait for the snapshot, and for any change that delays it, such as a call of the sink."""
        while True:
            if resident.snapshotting and not resident.snapshotting.done():
                await asyncio.wait([resident.snapshotting])
            elif resident.changes_running and not (resident.live or resident.transferring):
                await asyncio.sleep(CHANGE_POLL_S)
            else:
                return

    async def _catch_up(self, resident: Resident) -> None:
        has_warned = False
        with self._homes.use(resident.id):
            while (version := resident.version) != resident.saved_version:
                # The change that is running, or the end of the move, makes a new request.
                if resident.changes_running or resident.in_transit or not resident.record:
                    return
                try:
                    async with self._slots:
                        if not await self.release_if_gone(resident):
                            await self._save(resident, version)
                except Elsewhere:
                    return
                except Unavailable as cause:
                    if not has_warned:
                        log.warning("the snapshot of session %r is delayed: %s", resident.id, cause)
                    has_warned = True
                    await asyncio.sleep(RETRY_S)
                    continue
                except InvalidRequest:
                    pass  # The session is an adopted terminal, or has just been deleted.
                except PoolError as error:
                    log.warning("session %r has no current snapshot: %s", resident.id, error)
                resident.saved_version = version

    async def _save(self, resident: Resident, version: int) -> None:
        session = self._pool.session(resident.id)
        info = await session.info()
        if info and (info.state is not State.DORMANT or info.queued):
            return
        if info and await self._has_large_folder(info.cwd):
            raise PoolError(f"its folder holds more than {MAX_SNAPSHOT_BYTES >> 20} MB")
        async with resident.archiving:
            # A scheduled prompt may run at any time, so a snapshot that has one counts as stale.
            stale = bool(await session.turns(open_only=True))
            async with resident.deciding:
                await self._homes.confirm(resident)
            with self._folder.scratch_file() as archive:
                if not (
                    resident.is_unchanged_since(version) and await self._export(resident, archive)
                ):
                    return
                if archive.stat().st_size > MAX_SNAPSHOT_BYTES:
                    raise PoolError(f"its archive is larger than {MAX_SNAPSHOT_BYTES >> 20} MB")
                digest = await self.upload(resident, archive)
            async with resident.deciding:
                stale = stale or (resident.stale and not resident.is_unchanged_since(version))
                await self._homes.update(resident, snapshot=digest, stale=stale)

    async def _export(self, resident: Resident, archive: Path) -> bool:
        """A new change cancels the export, which would otherwise suspend the session after it."""
        task = resident.exporting = asyncio.create_task(
            self._pool.session(resident.id).export(archive)
        )
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            resident.exporting = None
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    async def _has_large_folder(self, cwd: str) -> bool:
        """This spares the node from writing a huge archive each time, only to discard it."""
        is_own = Path(cwd).parent == self._pool.work_dir
        return is_own and await asyncio.to_thread(_exceeds_snapshot_size, cwd)


def _exceeds_snapshot_size(cwd: str) -> bool:
    total = 0
    for folder, _, names in os.walk(cwd):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
        if total > MAX_SNAPSHOT_BYTES:
            return True
    return False
