"""Brings a session to rest, and writes its archive."""

import asyncio
import logging
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from worker_pool._core.phases import SuspendRequest
from worker_pool._errors import InvalidRequest, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.data import targets
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import State
from worker_pool._store import damage, exporting

log = logging.getLogger("worker_pool")


async def export(registry: Registry, id: str, path: str, work_folder: bool) -> None:
    """Export the session once it is at rest. A prompt that comes meanwhile runs first."""
    context = registry.context
    async with registry.hold(id) as runner:
        _check(runner, path)
        while True:
            await runner.until(lambda: _is_between_turns(runner))
            if runner.status.state is State.BACKGROUND:
                # A deferred suspend gives the tasks `background_grace_s`, which bounds this wait.
                await runner.suspend(SuspendRequest("export"))
                await runner.until(lambda: runner.status.state is not State.BACKGROUND)
            if not runner.called_by_sink:
                with suppress(TimeoutError):  # What is still unsent then goes into the archive.
                    async with asyncio.timeout(context.limits.send_timeout_s):
                        await runner.until(lambda: not runner.is_sending)
            if await registry.change(
                id, partial(_export_if_undisturbed, context, path, work_folder)
            ):
                return


async def _export_if_undisturbed(
    context: PoolContext, path: str, work_folder: bool, runner: Runner
) -> bool:
    """A scheduled prompt may begin or be cancelled meanwhile, and that archive would run it."""
    waiting = runner.open_turns

    def is_undisturbed() -> bool:
        return _is_quiet(runner) and runner.open_turns == waiting

    try:
        is_written = await _export_if_quiet(context, path, work_folder, runner)
        await runner.catch_up()
    except StoreError:
        if is_undisturbed():  # Otherwise the agent may have changed a file while it was read.
            raise
        return False
    return is_written and is_undisturbed()


async def _export_if_quiet(
    context: PoolContext, path: str, work_folder: bool, runner: Runner
) -> bool:
    _check(runner, path)
    status = runner.status
    if status.worker and status.can_resume and _is_quiet(runner):
        await runner.suspend(SuspendRequest("export"))
    await runner.catch_up()
    if not _is_quiet(runner) or (status.worker and status.can_resume):
        return False
    row, folder = await context.work_folders.follow(runner.row), context.folder
    is_for_node = Path(path).is_relative_to(folder.cluster)
    with targets.writing(path, None if is_for_node else folder.path, row.own_folder) as target:
        row = await context.upgrader.move_in(row)
        async with context.store.snapshot_lock:
            dump = await context.file_threads.run(exporting.dump_rows, folder, row.number)
        with dump.other_rows:
            lacks_context = await context.archive_threads.run(
                exporting.write_archive,
                folder,
                row,
                dump,
                target,
                has_context=status.can_resume and not row.shares_home,
                work_folder=work_folder,
            )
    if lacks_context:
        log.warning(
            "session %r: its agent's history can't be exported, "
            "so the first reply after an import will have context_lost",
            row.id,
        )
    return True


def _is_between_turns(runner: Runner) -> bool:
    states = (State.DORMANT, State.IDLE, State.LIMITED, State.BACKGROUND)
    return runner.status.state in states and not runner.status.has_prompt_to_run


def _is_quiet(runner: Runner) -> bool:
    return _is_between_turns(runner) and runner.status.state is not State.BACKGROUND


def _check(runner: Runner, path: str) -> None:
    row = runner.row_if_any
    if row is None or row.erasing:
        raise InvalidRequest(f"there is no session {runner.id!r} to export")
    if row.damaged:
        raise damage.error(row.id)
    if row.pane is not None:
        raise InvalidRequest(f"session {row.id!r} is an adopted terminal, which can't be exported")
    if runner.status.transferring:
        raise InvalidRequest(f"session {row.id!r} is being transferred: export it after that")
    if not os.path.isdir(os.path.dirname(path)):
        raise InvalidRequest(f"the folder of {path} does not exist")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidRequest(f"{path} exists, and is no file: name the archive's file")
