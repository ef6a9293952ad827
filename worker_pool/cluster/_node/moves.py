"""Moves sessions between nodes, and restores those of an evicted node.

1. The source exports the session, stores the archive as its snapshot, and notes `leaving`.
2. The target notes `arriving`, and imports the snapshot.
3. The target writes itself into the directory, by a compare-and-set.
4. Each side reads the directory, and keeps or erases its copy.

A copy that is `leaving` or `arriving` starts no CLI and sends nothing. A side that is killed does
step 4 when it starts again, so the compare-and-set alone decides the home.
"""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from worker_pool import InvalidRequest, NodeDown, Pool, Session, State
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._directory import Home
from worker_pool.cluster._node.bucket import SnapshotMissing
from worker_pool.cluster._node.folder import NodeFolder
from worker_pool.cluster._node.homes import Elsewhere, Homes
from worker_pool.cluster._node.membership import Membership
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._node.snapshots import Snapshots
from worker_pool.cluster._router import Backoff, Router
from worker_pool.cluster._tasks import for_each

log = logging.getLogger("worker_pool")

HOLD_PROMPTS_S = 10
"""A move keeps new prompts waiting for this long. Then it lets them in, and tries again."""
MAX_YIELDS = 3
"""After starting over this often, a slow move holds them to its end, or it might never end."""
REST_POLL_S = 0.1
MOVES_AT_ONCE = 4
WAITING_AT_ONCE = 64


