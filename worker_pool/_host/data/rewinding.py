"""Makes a session forget a turn and all later ones.

One commit decides that. The CLI's files are cut afterwards, or after a kill at its next start.
"""

from contextlib import AsyncExitStack
from functools import partial

from worker_pool._core.phases import SuspendRequest
from worker_pool._errors import InvalidRequest, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.data.cutting import finish_cut
from worker_pool._host.data.forking import check_branchable
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._store import branches, connection
from worker_pool._store.folder import Folder


async def rewind(registry: Registry, id: str, turn_id: str) -> None:
    """Earlier prompts run first, and later ones are stored and wait."""
    context = registry.context
    async with AsyncExitStack() as stack:
        async with registry.hold(id, exclusive=True) as runner:
            if await _find(context, runner, turn_id) is None:
                return
            if runner.status.transferring:
                raise InvalidRequest(f"session {id!r} is being transferred: rewind it after that")
            await stack.enter_async_context(registry.hold(id))
            is_first = stack.enter_context(runner.holding_prompts())
        await runner.until(is_first)
        await _bring_to_rest(runner)
        await registry.change(id, partial(_forget, context, turn_id))


async def _bring_to_rest(runner: Runner) -> None:
    status = runner.status
    await runner.until(lambda: not (status.has_work or status.transferring))
    if worker := status.worker:
        _check_restartable(runner)
        await runner.suspend(SuspendRequest("rewind"))
        await runner.until(lambda: status.worker is not worker or not status.can_resume)
        await _bring_to_rest(runner)  # A crash may have put its prompt back in the queue.
    await runner.until(lambda: runner.at_rest)


async def _find(context: PoolContext, runner: Runner, turn_id: str) -> int | None:
    """Return the turn's number, or None if this call is a repeat."""
    row = check_branchable(runner, "rewind")
    _check_restartable(runner)
    number, is_rewound = await context.store.run(branches.find_ended, row.number, turn_id)
    return None if is_rewound else number


def _check_restartable(runner: Runner) -> None:
    if runner.status.worker and not runner.status.can_resume:
        raise InvalidRequest(f"the CLI of session {runner.id!r} can't be started again")


async def _forget(context: PoolContext, turn_id: str, runner: Runner) -> None:
    if (turn := await _find(context, runner, turn_id)) is None:
        return
    try:
        row = await context.upgrader.move_in(runner.row)
        async with context.store.snapshot_lock:
            split = await context.file_threads.run(_split, context.folder, row.number, turn)
        dropped, bookmark = split.dropped, split.bookmark
        await runner.change_row(partial(branches.rewind, dropped=dropped, bookmark=bookmark))
        runner.set_row(await finish_cut(context, runner.row))
    except OSError as error:
        raise StoreError(f"the files of session {runner.id!r} can't be changed: {error}") from None


def _split(folder: Folder, session: int, turn: int) -> branches.Split:
    with connection.reader(folder) as db:
        return branches.split(db, session, turn, keeps_turn=False)
