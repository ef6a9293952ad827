"""Keeps the live sessions within `max_live`, and within the memory that there is."""

import asyncio
import logging
import time
from contextlib import suppress

from worker_pool._core import inputs
from worker_pool._core.slots import Slots
from worker_pool._core.status import of_idle
from worker_pool._errors import StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime.runner import Runner
from worker_pool._system import memory

log = logging.getLogger("worker_pool")

MEMORY_CHECK_S = 2


class Capacity:
    def __init__(self, context: PoolContext) -> None:
        self.places: Slots[Runner] = Slots(context.limits.max_live)
        self._context = context
        self._sharing = self._stopped = False

    def stop_sharing(self) -> None:
        """As the pool closes, the place that one session leaves must go to no other."""
        self._stopped = True

    def update(self, runner: Runner) -> None:
        now = time.monotonic()
        seat = runner.status.seat(now, self._context.limits.background_grace_s)
        self.places.update(runner, seat, now)
        if self._sharing or self._stopped:  # Each event below comes back here.
            return
        self._sharing = True
        try:
            while waiter := self.places.next_to_place():
                waiter.handle(inputs.Placed())
            while idler := self.places.next_to_evict():
                idler.handle(inputs.SuspendAsked(of_idle("capacity")))
        finally:
            self._sharing = False

    async def watch_memory(self) -> None:
        """Until cancelled."""
        limits, pressed = self._context.limits, False
        while True:
            await asyncio.sleep(MEMORY_CHECK_S)
            while pressed or self.places.longest_idle():
                try:
                    used = await self._context.off_loop(memory.used_fraction)
                except OSError as error:
                    log.warning("the use of memory could not be read: %s", error)
                    break
                pressed = used > (limits.memory_low if pressed else limits.memory_high)
                if not (pressed and (idler := self.places.longest_idle())):
                    break
                with suppress(StoreError):
                    await idler.suspend(of_idle("memory"))
