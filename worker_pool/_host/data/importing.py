"""Makes a session from an archive, all or nothing."""

import os
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from worker_pool import _checks as checks
from worker_pool import _json
from worker_pool._core.outcomes import interrupted
from worker_pool._delivery import storage
from worker_pool._errors import InvalidRequest, PoolError, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.data.erasing import erase
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._records import replace
from worker_pool._results import ErrorCode
from worker_pool._store import archive, bookmarks, homes, importing, sessions, tables, turns
from worker_pool._store.archive import Manifest
from worker_pool._store.damage import WRONG_SHAPE
from worker_pool._store.folder import Folder
from worker_pool._store.importing import PendingImport
from worker_pool._store.schema import MIGRATIONS
from worker_pool._store.sessions import NewSession, SessionRow
from worker_pool._store.store import Db
from worker_pool._upgrade import old_places

MAY_HAVE_RUN = interrupted(ErrorCode.CRASHED, "the prompt may have run after the session's export")
SKIPPED_HANDLES = 100_000
"""A stale archive's source may have given these out since, and none must name a new message."""


async def import_session(
    registry: Registry, path: str, id: str | None, cwd: str | None, stale: bool
) -> str:
    """Return the new session's id."""
    context = registry.context
    reading = context.file_threads.run(_read, path)
    manifest, exported = await context.tasks.finish(reading)
    id = id or exported.id
    if exported.agent not in context.agents and not manifest.session.get("closed"):
        raise InvalidRequest(f"the archive needs the agent {exported.agent!r}: add it to the pool")
    # A route that was only the default follows the id, or the copy would post to the old chat.
    new = replace(exported, id=id, route=id if exported.route == exported.id else exported.route)
    await registry.change(id, partial(_import, context, path, manifest, new, cwd, stale))
    return id


def _read(path: str) -> tuple[Manifest, NewSession]:
    try:
        manifest = archive.read_manifest(path, len(MIGRATIONS))
    except OSError as error:
        raise InvalidRequest(f"the archive {path} can't be read: {error.strerror}") from None
    try:
        columns = ("id", "agent", "cwd", "route")
        id, agent, cwd, route = (checks.name(name, manifest.session[name]) for name in columns)
        options = checks.name("options", manifest.session["options"], _json.MAX_CHARS)
        exported = NewSession(id, agent, cwd, route, options)
        if not 0 <= manifest.turn_count < 2**32:
            raise ValueError
    except WRONG_SHAPE:
        raise archive.damaged(path, "its manifest has an unknown shape") from None
    return manifest, exported


async def _import(
    context: PoolContext,
    path: str,
    manifest: Manifest,
    new: NewSession,
    cwd: str | None,
    stale: bool,
    runner: Runner,
) -> None:
    await free_id(context, runner)
    new = with_folder(context, new, cwd, manifest.has_work_folder)
    unpack_in = new.own_folder
    if cwd and manifest.has_work_folder:  # A failed import must erase nothing else of that folder.
        unpack_in = os.path.join(cwd, f".importing-{uuid.uuid4().hex}")
    fill = partial(_fill, context, path, manifest, new, stale=stale, chose_cwd=bool(cwd))
    await create_whole(context, runner, replace(new, own_folder=unpack_in), fill)


async def free_id(context: PoolContext, runner: Runner) -> None:
    """Refuse an id that is in use, and erase what a failed try or delete has left of it."""
    row = await context.store.run(sessions.find, runner.id)
    if row and not row.erasing:
        raise InvalidRequest(
            f"the id {runner.id!r} is in use: delete that session, or pass another"
        )
    if row:
        await erase(context, row)
        runner.set_row(None)
        await context.store.scrub()


async def create_whole(
    context: PoolContext,
    runner: Runner,
    new: NewSession,
    fill: Callable[[SessionRow], Awaitable[SessionRow]],
) -> None:
    """Make a session that is marked as being erased until `fill` ends with `importing.finish`."""
    store = context.store
    begun = await store.run(importing.begin, context.folder, new)
    try:
        row = await fill(begun)
    except Exception as error:
        with suppress(PoolError):  # The next try or open erases whatever this leaves.
            await erase(context, begun)
            await store.scrub()
        if isinstance(error, OSError):
            raise StoreError(f"session {new.id!r} was not made: {error}") from None
        raise
    open_turns = await store.run(turns.still_open, row.number)
    runner.set_row(row)
    runner.reopen(open_turns)