class Moves:
    def __init__(
        self,
        pool: Pool,
        homes: Homes,
        snapshots: Snapshots,
        membership: Membership,
        router: Router,
        folder: NodeFolder,
    ) -> None:
        self._pool, self._homes, self._snapshots = pool, homes, snapshots
        self._membership, self._router, self._folder = membership, router, folder
        self._slots = asyncio.Semaphore(MOVES_AT_ONCE)
        self._draining = asyncio.Lock()

    # The source.

    async def drain(self) -> None:
        """Move every session away. If one can't move, the node goes back to taking sessions."""
        async with self._draining:
            table = await self._membership.check()
            others = [name for name, one in table.items() if one.state == "active"]
            if self._homes.held() and not set(others) - {self._membership.name}:
                raise InvalidRequest("there is no other node to take the sessions: start one")
            await self._membership.set(state="draining")
            self._router.peers.forget_statuses()
            try:
                while held := self._homes.held():
                    await for_each(
                        sorted(held, key=lambda one: one.live), self._leave, WAITING_AT_ONCE
                    )
            except Exception:
                await self._router.keep_trying(lambda: self._membership.set(state="active"))
                raise
            await self._membership.set(state="drained")

    async def _leave(self, resident: Resident) -> None:
        backoff: Backoff | None = None
        yields = 0
        with self._homes.use(resident.id):
            while resident.record:
                try:
                    async with resident.deciding:
                        await self._homes.confirm(resident)
                    async with resident.holding_prompts(
                        HOLD_PROMPTS_S if yields < MAX_YIELDS else None
                    ):
                        await self._try_to_leave(resident)
                    backoff = None
                except TimeoutError:
                    yields += 1
                except Unavailable as cause:
                    if resident.record:
                        # The time counts from the first failure, however long the upload took.
                        backoff = backoff or Backoff(self._router.timeout_s)
                        await backoff.pause(cause)

    async def _try_to_leave(self, resident: Resident) -> None:
        if await self._comes_to_rest(resident) and not await self._snapshots.release_if_gone(
            resident
        ):
            async with self._slots, resident.archiving:
                await self._hand_over(resident)

    async def _comes_to_rest(self, resident: Resident) -> bool:
        # A suspend that is deferred gives background tasks `background_grace_s`, and no longer.
        await self._pool.session(resident.id).suspend(reason="move")
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_PROMPTS_S):
                while resident.changes_running or not await self._is_at_rest(resident):
                    await asyncio.sleep(REST_POLL_S)
                return True
        return False

    async def _is_at_rest(self, resident: Resident) -> bool:
        info = await self._pool.session(resident.id).info()
        return not info or (
            info.state in (State.DORMANT, State.IDLE, State.LIMITED) and not info.queued
        )

    async def _hand_over(self, resident: Resident) -> None:
        """Try to move a session that is at rest. Give up if it changes after its export."""
        session, homes = self._pool.session(resident.id), self._homes
        info = await session.info()
        agent = info.agent if info else None
        target = await self._router.peers.place(agent, leaving=self._membership.name)
        if info and info.state is not State.DORMANT:
            await session.suspend(reason="move")
        version, waiting = resident.version, await _open_turn_ids(session)
        async with self._folder.scratch_file() as archive:
            await session.export(archive)
            digest = await self._snapshots.upload(resident, archive)
        async with resident.deciding:
            home, revision = await homes.update(
                resident, agent=agent, snapshot=digest, coverage="whole", stale=True
            )
            if not resident.is_unchanged_since(version):
                return
            try:
                await homes.set_phase(resident, "leaving", home.epoch)
                # A scheduled prompt may have begun before the gates were shut.
                if await _open_turn_ids(session) != waiting or not await self._is_at_rest(resident):
                    return
                offer = {
                    "home": to_builtins(replace(home, stale=bool(waiting))),
                    "revision": revision,
                }
                await self._router.call_node(target, "arrive", **offer)
                problem = "that node did not take it"
            except NodeDown as error:
                problem = str(error)
            finally:
                await homes.finish_move(resident)
        if resident.record:
            self._router.peers.forget_statuses()
            raise Unavailable(f"session {resident.id!r} did not move to node {target!r}: {problem}")

    # The target.

    async def arrive(self, home: Home, revision: int) -> None:
        """Take a session from its source, unless that has given the move up."""
        with self._homes.use(home.id) as resident:
            async with resident.deciding:
                await self._homes.finish_move(resident)
                if (
                    resident.record is None
                    and (await self._router.directory.home(home.id))[1] <= revision
                ):
                    await self.take_over(resident, home, revision, is_lost=False)

    async def take_over(
        self, resident: Resident, home: Home, revision: int, *, is_lost: bool
    ) -> None:
        """Import the session's snapshot, and become its home. The caller holds `deciding`."""
        if self._membership.record.state != "active":
            if is_lost:
                raise Elsewhere
            return
        try:
            await self._homes.set_phase(resident, "arriving", home.epoch + 1)
            async with self._folder.scratch_file() as archive:
                is_exact = await self._fetch(home, archive, is_lost=is_lost)
                stale = is_lost and (home.stale or not is_exact)
                if not (is_lost or is_exact):
                    return
                await self._pool.import_session(archive, id=home.id, stale=stale)
            mine = replace(
                home, node=self._membership.name, epoch=home.epoch + 1, stale=home.stale or stale
            )
            await self._router.directory.replace_home(home.id, mine, revision)
        finally:
            await self._homes.finish_move(resident)
        if resident.record:
            log.info("session %r has moved here from node %r", home.id, home.node)
        if is_lost and home.coverage == "conversation" and resident.record:
            log.warning("session %r was restored without its work folder", home.id)
        if stale and resident.record:
            log.warning("session %r was restored without the turns after its snapshot", home.id)
            resident.version += 1
            self._snapshots.request(resident)

    async def _fetch(self, home: Home, archive: Path, *, is_lost: bool) -> bool:
        """Write the best archive that there is. Return True if it is the one that `home` names."""
        with suppress(SnapshotMissing), archive.open("wb") as file:
            if home.snapshot:
                return await self._snapshots.download(home.id, file) == home.snapshot
        if is_lost:
            await self._write_empty_archive(home, archive)
        return False

    async def _write_empty_archive(self, home: Home, archive: Path) -> None:
        """With no snapshot the session begins anew, by an import, so that it has `context_lost`."""
        settings = {
            name: value
            for name, value in home.settings.items()
            if name != "cwd" or os.path.isdir(value)
        }
        session = self._pool.session(home.id, **settings)
        await session.configure(settings.get("options"))
        await session.export(archive)
        await session.delete()


async def _open_turn_ids(session: Session) -> list[str]:
    return [turn.id for turn in await session.turns(open_only=True)]
