"""A node's sink and approver, whose work is leased to the bots that poll for it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from worker_pool import ApprovalRequest, AskUser, InvalidRequest, Message, NoListener, Reply
from worker_pool._operations.outbox import Outbox
from worker_pool._operations.responses import ApprovalItem, Item
from worker_pool._tasks import Changes
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._wire import LEASE_S, POLL_S, SinkSettings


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
                approvals=settings.approvals,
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

    async def approval(self, request: ApprovalRequest) -> str | None:
        if not self._is_wanted(ApprovalItem):
            raise InvalidRequest("no bot's sink has an approval()")
        return await super().approval(request)

    async def approval_ended(
        self, request: ApprovalRequest, allowed: bool, platform_id: str | None
    ) -> None:
        with self._sending_for(request.session_id):
            await super().approval_ended(request, allowed, platform_id)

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


@dataclass
class _ApproverCall:
    request: ApprovalRequest
    asks_user: asyncio.Event = field(default_factory=asyncio.Event)
    bot: str | None = None
    lease_ends_at: float = 0


class NodeApprovals:
    """Leases each call of the approver to one bot at a time, so that a person is asked once.

    The bot decides with `Pool.answer`, which cancels the call, or has it return `AskUser`.
    """

    def __init__(self) -> None:
        self._calls: dict[str, _ApproverCall] = {}
        self._changes = Changes()

    async def __call__(self, request: ApprovalRequest) -> AskUser:
        call = self._calls[request.id] = _ApproverCall(request)
        self._changes.notify()
        try:
            await call.asks_user.wait()
            return AskUser()
        finally:
            del self._calls[request.id]
            self._changes.notify()

    async def ask_user(self, id: str) -> None:
        if call := self._calls.get(id):
            call.asks_user.set()

    async def poll(self, bot: str, holding: list[str]) -> list[ApprovalRequest]:
        """Return all that this bot should be asking, as soon as that differs from `holding`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_S):
                await self._changes.until(lambda: self._lease(bot).keys() != set(holding))
        return [*self._lease(bot).values()]

    def _lease(self, bot: str) -> dict[str, ApprovalRequest]:
        now = time.monotonic()
        for call in self._calls.values():
            if call.bot == bot or call.lease_ends_at < now:
                if call.bot not in (bot, None):
                    call.request = replace(call.request, redelivered=True)
                call.bot, call.lease_ends_at = bot, now + LEASE_S
        return {id: call.request for id, call in self._calls.items() if call.bot == bot}
