"""Brings a session to rest, and writes its archive."""

import asyncio
import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from worker_pool._core.phases import SuspendRequest
from worker_pool._errors import InvalidRequest, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.data import targets
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import State
from worker_pool._store import damage, exporting
from worker_pool._store.sessions import SessionRow

log = logging.getLogger("worker_pool")


async def export(registry: Registry, id: str, path: str, work_folder: bool) -> None:
    """Export the session once it is at rest. A prompt that comes meanwhile runs first.

    One that comes during the writing waits for that, unless the export is cancelled.
    """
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
            if await _Attempt(context, runner, path, work_folder).run(registry):
                return


@dataclass
class _Attempt:
    context: PoolContext
    runner: Runner
    path: str
    work_folder: bool
    _writing: "asyncio.Task[None] | None" = None
    _given_up: "asyncio.Future[None]" = field(default_factory=asyncio.Future)

    async def run(self, registry: Registry) -> bool:
        """Return whether the archive holds the session as it is now.

        A cancellation frees the session at once, though the thread that writes may be in a long
        system call. That thread can then write no more, so it never completes a torn archive.
        """
        try:
            return await registry.change(self.runner.id, lambda _: self._export_if_undisturbed())
        except asyncio.CancelledError:
            if self._writing:
                self._writing.cancel()
            self._given_up.set_result(None)
            if self._writing:
                await asyncio.wait([self._writing])  # It removes what it has written.
            raise

    async def _export_if_undisturbed(self) -> bool:
        """A scheduled prompt may begin or be cancelled meanwhile, and that archive would run it."""
        runner, waiting = self.runner, self.runner.open_turns

        def is_undisturbed() -> bool:
            return _is_quiet(runner) and runner.open_turns == waiting

        try:
            is_written = await self._export_if_quiet()
            await runner.catch_up()
        except StoreError:
            if is_undisturbed():  # Otherwise the agent may have changed a file while it was read.
                raise
            return False
        return is_written and is_undisturbed()

    async def _export_if_quiet(self) -> bool:
        context, runner, status = self.context, self.runner, self.runner.status
        _check(runner, self.path)
        if status.worker and status.can_resume and _is_quiet(runner) and not self._given_up.done():
            await runner.suspend(SuspendRequest("export"))
        await runner.catch_up()
        if not _is_quiet(runner) or (status.worker and status.can_resume):
            return False
        row = await context.work_folders.follow(runner.row)
        try:
            row = await context.upgrader.move_in(row)
        except OSError as error:
            raise StoreError(f"{self.path} was not written: {error}") from None
        if self._given_up.done():
            return False
        self._writing = context.tasks.spawn(self._write(row))
        await asyncio.wait([self._writing, self._given_up], return_when=asyncio.FIRST_COMPLETED)
        if self._given_up.done():
            return False
        await context.tasks.result(self._writing)
        return True

    async def _write(self, row: SessionRow) -> None:
        context, folder = self.context, self.context.folder
        state_dir = None if Path(self.path).is_relative_to(folder.cluster) else folder.path
        with targets.writing(self.path, state_dir, row.own_folder) as target:
            async with context.store.snapshot_lock:
                dump = await context.file_threads.run(exporting.dump_rows, folder, row.number)
            with dump.other_rows:
                lacks_context = await context.archive_threads.run(
                    exporting.write_archive,
                    folder,
                    row,
                    dump,
                    target,
                    has_context=self.runner.status.can_resume and not row.shares_home,
                    work_folder=self.work_folder,
                )
        if lacks_context:
            log.warning(
                "session %r: its agent's history can't be exported, "
                "so the first reply after an import will have context_lost",
                row.id,
            )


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