async def store_rows(
    context: PoolContext, session: int, manifest: Manifest, *, owns_posts: bool
) -> PendingImport:
    """Move the rows from their file in the session's folder to the store, a few at a time."""
    pending = await context.store.run(importing.reserve_turns, session, manifest)
    with closing(importing.row_batches(context.folder, pending)) as batches:
        while (batch := await context.archive_threads.run(lambda: next(batches, None))) is not None:
            rows = batch if owns_posts else importing.without_posts(batch)
            await context.store.run(tables.insert_rows, session, rows)
            if any(values.get("files") and not values.get("rewound") for _, values in rows):
                pending = replace(pending, has_files=True)
    return pending


async def _fill(
    context: PoolContext,
    path: str,
    manifest: Manifest,
    new: NewSession,
    row: SessionRow,
    *,
    stale: bool,
    chose_cwd: bool,
) -> SessionRow:
    store, run = context.store, context.archive_threads.run
    try:
        bookmark = bookmarks.from_column(manifest.session["bookmark"])
        has_no_home = bookmark and bookmark.folder is None
        old_copy = (
            old_places.copy_folder(Path(), bookmark.conversation)
            if bookmark and has_no_home
            else None
        )
        await run(importing.extract, context.folder, path, row, str(old_copy or ""))
        owns_posts = new.route == manifest.session["route"]
        pending = await store_rows(context, row.number, manifest, owns_posts=owns_posts)
        if row.own_folder and chose_cwd:
            await run(importing.move_into, row.own_folder, new.cwd)
        has_sink = context.sink_client.sink is not None
        finish = partial(_finish, chose_cwd=chose_cwd, stale=stale, has_sink=has_sink)
        return await store.run(finish, context.folder, pending, new)
    except PoolError:
        raise
    except OSError as error:
        raise StoreError(f"{path} was not imported: {error}") from None
    except WRONG_SHAPE:
        problem = "a row is too large, or has an unknown shape or a path that leaves its folder"
        raise archive.damaged(path, problem) from None


def _finish(
    db: Db,
    folder: Folder,
    pending: PendingImport,
    new: NewSession,
    *,
    chose_cwd: bool,
    stale: bool,
    has_sink: bool,
) -> SessionRow:
    row = importing.finish(db, folder, pending, new, chose_cwd=chose_cwd)
    if row.damaged:
        raise ValueError("its session has an unknown shape")
    if not stale:
        return row
    for turn in turns.still_open(db, row.number):
        if (turn.not_before or 0) <= time.time():
            reply, _ = turns.end(db, row.number, turn.number, MAY_HAVE_RUN)
            storage.queue_reply(db, row.number, turn.number, reply, [], has_sink=has_sink)
    changes = "context_lost = NOT closed, last_handle = last_handle + ?"
    return sessions.update(db, row.number, changes, SKIPPED_HANDLES)


def with_folder(
    context: PoolContext, new: NewSession, cwd: str | None, has_work_folder: bool
) -> NewSession:
    """Choose the caller's folder, or else the old one if it exists, or else one of its own."""
    if cwd:
        if not os.path.isdir(cwd):
            raise InvalidRequest(f"the cwd {cwd} does not exist, or is no folder")
        return replace(new, cwd=cwd)
    if not has_work_folder and os.path.isabs(new.cwd) and os.path.isdir(new.cwd):
        return new
    own = context.work_folders.path_for(new.id)
    if own is None:
        return replace(new, cwd=homes.WORK)
    if os.path.lexists(own) and not (os.path.isdir(own) and not os.listdir(own)):
        raise InvalidRequest(f"{own} exists already: move it away, or pass another id or a cwd")
    return replace(new, cwd=own, own_folder=own)
