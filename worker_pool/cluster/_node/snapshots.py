"""Puts a session's archive in the object store whenever the session has changed and is dormant."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import IO

import nats.errors
from nats.aio.msg import Msg

from worker_pool import InvalidRequest, Pool, PoolError, State
from worker_pool._system.tree import Tree
from worker_pool._tasks import paced
from worker_pool.cluster._connection import ROOM, Connection, StoreFull, Unavailable, jetstream
from worker_pool.cluster._directory import key_of
from worker_pool.cluster._node.bucket import Bucket
from worker_pool.cluster._node.folder import NodeFolder
from worker_pool.cluster._node.homes import Elsewhere, Homes
from worker_pool.cluster._node.membership import TRUSTED_S, Membership
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._tasks import TaskOwner

log = logging.getLogger("worker_pool")

MAX_WORK_FOLDER_BYTES = 64 * 1024 * 1024
ENTRY_BYTES = 512
"""Each file or folder takes this much of an archive."""
AT_ONCE = 2
RETRY_S = 1
RETRY_REFUSED_S = 10
FLUSH_TIMEOUT_S = 5
CHANGE_POLL_S = 0.01
CANDIDATES = 20
"""To make room, the node gives up the largest of this many snapshots."""


class Snapshots:
    def __init__(
        self,
        pool: Pool,
        homes: Homes,
        membership: Membership,
        connection: Connection,
        folder: NodeFolder,
        tasks: TaskOwner,
    ) -> None:
        self._pool, self._homes, self._membership = pool, homes, membership
        self._connection, self._bucket = connection, Bucket(connection)
        self._folder, self._tasks = folder, tasks
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._refused: dict[Resident, None] = {}
        """The sessions for whose snapshots JetStream had no room, the longest waiting first."""
        self._making_room: asyncio.Task[None] | None = None

    async def start(self) -> None:
        async def on_request(message: Msg) -> None:
            # Requests that come together share one snapshot's room.
            if self._making_room is None or self._making_room.done():
                self._making_room = self._tasks.spawn(self._make_room())
            self._tasks.spawn(_answer_after(self._making_room, message))

        async with jetstream():
            await self._connection.client.subscribe(
                self._connection.subject(ROOM), ROOM, on_request
            )
        self._tasks.spawn(self._remove_abandoned())
        self._tasks.spawn(self._retry_refused())

    def request(self, resident: Resident) -> None:
        if resident.record and not (resident.snapshotting and not resident.snapshotting.done()):
            resident.snapshotting = self._tasks.spawn(self._catch_up(resident))

    async def flush(self, residents: list[Resident]) -> None:
        """Give the snapshots of these sessions a few seconds to be stored."""
        async for resident in paced(residents):
            self.request(resident)
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_TIMEOUT_S):
                for resident in residents:
                    await self._wait_for_snapshot(resident)

    async def remove(self, resident: Resident) -> None:
        async with resident.archiving:
            async with resident.deciding:
                await self._homes.confirm(resident)
            # This comes before the directory's write, which may need the room.
            await self._bucket.delete(key_of(resident.id))
            self._refused.pop(resident, None)
            async with resident.deciding:
                await self._homes.update(resident, snapshot=None, stale=True)

    async def is_lost(self, resident: Resident) -> bool:
        """Return whether the directory names a snapshot that the bucket lacks."""
        if resident.snapshot and not await self._bucket.info(key_of(resident.id)):
            resident.lacks_snapshot = True
        return resident.lacks_snapshot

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
        await self._membership.check(TRUSTED_S)  # An evicted node must store nothing.
        with archive.open("rb") as file:
            digest = await self._bucket.put(key_of(resident.id), file)
        resident.lacks_snapshot = False
        return digest

    async def download(self, session_id: str, file: IO[bytes]) -> str:
        return await self._bucket.get(key_of(session_id), file)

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
                except StoreFull as cause:
                    self._refused[resident] = None
                    await self._mark_outdated(resident, cause)
                    if resident.version == version:
                        return
                    continue
                except Unavailable as cause:
                    if not has_warned:
                        log.warning("the snapshot of session %r is delayed: %s", resident.id, cause)
                    has_warned = True
                    await asyncio.sleep(RETRY_S)
                    continue
                except InvalidRequest:
                    pass  # The session is an adopted terminal, or has just been deleted.
                except PoolError as error:
                    await self._mark_outdated(resident, error)
                resident.saved_version = version

    async def _save(self, resident: Resident, version: int) -> None:
        session = self._pool.session(resident.id)
        info = await session.info()
        if info and (info.state is not State.DORMANT or info.queued):
            return
        is_whole = not (info and await self._has_large_folder(info.cwd))
        async with resident.archiving:
            # A scheduled prompt may run at any time, so a snapshot that has one counts as stale.
            stale = bool(await session.turns(open_only=True))
            async with resident.deciding:
                await self._homes.confirm(resident)
            async with self._folder.scratch_file() as archive:
                if not (
                    resident.is_unchanged_since(version)
                    and await self._export(resident, archive, is_whole)
                ):
                    return
                digest = await self.upload(resident, archive)
            async with resident.deciding:
                stale = stale or (resident.stale and not resident.is_unchanged_since(version))
                await self._homes.update(
                    resident,
                    agent=info.agent if info else None,
                    snapshot=digest,
                    coverage="whole" if is_whole else "conversation",
                    stale=stale,
                )

    async def _export(self, resident: Resident, archive: Path, work_folder: bool) -> bool:
        """A new change cancels the export, so as not to wait for it. `_catch_up` begins another."""
        task = resident.exporting = asyncio.create_task(
            self._pool.session(resident.id).export(archive, work_folder=work_folder)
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
        roots = filter(None, (self._pool.work_dir, self._pool.state_dir))
        is_own = any(map(Path(cwd).is_relative_to, roots))
        return is_own and await asyncio.to_thread(_is_large, cwd)

    async def _mark_outdated(self, resident: Resident, cause: Exception) -> None:
        if resident.snapshot != "outdated":
            log.warning("session %r has no current snapshot: %s", resident.id, cause)
            with suppress(Unavailable, PoolError):
                async with resident.deciding:
                    await self._homes.update(resident, coverage="outdated", stale=True)

    async def _retry_refused(self) -> None:
        """Try one at a time, and stop at a refusal, so that the tries don't keep JetStream full."""
        while True:
            await asyncio.sleep(RETRY_REFUSED_S)
            for resident in [*self._refused]:
                self._refused.pop(resident, None)
                self.request(resident)
                if resident.snapshotting:
                    await asyncio.wait([resident.snapshotting])
                if resident in self._refused:
                    break

    async def _make_room(self) -> None:
        """Give up a snapshot of this node, which still has the session itself."""
        sizes: dict[Resident, int] = {}
        with suppress(Unavailable):
            for resident in filter(_can_lose_snapshot, self._homes.held()):
                if info := await self._bucket.info(key_of(resident.id)):
                    sizes[resident] = info.size or 0
                if len(sizes) == CANDIDATES:
                    break
            if chosen := max(
                filter(_can_lose_snapshot, sizes), key=sizes.__getitem__, default=None
            ):
                log.warning("JetStream is full, so session %r loses its snapshot", chosen.id)
                # The directory goes on naming it: whoever asked for room may hold `deciding`.
                async with chosen.archiving:
                    await self._bucket.delete(key_of(chosen.id))
                    chosen.lacks_snapshot = True
                chosen.version += 1
                self._refused[chosen] = None

    async def _remove_abandoned(self) -> None:
        while True:
            with suppress(Unavailable):
                return await self._bucket.remove_abandoned()
            await asyncio.sleep(RETRY_REFUSED_S)


def _can_lose_snapshot(resident: Resident) -> bool:
    is_busy = resident.in_transit or resident.archiving.locked()
    return resident.record is not None and not (is_busy or resident.disputed)


async def _answer_after(task: "asyncio.Task[None]", message: Msg) -> None:
    await asyncio.wait([task])
    with suppress(nats.errors.Error, OSError):
        await message.respond(b"")


def _is_large(cwd: str) -> bool:
    """A folder that can't be read counts as large, since it can't be exported either."""
    total = 0
    try:
        with Tree(cwd) as tree:
            for _, status in tree.walk():
                total += ENTRY_BYTES + (status.st_size if S_ISREG(status.st_mode) else 0)
                if total > MAX_WORK_FOLDER_BYTES:
                    return True
    except OSError:
        return True
    return False
