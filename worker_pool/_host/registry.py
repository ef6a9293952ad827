"""Keeps a `Runner` in memory for each session that has something going on, and for no other.

A session whose work only waits is on disk, and the `Backlog` brings it back.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakValueDictionary

from worker_pool._core.inputs import DrainAsked
from worker_pool._core.slots import Slots
from worker_pool._errors import InvalidRequest, PoolClosed
from worker_pool._host.backlog import Backlog
from worker_pool._host.context import PoolContext
from worker_pool._host.data import erasing
from worker_pool._host.memory_pressure import relieve_memory_pressure
from worker_pool._host.runtime import reopening
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.reopening import Unfinished
from worker_pool._host.runtime.runner import LEFT_OPEN, Runner
from worker_pool._store import damage, outbox, way_back
from worker_pool._store.sessions import SessionRow
from worker_pool._tasks import Changes, paced, poll_until
from worker_pool._upgrade import state_moves

log = logging.getLogger("worker_pool")

T = TypeVar("T")

UPGRADE_PATIENCE_S = 2
"""An open waits this long for the work of an upgrade, which then goes on in the background."""


@dataclass
class _Entry:
    runner: Runner
    loaded: bool = False
    calls: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Registry:
    def __init__(self, context: PoolContext) -> None:
        self.context = context
        self.backlog = Backlog(context, self.hold)
        self.is_draining = False
        self._is_open = self._closing = self._abandoned = False
        self._opening = Changes()
        self._slots: Slots[Runner] = Slots(context.limits.max_live)
        self._entries: dict[str, _Entry] = {}
        self._awaited: WeakValueDictionary[int, LiveTurn] = WeakValueDictionary()
        """By number, the open turns that callers have, of sessions that are not in memory."""

    @property
    def runners(self) -> list[Runner]:
        return [entry.runner for entry in self._entries.values() if entry.loaded]

    def find(self, id: str) -> Runner | None:
        entry = self._entries.get(id)
        return entry.runner if entry and entry.loaded else None

    async def open(self) -> None:
        await self.context.store.lock_folder()
        self.context.template.start()  # It loads while the store opens.
        await self.context.store.open()
        await self.context.store.run(state_moves.update_paths, str(self.context.folder.transcripts))
        await erasing.finish_interrupted(self.context)
        protecting = self.context.tasks.spawn(self.context.upgrader.protect_transcripts())
        await asyncio.wait([protecting], timeout=UPGRADE_PATIENCE_S)
        has_sink = self.context.sink_client.sink is not None
        if await self.context.store.run(outbox.record_sink, has_sink) and not has_sink:
            log.warning("a pool with a sink left messages here: they wait until a pool has one")
        # These can't wait in the backlog, since an earlier host's workers hold slots already.
        live = await self.context.store.run(reopening.live)
        await self.context.gateways.reopen({row.id for row, _ in live})
        for row, unfinished in live:
            self._fill(self._entry(row.id), row, unfinished)
            await asyncio.sleep(0)  # Attaching takes several callbacks, which must not pile up.
        await self.backlog.open()
        self.context.tasks.spawn(relieve_memory_pressure(self.context, self._slots))
        self.context.tasks.spawn(way_back.expire_copy(self.context.folder))
        self._is_open = True
        self._opening.notify()

    async def opened(self) -> None:
        """Wait for the pool to open, so that no call overtakes an earlier pool's workers."""
        await self._opening.until(lambda: self._is_open)

    async def drain(self) -> None:
        self.is_draining = True
        self.backlog.stop_taking_up_prompts()
        async for entry in paced([*self._entries.values()]):
            entry.runner.handle(DrainAsked())
        await poll_until(lambda: self._abandoned or not self.backlog.is_sending, None)
        while busy := [runner for runner in self.runners if not runner.is_drained]:
            for runner in busy:
                await runner.wait_drained()

    def stop_taking_work(self) -> None:
        """Refuse changes from now on. A sink may still read and send."""
        self._closing = True
        self._slots.stop_allocating()
        self.backlog.stop_taking_up_prompts()
        self._opening.fail(PoolClosed("the pool did not open"))

    async def abandon(self) -> None:
        """Stop every session for good. The next pool takes over from what is on disk."""
        self._abandoned = True
        self.backlog.fail(PoolClosed("the pool closed first"))
        async for runner in paced(self.runners):
            runner.abandon()
        async for turn in paced([*self._awaited.values()]):
            turn.abandon(PoolClosed(LEFT_OPEN))

    @asynccontextmanager
    async def hold(self, id: str, *, exclusive: bool = False) -> AsyncIterator[Runner]:
        """Keep the session in memory. `exclusive` holders wait for each other, in order."""
        entry = self._entry(id)
        entry.calls += 1
        try:
            if exclusive:
                async with entry.lock:
                    yield await self._load(entry)
            else:
                yield await self._load(entry)
        finally:
            entry.calls -= 1
            self._drop_if_unused(entry.runner)

    async def change(self, id: str, work: Callable[[Runner], Awaitable[T]]) -> T:
        """Run work that alters the session: one at a time, and to its end even if cancelled."""
        if (known := self.find(id)) and known.deleting and known.called_by_sink:
            raise InvalidRequest(f"session {id!r} is being deleted, which waits for the sink")

        async def run() -> T:
            async with self.hold(id, exclusive=True) as runner:
                if self._closing:
                    raise PoolClosed("the pool is closing")
                return await work(runner)

        return await self.context.tasks.finish(run())

    def _entry(self, id: str) -> _Entry:
        if id not in self._entries:
            slot_wanted_since = self._slots.slot_wanted_since
            runner = Runner(
                self.context, id, on_change=self._changed, slot_wanted_since=slot_wanted_since
            )
            if self.is_draining:
                runner.handle(DrainAsked())
            self._entries[id] = _Entry(runner)
        return self._entries[id]

    async def _load(self, entry: _Entry) -> Runner:
        await self.opened()
        if not entry.loaded:
            found = await self.context.store.run(reopening.find, entry.runner.id)
            if not entry.loaded:  # Another call may have loaded and changed the session meanwhile.
                self._fill(entry, *found)
        return entry.runner

    def _fill(self, entry: _Entry, row: SessionRow | None, unfinished: Unfinished | None) -> None:
        runner, entry.loaded = entry.runner, True
        runner.set_row(row)
        if not (row and unfinished):
            return
        if row.damaged:
            log.error("%s", damage.error(row.id))
            entry.calls += 1  # It stays in memory, as its own row may not show the damage.
            return
        if self._closing:
            runner.begin_shutdown(force=False, detach=False)
        runner.reopen(
            unfinished.turns,
            unfinished.requests,
            awaited=lambda turn: self._awaited.pop(turn, None),
            in_backlog=self.backlog.keep_place_if_due(row.number),
        )
        if self._abandoned:
            runner.abandon()

    def _changed(self, runner: Runner) -> None:
        now = time.monotonic()
        slot = runner.status.slot(now, self.context.limits.background_grace_s)
        self._slots.update(runner, slot, now)
        if runner.status.worker is None:
            self.context.gateways.close(runner.id)
        self._slots.allocate(Runner.handle)
        self._drop_if_unused(runner)

    def _drop_if_unused(self, runner: Runner) -> None:
        entry = self._entries.get(runner.id)
        if not (entry and entry.runner is runner and not entry.calls and runner.can_wait_on_disk):
            return
        del self._entries[runner.id]
        if turns := runner.open_turns:
            runner.stop()
            self.backlog.put(runner)
            self._awaited.update({turn.number: turn for turn in turns})
