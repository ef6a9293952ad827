"""Makes a session from another one, or from a CLI's own conversation, in the way of an import."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from worker_pool._branching import forking, originals
from worker_pool._branching.forking import Parent
from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._host.context import PoolContext
from worker_pool._host.data.importing import create_whole, free_id, store_rows, with_folder
from worker_pool._host.processes import jobs
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._ipc.protocol import Bookmark
from worker_pool._isolation.operator_files import Operator
from worker_pool._records import replace
from worker_pool._store import archive, bookmarks, branches, damage, homes, importing
from worker_pool._store.archive import Manifest
from worker_pool._store.schema import MIGRATIONS
from worker_pool._store.sessions import NewSession, SessionRow
from worker_pool._store.tables import Values

SEND_PATIENCE_S = 2
"""A reply enters the history when it is sent, so a fork waits this long for the sink."""
NOT_INHERITED: Values = {
    **dict.fromkeys(("generation", "closed_turn", "cut_due"), 0),
    **dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens"), 0),
    **dict.fromkeys(("cost_usd", "retirement", "worker", "old_cwd", "note_for_model"), None),
    **dict.fromkeys(("last_error", "context_tokens", "context_limit"), None),
    "allowed_calls": "",
}


def check_branchable(runner: Runner, verb: str) -> SessionRow:
    if runner.row_if_any and runner.row.damaged:
        raise damage.error(runner.id)
    if not runner.status.active:
        raise InvalidRequest(f"there is no open session {runner.id!r} to {verb}")
    if runner.status.adopted:
        raise InvalidRequest(f"session {runner.id!r} is an adopted terminal, so it can't {verb}")
    return runner.row


async def fork(
    registry: Registry, source: str, id: str, at: str | None, agent: str | None, route: str | None
) -> None:
    """The parent is only read, and no lock of it is held, so its turns go on."""
    context = registry.context

    async def create(runner: Runner) -> None:
        async with registry.hold(source) as parent:
            row = check_branchable(parent, "fork")
            await free_id(context, runner)
            await context.store.run(branches.fork_point, row.number, at)
            new = NewSession(id, agent or row.agent, row.cwd, route or id, row.options_json)
            if row.works_in_own_folder:
                new = with_folder(context, new, None, has_work_folder=True)
            if not parent.called_by_sink:
                with suppress(TimeoutError):
                    async with asyncio.timeout(SEND_PATIENCE_S):
                        await parent.until(lambda: not parent.is_sending)
            await create_whole(context, runner, new, partial(_fill_fork, context, parent, at))

    await registry.change(id, create)


async def _fill_fork(
    context: PoolContext, parent: Runner, at: str | None, row: SessionRow
) -> SessionRow:
    folder, run = context.folder, context.archive_threads.run
    source = await context.work_folders.follow(check_branchable(parent, "fork"))
    if not source.live:
        source = await context.upgrader.move_in(source)
    async with context.store.snapshot_lock:
        read = await context.file_threads.run(
            forking.copy_rows, folder, source.number, at, row.number
        )
    is_same_agent = row.agent == source.agent
    bookmark = await _copy_context(context, parent, read, row) if is_same_agent else None
    await run(forking.copy_files, folder, source, read.attached, row)
    if check_branchable(parent, "fork").number != source.number:
        raise InvalidRequest(f"session {source.id!r} was deleted meanwhile")
    values = read.values | NOT_INHERITED | {"agent": row.agent, "last_active": time.time()}
    if not is_same_agent:
        values["model"] = None
    if not bookmark:
        values["context_lost"] = 0  # The hand-over sets this if it leaves anything out.
    return await _finish(context, row, values, bookmark, len(read.split.kept))


async def _copy_context(
    context: PoolContext, parent: Runner, read: Parent, row: SessionRow
) -> Bookmark | None:
    """Copy the whole home if no other turn has touched it, and else just the conversation."""
    run, folder, number = context.archive_threads.run, context.folder, read.values["number"]
    bookmark = read.split.bookmark

    def is_untouched() -> bool:
        status, now = parent.status, parent.row_if_any
        if status.in_turn or status.unrecorded_outcomes or not (now and now.bookmark and bookmark):
            return False
        was_rewound = now.bookmark.offset < bookmark.offset
        return now.last_active == read.values["last_active"] and not was_rewound

    has_home = bookmark and bookmark.folder and not read.values["shares_home"]
    is_all = read.split.is_all and not read.values["cut_due"]
    if has_home and is_all and parent.status.can_resume and is_untouched():
        await run(forking.copy_home, folder, number, row.number)
        if is_untouched():
            return bookmark
    return await run(forking.copy_conversation, folder, number, bookmark, row.number)


async def take_over(
    registry: Registry, new: NewSession, conversation: str | Path, cwd: str | None
) -> None:
    context = registry.context
    if not (kind := context.agents[new.agent]._kind).home.transcripts:
        raise InvalidRequest(
            f"the agent {new.agent!r} can't take over: only Claude Code, Codex, pi and Grok can"
        )

    async def fill(row: SessionRow) -> SessionRow:
        run = context.archive_threads.run
        operator = await _operator(context, row)
        original = await run(originals.find, kind, operator, conversation)
        bookmark, turns, answers = await run(
            forking.copy_original, context.folder, kind, original, row
        )
        values = {"cwd": row.cwd, "closed": 0, "last_handle": answers}
        return await _finish(context, row, values, bookmark, turns)

    async def create(runner: Runner) -> None:
        await free_id(context, runner)
        placed = with_folder(context, replace(new, cwd=homes.WORK), cwd, has_work_folder=False)
        await create_whole(context, runner, placed, fill)

    await registry.change(new.id, create)


async def _operator(context: PoolContext, row: SessionRow) -> Operator:
    """The agent's `args` and `env` may say where the operator's files are."""
    try:
        args, env = await jobs.args_and_env(context, row, jobs.start_of(context, row, 1, None))
    except StartFailed as error:
        raise InvalidRequest(str(error)) from None
    merged = {name: value for name, value in (os.environ | env).items() if value is not None}
    return Operator(context.agents[row.agent]._kind, merged, args)


async def _finish(
    context: PoolContext, row: SessionRow, values: Values, bookmark: Bookmark | None, turns: int
) -> SessionRow:
    values = values | {"bookmark": bookmarks.to_column(bookmark), "hand_over": not bookmark}
    manifest = Manifest(archive.FORMAT, len(MIGRATIONS), values, turns, has_work_folder=False)
    pending = await store_rows(context, row.number, manifest, owns_posts=False)
    return await context.store.run(importing.finish, context.folder, pending, row, chose_cwd=True)
