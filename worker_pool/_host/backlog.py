"""The sessions whose work waits on disk, and the pace at which they are brought into memory.

Thousands of sessions may have prompts that are scheduled, or that an earlier pool left, or unsent
messages. In memory they would all stand before a new prompt, and make each of Python's full
garbage collections long. So they are taken up in order, and only a few at a time. Those few always
stand in the queue for a slot, so new prompts can't starve the others.

Prompts and messages have a line each, so that a message never waits for a slot.
"""

import asyncio
import heapq
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

from worker_pool._core.inputs import TakenUp
from worker_pool._errors import PoolError, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime import schedule
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import State
from worker_pool._store import backlog, sessions
from worker_pool._store.backlog import Place
from worker_pool._tasks import Changes

log = logging.getLogger("worker_pool")

STARTS_AT_ONCE = 4
"""This many may be waiting for a slot or starting. A session whose turn runs does not count."""
SENDS_AT_ONCE = 16
PATIENCE_S = 2
"""A session whose start or whose sends take longer stops counting, and so holds up no other."""


class Backlog:
    """A session is known by its stored number. Taking up one that has no work left does no harm."""

    def __init__(
        self, context: PoolContext, hold: Callable[[str], AbstractAsyncContextManager[Runner]]
    ) -> None:
        self._context, self._store, self._hold = context, context.store, hold
        self._places: dict[int, Place] = {}
        self._heap: list[Place] = []
        """It may hold a place more than once, and places that their sessions have left."""
        self._senders: dict[int, Runner | None] = {}
        """The sessions that count toward `SENDS_AT_ONCE`, each with its runner once it has one."""
        self._has_read_places = False
        self._reading_outbox: asyncio.Task[None] | None = None
        self._takes_up_prompts = True
        self._changes = Changes()

    async def open(self) -> None:
        last = await self._store.run(backlog.newest_outbox_row)
        self._context.tasks.spawn(self._run_prompts())
        self._reading_outbox = self._context.tasks.spawn(self._send_messages(last))

    def stop_taking_up_prompts(self) -> None:
        self._takes_up_prompts = False

    def put(self, runner: Runner) -> None:
        """Remember when this session, which leaves memory with open turns, has to come back."""
        due_at = min(turn.not_before or 0 for turn in runner.open_turns)
        self._add(Place(due_at, min(turn.number for turn in runner.open_turns), runner.row.number))

    def keep_place_if_due(self, session: int) -> bool:
        """Call this as a session comes into memory, where it keeps the time of later prompts."""
        if (place := self._places.get(session)) and place.due_at > time.time():
            del self._places[session]
        return session in self._places

    async def with_prompts(self) -> list[int]:
        await self._changes.until(lambda: self._has_read_places)
        return [*self._places]

    @property
    def is_sending(self) -> bool:
        """True if some messages are yet to be taken up, and waiting will get them sent."""
        if any(runner and runner.sender.lacks_listener for runner in self._senders.values()):
            return False
        is_reading = self._reading_outbox is not None and not self._reading_outbox.done()
        return is_reading or None in self._senders.values()

    def fail(self, error: PoolError) -> None:
        self._changes.fail(error)

    def _add(self, place: Place) -> None:
        if self._places.get(place.session) != place:
            self._places[place.session] = place
            heapq.heappush(self._heap, place)
            self._changes.notify()
        if len(self._heap) > 2 * len(self._places) + backlog.PAGE_SIZE:
            self._heap = [*self._places.values()]
            heapq.heapify(self._heap)

    async def _run_prompts(self) -> None:
        await self._read_places()
        permits = asyncio.Semaphore(STARTS_AT_ONCE)
        while await permits.acquire():
            place = await self._next_due()
            if not self._takes_up_prompts:
                return
            task = self._context.tasks.spawn(self._start(place.session))
            task.add_done_callback(lambda _: permits.release())

    async def _read_places(self) -> None:
        after = 0
        while page := await self._store.run_until_done(backlog.places_after, after):
            for place, agent in page:
                if agent not in self._context.agents:  # Taking it up now gets that logged.
                    place = place._replace(due_at=0)
                self._add(min(place, self._places.get(place.session, place)))
            after = page[-1][0].session
        self._has_read_places = True
        self._changes.notify()

    async def _next_due(self) -> Place:
        while True:
            while self._heap and self._places.get(self._heap[0].session) != self._heap[0]:
                heapq.heappop(self._heap)
            if not self._heap:
                await self._changes.until(lambda: self._heap)
            elif (wait_s := self._heap[0].due_at - time.time()) <= 0:
                place = self._heap[0]
                while self._heap[:1] == [place]:
                    heapq.heappop(self._heap)
                return place
            else:
                await self._wait_for_other_than(self._heap[0], wait_s)

    async def _wait_for_other_than(self, first: Place, wait_s: float) -> None:
        waiting = self._changes.until(lambda: self._heap[:1] != [first])
        await _at_most(min(wait_s, schedule.CHECK_CLOCK_EVERY_S), waiting)

    async def _start(self, session: int) -> None:
        async def start(runner: Runner) -> None:
            status = runner.status
            self._places.pop(session, None)
            runner.handle(TakenUp())
            await runner.until(lambda: not status.wants_worker)
            await _at_most(PATIENCE_S, runner.until(lambda: status.state is not State.STARTING))

        if not await self._take_up(session, start):
            self._places.pop(session, None)

    async def _send_messages(self, last: int) -> None:
        # A session that has no place yet would run its prompts as soon as it is in memory.
        await self._changes.until(lambda: self._has_read_places)
        after, has_sink = 0, self._context.sink_client.sink is not None
        next_rows = partial(backlog.outbox_rows, last=last, has_sink=has_sink)
        while page := await self._store.run_until_done(next_rows, after):
            for session in dict.fromkeys(page.values()):
                await self._changes.until(lambda: len(self._senders) < SENDS_AT_ONCE)
                if session not in self._senders:
                    self._senders[session] = None
                    self._context.tasks.spawn(self._send(session))
            after = max(page)

    async def _send(self, session: int) -> None:
        async def send(runner: Runner) -> None:
            self._senders[session] = runner
            await _at_most(PATIENCE_S, runner.until(lambda: not runner.is_sending))
            # While nobody listens, taking up the next session would only fill the memory.
            await runner.until(lambda: not runner.sender.lacks_listener)

        try:
            await self._take_up(session, send)
        finally:
            del self._senders[session]
            self._changes.notify()

    async def _take_up(self, session: int, work: Callable[[Runner], Awaitable[None]]) -> bool:
        """Do the work with the session in memory. Return False if it has been deleted."""
        while True:
            try:
                rows = await self._store.run(sessions.numbered, [session])
                if not rows:
                    return False
                async with self._hold(rows[0].id) as runner:
                    with suppress(StoreError):  # The session now tries again by itself.
                        await work(runner)
                return True
            except StoreError as error:
                log.warning("%s; waiting to try again", error)
                await asyncio.sleep(PATIENCE_S)


async def _at_most(seconds: float, waiting: Awaitable[None]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await waiting
