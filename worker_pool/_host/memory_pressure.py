"""Suspends idle sessions while the machine is short of memory."""

import asyncio
import logging
from contextlib import suppress

from worker_pool._core.phases import SuspendRequest
from worker_pool._core.slots import Slots
from worker_pool._errors import StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime.runner import Runner
from worker_pool._system import memory

log = logging.getLogger("worker_pool")

MEMORY_CHECK_S = 2


async def relieve_memory_pressure(context: PoolContext, slots: Slots[Runner]) -> None:
    """Run until cancelled. Above `memory_high`, suspend idle sessions down to `memory_low`."""
    limits, under_pressure = context.limits, False
    while True:
        await asyncio.sleep(MEMORY_CHECK_S)
        while under_pressure or slots.longest_idle():
            try:
                used = await context.off_loop(memory.used_fraction)
            except OSError as error:
                log.warning("the use of memory could not be read: %s", error)
                break
            under_pressure = used > (limits.memory_low if under_pressure else limits.memory_high)
            if not (under_pressure and (idle := slots.longest_idle())):
                break
            with suppress(StoreError):
                await idle.suspend(SuspendRequest.for_idle("memory"))
