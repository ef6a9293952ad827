"""Closes a pool: a grace for what is under way, and then an end to it."""

import math
from collections.abc import Callable
from functools import partial

from worker_pool._core import events
from worker_pool._parent.registry import Registry
from worker_pool._parent.runner import Runner
from worker_pool._parent.services import RETIREMENTS_AT_ONCE
from worker_pool._results import ErrorCode
from worker_pool._system import processes
from worker_pool._tasks import paced, poll_until, uninterrupted


async def shut_down(registry: Registry, *, detach: bool, hurry: bool) -> None:
    """Cancelling this skips what is left of the grace, and nothing else."""
    try:
        await _tell(registry, force=False)
        if not hurry:
            grace_s = registry.services.limits.shutdown_grace_s
            await _wait(registry, lambda one: _can_leave(one, detach) and _has_sent(one), grace_s)
    finally:
        await uninterrupted(_end(registry, detach))


async def _end(registry: Registry, detach: bool) -> None:
    services = registry.services
    try:
        await _tell(registry, force=not detach)
        rounds = math.ceil(len(registry.runners) / RETIREMENTS_AT_ONCE) + 1
        await _wait(
            registry, partial(_can_leave, detach=detach), rounds * services.limits.sigkill_after_s
        )
    finally:
        runners = registry.runners
        for runner in runners:
            runner.abandon()
        links = [link for runner in runners if (link := runner.performer.link)]
        left = [link.process for link in links if link.process]
        try:
            if left and not detach:
                await services.off_loop(lambda: processes.kill_all(lambda: left))
        finally:
            await services.close(leave_workers=detach and bool(left))


async def _tell(registry: Registry, *, force: bool) -> None:
    registry.closing = True
    runners = registry.runners
    for runner in runners:  # First, or the place that one leaves would go to another.
        runner.status.closing = ErrorCode.SHUTDOWN
    async for runner in paced(runners):
        runner.handle(events.Closing(ErrorCode.SHUTDOWN, force))


async def _wait(registry: Registry, is_done: Callable[[Runner], bool], timeout_s: float) -> None:
    await poll_until(lambda: all(map(is_done, registry.runners)), timeout_s)


def _can_leave(runner: Runner, detach: bool) -> bool:
    status, link = runner.status, runner.performer.link
    if runner.record.stalled or (link and link.cut):
        return True  # Nothing more can be recorded, and the next open recovers it.
    finishes_alone = detach and status.in_turn
    return runner.caught_up and (status.worker is None or finishes_alone)


def _has_sent(runner: Runner) -> bool:
    return runner.courier.idle or runner.status.transferring or bool(runner.record.stalled)
