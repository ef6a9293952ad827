"""Creates, adopts, closes and deletes sessions."""

import os
from dataclasses import dataclass

from worker_pool import _checks as checks
from worker_pool._core import inputs
from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._host.context import PoolContext
from worker_pool._host.data import work_folders
from worker_pool._host.data.erasing import erase
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import ErrorCode
from worker_pool._store import damage, sessions, way_back
from worker_pool._store.sessions import NewSession, SessionRow


@dataclass(frozen=True)
class SessionSpec:
    """The arguments of `Pool.session`, from which the session is created at its first use."""

    id: str
    agent: str | None = None
    cwd: str | None = None
    route: str | None = None
    options_json: str = "null"


async def ensure(context: PoolContext, runner: Runner, spec: SessionSpec) -> None:
    if runner.status.active or (runner.row_if_any and runner.row.damaged):
        check_spec(runner.row, spec)
        return
    earlier = runner.row_if_any.own_folder if runner.row_if_any else None
    own = None if spec.cwd else context.work_folders.path_for(spec.id, earlier)
    if own:
        work_folders.make(own)
    cwd = spec.cwd or own or checks.path("the current folder", ".")
    if not os.path.isdir(cwd):
        raise InvalidRequest(f"the cwd {cwd} does not exist, or is no folder")
    agent = spec.agent or next(iter(context.agents))
    new = NewSession(spec.id, agent, cwd, spec.route or spec.id, spec.options_json, own_folder=own)
    runner.set_row(await context.store.run(sessions.create, new))


def check_spec(row: SessionRow, spec: SessionSpec) -> None:
    if row.damaged:
        raise damage.error(row.id)
    way_out = "close it first, or use another id"
    if spec.agent not in (None, row.agent):
        raise InvalidRequest(f"session {row.id!r} has the agent {row.agent!r}: {way_out}")
    if spec.cwd and spec.cwd != row.cwd and os.path.realpath(spec.cwd) != os.path.realpath(row.cwd):
        raise InvalidRequest(f"session {row.id!r} has the cwd {row.cwd}: {way_out}")


async def adopt(context: PoolContext, runner: Runner, pane: str, route: str) -> None:
    """Bind the session to a tmux pane. A session that has this pane already simply goes on."""
    earlier, was_active = runner.row_if_any, runner.status.active
    if not was_active:
        new = NewSession(runner.id, "claude", "", route, "null", pane)
        runner.set_row(await context.store.run(sessions.create, new))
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
            await runner.finish_sending(retry=False)
            await erase(context, await context.work_folders.follow(runner.row))
        runner.set_row(None)
    finally:
        runner.deleting = False
