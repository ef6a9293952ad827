"""Closes a pool: running turns and sends get a grace period, and are then cut short."""

import asyncio
import math
import time
from collections.abc import Callable
from pathlib import Path

from worker_pool._delivery import preview
from worker_pool._host.context import RETIREMENTS_AT_ONCE
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._system import processes
from worker_pool._system.callers import TREE_VARIABLE, tree_mark
from worker_pool._system.processes import Process
from worker_pool._tasks import paced, poll_until, uninterrupted


async def shut_down(registry: Registry, *, detach: bool, skip_grace: bool) -> None:
    """Cancelling this call skips what is left of the grace period, and nothing else."""
    try:
        await _begin_shutdown(registry, force=False, detach=detach)
        if not skip_grace:
            grace_s = registry.context.limits.shutdown_grace_s
            # A preview whose id is never stored would stay in the chat for good.
            preview_s = min(grace_s, preview.MAX_WAIT_S)
            began = time.monotonic()
            await _wait(registry, lambda one: not one.sender.previews.is_posting, preview_s)
            grace_s -= time.monotonic() - began
            await poll_until(lambda: _has_finished(registry), grace_s)
    finally:
        try:
            await uninterrupted(_retire_all(registry, detach))
        finally:
            await _release_despite_cancellation(registry, detach)


def _has_finished(registry: Registry) -> bool:
    return not registry.backlog.is_sending and all(
        runner.ready_for_shutdown and not (runner.is_sending or runner.requests.runs_a_tool)
        for runner in registry.runners
    )


async def _retire_all(registry: Registry, detach: bool) -> None:
    await _begin_shutdown(registry, force=not detach, detach=detach)
    rounds = math.ceil(len(registry.runners) / RETIREMENTS_AT_ONCE) + 1
    timeout_s = rounds * registry.context.limits.sigkill_after_s
    await _wait(registry, lambda one: one.ready_for_shutdown, timeout_s)


async def _release_despite_cancellation(registry: Registry, detach: bool) -> None:
    """Repeat `_release` until it finishes. A loop that ends cancels even a shielded task."""
    cancellation = None
    while not registry.context.closed:
        try:
            await uninterrupted(_release(registry, detach))
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


async def _release(registry: Registry, detach: bool) -> None:
    await registry.abandon()
    context, runners = registry.context, registry.runners
    left = [process for runner in runners if (process := runner.worker_process)]
    unswept = [runner.row_if_any for runner in runners if runner.status.worker]
    if (left or unswept) and not detach:
        locks = [context.folder.session_lock(row.number) for row in unswept if row]
        await context.off_loop(lambda: _kill(left, locks))
    await context.close(leave_workers=detach and bool(left))


def _kill(workers: list[Process], locks: list[Path]) -> None:
    """A killed worker's processes may have lost their parent, so they are found by their mark."""
    marks = [tree_mark(lock.stat()) for lock in locks if lock.exists()]
    processes.kill_all(lambda: workers + processes.marked(TREE_VARIABLE, *marks))


async def _begin_shutdown(registry: Registry, *, force: bool, detach: bool) -> None:
    registry.stop_taking_work()
    async for runner in paced(registry.runners):
        runner.begin_shutdown(force=force, detach=detach)


async def _wait(registry: Registry, is_done: Callable[[Runner], bool], timeout_s: float) -> None:
    await poll_until(lambda: all(map(is_done, registry.runners)), timeout_s)
