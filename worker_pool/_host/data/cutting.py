"""Cuts a transcript at its bookmark, after a rewind or in a backup, before any worker reads it."""

from contextlib import suppress

from worker_pool._branching import cutting
from worker_pool._host.context import PoolContext
from worker_pool._ipc.protocol import Bookmark
from worker_pool._store import branches
from worker_pool._store.sessions import SessionRow
from worker_pool._system.tree import Tree


async def finish_cut(context: PoolContext, row: SessionRow) -> SessionRow:
    """If the CLI's files can't be cut at the bookmark, the history is handed over instead."""
    if not (row.cut_due and (bookmark := row.bookmark)):
        return row

    def cut() -> Bookmark | None:
        with suppress(FileNotFoundError), Tree(context.folder.session_path(row.number)) as session:
            return cutting.cut(session, bookmark)
        return None

    after = await context.file_threads.run(cut)
    return await context.store.run_until_done(
        branches.set_context, row.number, after, cut_due=False
    )
