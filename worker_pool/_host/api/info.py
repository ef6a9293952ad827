"""Describes sessions to a caller."""

import glob
import time
from collections import deque

from worker_pool._core.status import Status
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.delays import explain_delay
from worker_pool._host.runtime.reopening import Unfinished, fill_from_row, reopened
from worker_pool._records import replace
from worker_pool._results import SessionInfo, State
from worker_pool._store import damage, homes, outbox
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.turns import OpenTurn
from worker_pool._store.values import from_json, to_datetime
from worker_pool._system.processes import Process


async def describe(
    registry: Registry, row: SessionRow, unfinished: Unfinished | None = None, *, memory: bool
) -> SessionInfo:
    """`unfinished` is what the store has of the session, for use if that is not in memory."""
    unsent = await _count_unsent(registry, row, unfinished)
    runner, folder = registry.find(row.id), registry.context.folder
    if row.damaged or (runner and runner.row_if_any and runner.row.damaged):
        return replace(_dormant(folder, row, unsent), delayed_by=f"The {damage.error(row.id)}.")
    if unfinished and not runner:
        return _in_backlog(registry, row, unfinished.turns, _dormant(folder, row, unsent))
    if not (runner and runner.status.active):
        return _dormant(folder, row, unsent)
    info, bookmark = runner.describe(_dormant(folder, runner.row, unsent)), runner.row.bookmark
    if not (memory and info.worker_pid):
        return info
    pattern = bookmark.pattern if bookmark else None
    return await registry.context.off_loop(lambda: _measured(info, pattern))


async def _count_unsent(registry: Registry, row: SessionRow, unfinished: Unfinished | None) -> int:
    """Count the unsent messages, with no query for a session that is known to have none."""
    context, runner = registry.context, registry.find(row.id)
    if runner is None:
        return unfinished.unsent if unfinished else 0
    if not runner.sender.idle or row.number in context.sink_client.left_by_earlier_pool:
        return await context.store.run(outbox.count_messages, row.number)
    return 0


def _in_backlog(
    registry: Registry, row: SessionRow, turns: list[OpenTurn], dormant: SessionInfo
) -> SessionInfo:
    left = reopened(turns, was_live=False, now=time.time())
    status = Status(queue=deque(left.queued), scheduled=left.scheduled, in_backlog=True)
    fill_from_row(status, row, registry.context.agents).draining = registry.is_draining
    return replace(dormant, queued=len(left.queued), delayed_by=explain_delay(status, None, None))


def _dormant(folder: Folder, row: SessionRow, unsent: int) -> SessionInfo:
    session = folder.session_path(row.number)
    has_home = row.pane is None and not row.shares_home
    return SessionInfo(
        id=row.id,
        agent=row.agent,
        cwd=folder.cwd(row.number, row.cwd),
        home=f"{session}/{homes.HOME}" if has_home else None,
        route=row.route,
        state=State.DORMANT,
        generation=row.generation,
        worker_pid=None,
        cli_pid=None,
        memory_bytes=None,
        queued=0,
        suspend_pending_since=None,
        last_active=to_datetime(row.last_active),
        transcript_path=row.bookmark.moved_to(session).path if row.bookmark else None,
        usage=row.usage,
        options=from_json(row.options_json),
        unsent=unsent,
        context_tokens=row.context_tokens,
        context_limit=row.context_limit,
        last_error=row.last_error,
    )


def _measured(info: SessionInfo, pattern: str | None) -> SessionInfo:
    """Add what takes I/O to learn. An adopted CLI is no descendant of its worker."""
    roots = (Process.find(pid) for pid in (info.worker_pid, info.cli_pid) if pid)
    path = info.transcript_path or (pattern and next(glob.iglob(pattern), None))
    try:
        tree = {process for root in roots if root for process in root.tree()}
        memory_bytes = sum(process.memory_bytes() for process in tree)
    except OSError:  # The host is out of descriptors.
        memory_bytes = None
    return replace(info, memory_bytes=memory_bytes, transcript_path=path)
