"""A view of a pool's open requests, for clients that poll for them."""

import asyncio
import itertools
from contextlib import suppress

from worker_pool import ApprovalRequest, AskUser, Pool
from worker_pool._approvals import LeaveOpen

MAX_REMEMBERED_IDS = 10_000


class ApprovalQueue:
    """Give it to `Pool` as its `approver`, and to `control.serve` as `approvals`.

    It leaves each request open for a client to answer, until the request expires.
    """

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        """The order in which recent requests were listed. It outlasts them, so `after` works."""
        self._counter = itertools.count(1)
        self._arrived = asyncio.Event()

    async def __call__(self, request: ApprovalRequest) -> AskUser:
        self._arrived.set()
        return LeaveOpen()

    async def waiting(self, pool: Pool, wait_s: float, after: str | None) -> list[ApprovalRequest]:
        """Return the open requests, oldest first. If there are none, wait up to `wait_s`.

        With `after`, only the requests that came after the one with that id count.
        """
        deadline = asyncio.get_running_loop().time() + wait_s
        with suppress(TimeoutError):
            while not (found := self._since(await pool.approvals(), after)):
                self._arrived.clear()
                async with asyncio.timeout_at(deadline):
                    await self._arrived.wait()
        return found

    def _since(self, requests: list[ApprovalRequest], after: str | None) -> list[ApprovalRequest]:
        for request in requests:  # An open request moves to the end, so it is the last to go.
            self._positions[request.id] = self._positions.pop(request.id, 0) or next(self._counter)
        while len(self._positions) > MAX_REMEMBERED_IDS + len(requests):
            del self._positions[next(iter(self._positions))]
        position = self._positions.get(after or "", 0)
        later = [one for one in requests if self._positions[one.id] > position]
        return sorted(later, key=lambda one: self._positions[one.id])
