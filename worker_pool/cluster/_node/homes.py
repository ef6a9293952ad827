"""Decides whether this node is a session's home, and keeps the directory in step with the disk."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from worker_pool import Pool, SessionInfo
from worker_pool._tasks import paced
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._directory import Directory, Home
from worker_pool.cluster._node.folder import NodeFolder, Phase, SessionRecord
from worker_pool.cluster._node.membership import Membership
from worker_pool.cluster._node.resident import Resident

log = logging.getLogger("worker_pool")


class Elsewhere(Unavailable):
    def __init__(self) -> None:
        super().__init__("the session's home is another node")


class Homes:
    """A method that takes a `Resident` needs its caller to hold the resident's `deciding` lock."""

    def __init__(
        self,
        pool: Pool,
        folder: NodeFolder,
        directory: Directory,
        membership: Membership,
        on_change: Callable[[Resident], None],
    ) -> None:
        self._pool, self._folder, self._directory = pool, folder, directory
        self._membership, self._name, self._on_change = membership, membership.name, on_change
        self._residents: dict[str, Resident] = {}
        self.moving: set[Resident] = set()

    async def load(self) -> None:
        async for record in paced(await asyncio.to_thread(self._folder.sessions)):
            resident = self._residents[record.id] = Resident(record.id, self._on_change, record)
            if resident.in_transit:
                self.moving.add(resident)

    def find(self, id: str) -> Resident | None:
        return self._residents.get(id)

    def held(self) -> list[Resident]:
        return [one for one in self._residents.values() if one.record]

    @contextmanager
    def use(self, id: str) -> Iterator[Resident]:
        resident = self._residents.get(id) or Resident(id, self._on_change)
        self._residents[id] = resident
        resident.users += 1
        try:
            yield resident
        finally:
            resident.users -= 1
            if not (resident.users or resident.record):
                del self._residents[id]

    async def exists(self, id: str) -> bool:
        """Return True if the pool has anything of this session, whether it is open or closed."""
        session = self._pool.session(id)
        return bool(
            await session.turns(limit=1) or await session.history(limit=1) or await session.info()
        )

    def describe(self, info: SessionInfo) -> SessionInfo:
        resident = self.find(info.id)
        snapshot = resident.snapshot if resident and not resident.lacks_snapshot else None
        return dataclasses.replace(info, snapshot=snapshot)

    async def set_phase(self, resident: Resident, phase: Phase, epoch: int) -> None:
        """A move shuts the session's gates before the write, and they open only after it."""
        record = SessionRecord(resident.id, epoch, phase)
        if phase != "home":
            resident.record, resident.confirmed = record, False
            resident.moves += 1
            self.moving.add(resident)
        await self._folder.save_session(record)
        resident.record = record
        if phase == "home":
            self.moving.discard(resident)

    async def claim(
        self, resident: Resident, settings: dict[str, Any], parent: Resident | None
    ) -> None:
        """Become the home of a session that has none, or raise `Elsewhere`.

        A draining node still takes a fork, since the drain can't end while the `parent` is here.
        """
        await self.set_phase(resident, "home", 0)
        # This comes after the write, or a drain could end meanwhile and miss the session.
        if self._membership.record.state != "active" and not (parent and parent.record):
            await self._forget(resident)
            raise Unavailable("it takes no new sessions")
        await self.confirm(resident, settings)

    async def confirm(self, resident: Resident, settings: dict[str, Any] | None = None) -> None:
        """Show by a compare-and-set that this node is the home, or raise `Elsewhere`."""
        if resident.in_transit:
            await self.finish_move(resident)
        while not resident.confirmed:
            if (record := resident.record) is None:
                raise Elsewhere
            home, revision = await self._directory.home(resident.id)
            if not (home and home.node == self._name):
                home = await self._replacement(resident, record, home, settings or {})
            if await self._directory.replace_home(resident.id, home, revision):
                if home.epoch != record.epoch:
                    await self.set_phase(resident, "home", home.epoch)
                resident.confirmed, resident.disputed = True, False
                resident.note(home)

    async def _replacement(
        self, resident: Resident, record: SessionRecord, home: Home | None, settings: dict[str, Any]
    ) -> Home:
        """Return the record that makes this node the home, where the directory says otherwise."""
        exists = await self.exists(resident.id)
        if home and home.node and (home.epoch >= record.epoch or not exists):
            if exists and not resident.disputed:
                resident.disputed = True
                problem = "session %r lives on node %r too: this node keeps its copy, unused"
                log.error(problem, resident.id, home.node)
            elif not exists:
                await self._forget(resident)
            raise Elsewhere
        if home is None and not exists:
            await self._membership.require_whole_directory()
        epoch = max(record.epoch, home.epoch + 1 if home else 1)
        return Home(id=resident.id, node=self._name, epoch=epoch, settings=settings)

    async def finish_move(self, resident: Resident) -> None:
        """Learn how a move ended, and then keep or erase this node's copy.

        The record is written back unchanged. That proves the read to be current, and makes any
        compare-and-set of the move that is still on its way fail.
        """
        while (record := resident.record) and record.phase != "home":
            home, revision = await self._directory.home(resident.id)
            if home is None:
                # The directory was lost. If neither side has used its copy, either copy will do.
                await self._membership.require_whole_directory()
                if not await self.exists(resident.id):
                    return await self._forget(resident)
                home = Home(id=resident.id, node=self._name, epoch=record.epoch)
            if not await self._directory.replace_home(resident.id, home, revision):
                continue
            if (home.node, home.epoch) == (self._name, record.epoch):
                await self.set_phase(resident, "home", record.epoch)
                resident.confirmed = True
                resident.note(home)
            else:
                await self._pool.session(resident.id).delete()
                await self._forget(resident)
        return None

    async def update(
        self, resident: Resident, *, agent: str | None = None, **fields: Any
    ) -> tuple[Home, int]:
        """Change fields of the record of a session that lives here. Return it and its revision.

        The `agent` decides which nodes may restore the session.
        """
        while True:
            await self.confirm(resident)
            home, revision = await self._directory.home(resident.id)
            if not (home and home.node == self._name):
                resident.confirmed = False
                continue
            if agent:
                home = replace(home, settings=home.settings | {"agent": agent})
            home, resident.stale = replace(home, **fields), False
            if written := await self._directory.replace_home(resident.id, home, revision):
                resident.note(home)
                return home, written

    async def release(self, resident: Resident) -> None:
        """Give up the home of a session that no longer exists."""
        home, revision = await self.update(resident)
        resident.confirmed = False
        if not await self._directory.replace_home(
            resident.id, Home(epoch=home.epoch + 1), revision
        ):
            raise Unavailable("the session's record changed meanwhile")
        await self._forget(resident)

    async def audit(self, resident: Resident) -> bool:
        """Mend the session's record if JetStream lost it. Return whether its snapshot is stale."""
        home, _ = await self._directory.home(resident.id)
        if not (home and home.node == self._name and (home.stale or not resident.stale)):
            resident.confirmed = False
            await self.update(resident, stale=True)
            return True
        resident.snapshot = home.coverage if home.snapshot else None
        if "agent" not in home.settings and (info := await self._pool.session(resident.id).info()):
            await self.update(resident, agent=info.agent)
        return home.stale

    async def _forget(self, resident: Resident) -> None:
        await self._folder.remove_session(resident.id)
        resident.record, resident.confirmed, resident.stale = None, False, False
        resident.snapshot, resident.lacks_snapshot = None, False
        self.moving.discard(resident)
