"""Closes a pool: a grace for what is under way, and then an end to it."""

import asyncio
import math
from collections.abc import Callable

from worker_pool._core import inputs
from worker_pool._host.context import RETIREMENTS_AT_ONCE
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import ErrorCode
from worker_pool._system import processes
from worker_pool._tasks import paced, poll_until, uninterrupted


async def shut_down(registry: Registry, *, detach: bool, hurry: bool) -> None:
    """Cancelling this skips what is left of the grace, and nothing else."""
    try:
        await _tell(registry, force=False, detach=detach)
        if not hurry:
            grace_s = registry.context.limits.shutdown_grace_s
            await _wait(registry, lambda one: _can_leave(one) and _has_sent(one), grace_s)
    finally:
        try:
            await uninterrupted(_retire_all(registry, detach))
        finally:
            await _release_whatever_is_cancelled(registry, detach)


async def _retire_all(registry: Registry, detach: bool) -> None:
    await _tell(registry, force=not detach, detach=detach)
    rounds = math.ceil(len(registry.runners) / RETIREMENTS_AT_ONCE) + 1
    patience_s = rounds * registry.context.limits.sigkill_after_s
    await _wait(registry, _can_leave, patience_s)


async def _release_whatever_is_cancelled(registry: Registry, detach: bool) -> None:
    """A loop that ends cancels every task, even one that `uninterrupted` shields."""
    cancellation = None
    while not registry.context.closed:
        try:
            await uninterrupted(_release(registry, detach))
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


async def _release(registry: Registry, detach: bool) -> None:
    context, runners = registry.context, registry.runners
    for runner in runners:
        runner.abandon()
    links = [link for runner in runners if (link := runner.performer.link)]
    left = [link.process for link in links if link.process]
    if left and not detach:
        await context.off_loop(lambda: processes.kill_all(lambda: left))
    await context.close(leave_workers=detach and bool(left))


async def _tell(registry: Registry, *, force: bool, detach: bool) -> None:
    registry.stop_taking_work()
    async for runner in paced(registry.runners):
        runner.sender.expect_close()
        runner.handle(inputs.Closing(ErrorCode.SHUTDOWN, force, detach))


async def _wait(registry: Registry, is_done: Callable[[Runner], bool], timeout_s: float) -> None:
    await poll_until(lambda: all(map(is_done, registry.runners)), timeout_s)


def _can_leave(runner: Runner) -> bool:
    status, link = runner.status, runner.performer.link
    if runner.record.stalled or (link and link.cut):
        return True  # Nothing more can be recorded, and the next open recovers it.
    return runner.caught_up and (status.worker is None or status.finishes_alone)


def _has_sent(runner: Runner) -> bool:
    return runner.sender.idle or runner.sender.held or bool(runner.record.stalled)
