"""An approver that keeps each request until a client answers it."""

import asyncio
import itertools
from contextlib import suppress

from worker_pool import Allow, ApprovalRequest, Deny, InvalidRequest

MAX_REMEMBERED_IDS = 10_000


class ApprovalQueue:
    """Give it to `Pool` as its `approver`, and to `control.serve` as `approvals`.

    A request that nobody answers is denied after `approval_timeout_s`, as with any approver.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[ApprovalRequest, asyncio.Future[bool | Allow | Deny]]] = {}
        self._positions: dict[str, int] = {}
        """The order in which recent requests came. It outlasts them, so that `after` works."""
        self._counter = itertools.count(1)
        self._arrived = asyncio.Event()

    async def __call__(self, request: ApprovalRequest) -> bool | Allow | Deny:
        answer: asyncio.Future[bool | Allow | Deny] = asyncio.get_running_loop().create_future()
        self._waiting[request.id] = request, answer
        self._positions[request.id] = next(self._counter)
        if len(self._positions) > MAX_REMEMBERED_IDS + len(self._waiting):
            del self._positions[next(id for id in self._positions if id not in self._waiting)]
        self._arrived.set()
        try:
            return await answer
        finally:
            del self._waiting[request.id]

    async def waiting(
        self, *, wait_s: float = 0, after: str | None = None
    ) -> list[ApprovalRequest]:
        """Return the unanswered requests, oldest first. If there are none, wait up to `wait_s`.

        With `after`, only the requests that came after the one with that id count.
        """
        position = self._positions.get(after or "", 0)
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not self._since(position):
                    self._arrived.clear()
                    await self._arrived.wait()
        return self._since(position)

    def answer(self, id: str, answer: bool | Allow | Deny) -> bool:
        """Answer a request. Return False if it was answered or withdrawn already.

        An answer to a question that was not asked raises `InvalidRequest`, and the request waits.
        """
        if id not in self._waiting or (future := self._waiting[id][1]).done():
            return False
        asked = [question.text for question in self._waiting[id][0].questions]
        if asked and isinstance(answer, Allow) and not set(answer.answers or ()) <= set(asked):
            raise InvalidRequest(f"answers has a key that is no question's text: use {asked}")
        future.set_result(answer)
        return True

    def _since(self, position: int) -> list[ApprovalRequest]:
        return [
            request
            for request, answer in self._waiting.values()
            if not answer.done() and self._positions[request.id] > position
        ]
