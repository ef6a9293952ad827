"""Lists a pool's sessions, whole or a page at a time."""

from bisect import bisect_right
from collections.abc import AsyncIterator

from worker_pool._errors import InvalidRequest
from worker_pool._host.api import info
from worker_pool._host.registry import Registry
from worker_pool._host.runtime import reopening
from worker_pool._host.runtime.reopening import Found
from worker_pool._recent import Recent
from worker_pool._results import SessionInfo, State
from worker_pool._store import sessions
from worker_pool._tasks import paced

ROWS_PER_QUERY = 200
REMEMBERED_PAGES = 1000


class SessionLister:
    def __init__(self) -> None:
        self._page_ends: Recent[str, int] = Recent(REMEMBERED_PAGES)
        """The number of the last session of each recent page, which its caller may then delete."""

    async def page(
        self,
        registry: Registry,
        *,
        live_only: bool,
        active_only: bool,
        closed: bool,
        memory: bool,
        after: str | None,
        limit: int | None,
    ) -> list[SessionInfo]:
        start = 0 if after is None else await self._number_of(registry, after)
        if not (live_only or active_only):
            rows = stored_rows(registry, start, closed=closed, limit=limit)
        elif closed:
            return []
        else:
            rows = _active_rows(registry, start, live_only=live_only)
        page: list[SessionInfo] = []
        async for row, unfinished in rows:
            if len(page) == limit:
                break
            described = await info.describe(registry, row, unfinished, memory=memory)
            if not (live_only and described.state is State.DORMANT):
                page.append(described)
                start = row.number
        if page and limit:
            self._page_ends[page[-1].id] = start
        return page

    async def _number_of(self, registry: Registry, id: str) -> int:
        if row := await registry.context.store.run(sessions.find, id):
            return row.number
        if id in self._page_ends:
            return self._page_ends[id]
        raise InvalidRequest(f"there is no session {id!r} to list after: begin at the first page")


async def stored_rows(
    registry: Registry, after: int = 0, *, closed: bool = False, limit: int | None = None
) -> AsyncIterator[Found]:
    """Yield the rows after this number, oldest first, in short queries that delay no other."""
    store, left = registry.context.store, 2**63 if limit is None else limit
    while rows := await store.run(reopening.page, after, min(left, ROWS_PER_QUERY), closed=closed):
        after, left = rows[-1][0].number, left - len(rows)
        async for found in paced(rows):
            yield found


async def _active_rows(registry: Registry, after: int, *, live_only: bool) -> AsyncIterator[Found]:
    """Yield the sessions with a worker or an open turn, which are in memory or in the backlog.

    The live ones are picked at one instant, or a list could have two that held one slot in turn.
    """
    waiting = [] if live_only else await registry.backlog.with_prompts()
    in_memory: dict[int, Found] = {
        one.row.number: (one.row, None)
        for one in registry.runners
        if one.status.worker or (one.open_turns and not live_only)
    }
    numbers = sorted({*waiting, *in_memory})
    for start in range(bisect_right(numbers, after), len(numbers), ROWS_PER_QUERY):
        batch = numbers[start : start + ROWS_PER_QUERY]
        found = {number: in_memory[number] for number in batch if number in in_memory}
        if on_disk := [number for number in batch if number not in found]:
            stored = await registry.context.store.run(reopening.numbered, on_disk)
            found |= {row.number: (row, left) for row, left in stored if left and left.turns}
        async for number in paced(sorted(found)):
            yield found[number]
