"""Deletes the sessions that have been inactive for too long, a few at a time."""

import asyncio
import time
from datetime import timedelta
from functools import partial

from worker_pool._errors import InvalidRequest, StoreError
from worker_pool._host.api import lifetime
from worker_pool._host.context import PoolContext
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import State
from worker_pool._store import sessions

PAGE_SIZE = 500
BATCH_SIZE = 16
"""The deletes of a batch share their commits. A larger batch would delay other sessions."""


async def purge(registry: Registry, inactive_for: timedelta, *, dry_run: bool) -> list[str]:
    if not isinstance(inactive_for, timedelta) or inactive_for < timedelta(0):
        raise InvalidRequest(f"inactive_for must be a timedelta of 0 or more, not {inactive_for!r}")
    context, since = registry.context, time.time() - inactive_for.total_seconds()
    delete = partial(_delete_if_inactive, context, since, dry_run)
    deleted: list[str] = []
    failures: list[StoreError] = []

    async def delete_batch(ids: list[str]) -> None:
        changes = (registry.change(id, delete) for id in ids)
        results = await asyncio.gather(*changes, return_exceptions=True)
        if not dry_run and any(results):
            await context.store.scrub()
        for id, result in zip(ids, results, strict=True):
            if isinstance(result, StoreError):
                failures.append(result)  # One bad file must not keep all later sessions for ever.
            elif isinstance(result, BaseException):
                raise result
            elif result:
                deleted.append(id)

    last: int | None = 0
    while last is not None:
        page, last = await context.store.run(sessions.inactive_page, since, last, PAGE_SIZE)
        for start in range(0, len(page), BATCH_SIZE):
            ids = [id for id in page[start : start + BATCH_SIZE] if not _is_busy(registry.find(id))]
            await context.tasks.finish(delete_batch(ids))
    if failures:
        raise StoreError(f"{len(deleted)} were deleted and {len(failures)} were not: {failures[0]}")
    return deleted


async def _delete_if_inactive(
    context: PoolContext, since: float, dry_run: bool, runner: Runner
) -> bool:
    """Delete the session if it is still inactive. A prompt may have come since it was listed."""
    row = runner.row_if_any
    if row is None or not await context.store.run(sessions.is_inactive, row.number, since):
        return False
    if _is_busy(runner):
        return False
    if not dry_run:
        await lifetime.delete(context, runner)
    return True


def _is_busy(runner: Runner | None) -> bool:
    if runner is None:
        return False
    status = runner.status
    return status.state not in (State.DORMANT, State.IDLE, State.LIMITED) or status.transferring
