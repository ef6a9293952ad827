"""A node's sink and approver, whose work is leased to the bots that poll for it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from worker_pool import ApprovalRequest, Message, NoListener, Reply
from worker_pool._operations.approvals import ApprovalQueue
from worker_pool._operations.outbox import Outbox
from worker_pool._operations.responses import Item
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._wire import LEASE_S, POLL_S, SinkSettings

APPROVAL_POLL_S = 0.25


class NodeOutbox(Outbox):
    """Leases are short and each poll renews them, so a dead bot's items are soon offered again."""

    def __init__(self, find: Callable[[str], Resident | None]) -> None:
        super().__init__()
        self._find = find
        self._polls_by_bot: dict[str, asyncio.Task[list[Item]]] = {}

    async def poll(
        self, bot: str, settings: SinkSettings, holding: list[str], limit: int
    ) -> list[Item]:
        self.configure(
            max_chars=settings.max_chars, markdown=settings.markdown, length=settings.length
        )
        self.preview_every_s = settings.preview_every_s
        for receipt in holding:
            if offer := self._offers.get(receipt):
                offer.expire_after(LEASE_S)
        if limit <= 0:
            return []
        self.end_poll(bot)  # The answer to an earlier poll would reach nobody.
        taking = self._polls_by_bot[bot] = asyncio.create_task(
            self.take(
                wait_s=POLL_S,
                limit=limit,
                lease_s=LEASE_S,
                previews=settings.previews,
                typing=settings.typing,
            )
        )
        try:
            await asyncio.wait([taking])
        finally:
            taking.cancel()
            if self._polls_by_bot.get(bot) is taking:
                del self._polls_by_bot[bot]
        return [] if taking.cancelled() else taking.result()

    def end_poll(self, bot: str) -> None:
        if taking := self._polls_by_bot.get(bot):
            taking.cancel()

    def fail(self, receipt: str, error: Exception | None) -> None:
        """Make the pool's call raise the error. With None it gets no answer, so is unconfirmed."""
        if (offer := self._offers.get(receipt)) and not offer.result.done():
            if error is None:
                offer.result.cancel()
            else:
                offer.result.set_exception(error)

    async def send(self, message: Message) -> str | None:
        with self._sending_for(message.session_id):
            return await super().send(message)

    async def send_file(self, message: Message) -> str | None:
        with self._sending_for(message.session_id):
            return await super().send_file(message)

    async def turn_ended(self, reply: Reply, route: str) -> None:
        with self._sending_for(reply.session_id):
            await super().turn_ended(reply, route)

    @contextmanager
    def _sending_for(self, session_id: str) -> Iterator[None]:
        """During a move two nodes have the item, and only the one that ends as home may send it."""
        resident = self._find(session_id)
        if resident is None:
            yield
        elif resident.in_transit:
            raise NoListener
        else:
            with resident.changing():
                yield


class NodeApprovals(ApprovalQueue):
    """Gives each request to one bot at a time, so that a person is asked once."""

    def __init__(self) -> None:
        super().__init__()
        self._leases: dict[str, tuple[str, float]] = {}
        """By request, the bot that has it and the time when its lease ends."""

    async def poll(self, bot: str, holding: list[str]) -> list[ApprovalRequest]:
        """Return all that this bot should be asking, as soon as that differs from `holding`."""
        deadline = time.monotonic() + POLL_S
        while True:
            waiting, now = await self.waiting(), time.monotonic()
            before, self._leases = self._leases, {}
            for request in waiting:
                holder, until = before.get(request.id, (bot, 0))
                is_free = holder == bot or until < now
                self._leases[request.id] = (bot, now + LEASE_S) if is_free else (holder, until)
            mine = [request for request in waiting if self._leases[request.id][0] == bot]
            if {request.id for request in mine} != set(holding) or now >= deadline:
                return mine
            if waiting:
                await self.waiting(wait_s=APPROVAL_POLL_S, after=waiting[-1].id)
            else:
                await self.waiting(wait_s=deadline - now)
