"""Creates, adopts, closes and deletes sessions."""

import os

from worker_pool._core import inputs
from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._host.context import PoolContext
from worker_pool._host.data import work_folders
from worker_pool._host.data.erasing import erase
from worker_pool._host.runtime.runner import Runner
from worker_pool._records import record, replace
from worker_pool._results import ErrorCode
from worker_pool._store import damage, homes, sessions, way_back
from worker_pool._store.sessions import NewSession, SessionRow
from worker_pool._upgrade import queries


@record
class SessionSpec:
    """The arguments of `Pool.session`, from which the session is created at its first use."""

    id: str
    agent: str | None = None
    cwd: str | None = None
    route: str | None = None
    options_json: str = "null"
    model: str | None = None
    instructions: str | None = None


async def ensure(context: PoolContext, runner: Runner, spec: SessionSpec) -> None:
    if runner.status.active or (runner.row_if_any and runner.row.damaged):
        check_spec(context, runner.row, spec)
        if spec.cwd and (old_cwd := runner.row.old_cwd) and _is_same_path(spec.cwd, old_cwd):
            await runner.change_row(queries.keep_old_cwd)
            if runner.status.can_resume:  # A waiting prompt may have started a CLI elsewhere.
                runner.handle(inputs.Reconfigured())
        return
    if spec.cwd and not os.path.isdir(spec.cwd):
        raise InvalidRequest(f"the cwd {spec.cwd} does not exist, or is no folder")
    cwd = spec.cwd or context.work_folders.choose(spec.id, runner.row_if_any)
    own = None if spec.cwd or cwd == homes.WORK else cwd
    if own:
        work_folders.make(own)
    agent = spec.agent or next(iter(context.agents))
    new = NewSession(spec.id, agent, cwd, spec.route or spec.id, spec.options_json, own_folder=own)
    new = replace(new, model=spec.model, instructions=spec.instructions)
    runner.set_row(await context.store.run(sessions.create, new, context.folder.has_files))
    if cwd == homes.WORK:
        work_folders.make(context.folder.cwd(runner.row.number, cwd))


def check_spec(context: PoolContext, row: SessionRow, spec: SessionSpec) -> None:
    if row.damaged:
        raise damage.error(row.id)
    way_out = "close it first, or use another id"
    if spec.agent not in (None, row.agent):
        raise InvalidRequest(f"session {row.id!r} has the agent {row.agent!r}: {way_out}")
    cwd = spec.cwd and context.folder.cwd(row.number, row.cwd)
    if spec.cwd and not any(_is_same_path(spec.cwd, path) for path in (cwd, row.old_cwd) if path):
        raise InvalidRequest(f"session {row.id!r} has the cwd {cwd}: {way_out}")


def _is_same_path(one: str, other: str) -> bool:
    return one == other or os.path.realpath(one) == os.path.realpath(other)


async def adopt(context: PoolContext, runner: Runner, pane: str, route: str) -> None:
    """Bind the session to a tmux pane. A session that has this pane already simply goes on."""
    earlier, was_active = runner.row_if_any, runner.status.active
    if not was_active:
        new = NewSession(runner.id, "claude", "", route, "null", pane)
        runner.set_row(await context.store.run(sessions.create, new, context.folder.has_files))
    elif runner.row.pane != pane:
        raise InvalidRequest(f"session {runner.id!r} exists: close it first, or use another id")
    if runner.status.in_turn:  # A recovery worker follows the pane's turn, which may take long.
        runner.handle(inputs.WakeAsked())
        return
    try:
        await runner.wake()
    except StartFailed as cause:
        if not was_active:
            await (close if earlier else delete)(context, runner)
        raise InvalidRequest(f"pane {pane} can't be adopted: {cause}") from None


async def close(context: PoolContext, runner: Runner, *, erasing: bool = False) -> None:
    status = runner.status
    if not status.active:
        return
    if runner.row.damaged and not erasing:
        raise damage.error(runner.id)
    if status.transferring:
        raise InvalidRequest(f"session {runner.id!r} is being transferred: close it after that")
    runner.handle(inputs.Closing(ErrorCode.STOPPED, force=True))
    try:
        await runner.until(lambda: runner.at_rest)
        runner.set_row(await context.store.run(sessions.close, runner.row.number, erasing=erasing))
    finally:
        runner.handle(inputs.Closed())


async def delete(context: PoolContext, runner: Runner) -> None:
    """Close and erase the session.

    Run this as one `Registry.change`, so that it can't erase a prompt that comes meanwhile.
    """
    if runner.row_if_any is None:
        return
    store, number = context.store, runner.row.number
    runner.deleting = True
    try:
        with store.deleting(number):
            await way_back.remove_copy(context.folder)
            await close(context, runner, erasing=True)
            if not runner.row.erasing:  # The session was closed before.
                runner.set_row(await store.run(sessions.close, number, erasing=True))
            with runner.sender.without_retries():
                await runner.sender.drain()
            await erase(context, await context.work_folders.follow(runner.row))
        runner.set_row(None)
    finally:
        runner.deleting = False
