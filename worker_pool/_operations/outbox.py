"""A sink whose calls are taken and acknowledged by clients in other processes.

The items stay in the pool's store, which also keeps their order. This sink holds only the calls
that the pool is making now. Each call waits briefly to be taken, and then for its lease.
"""

import asyncio
import contextvars
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from worker_pool import (
    Activity,
    ApprovalRequest,
    File,
    InvalidRequest,
    Message,
    NoListener,
    Preview,
    Reply,
    RetryLater,
    Sink,
    _traces,
)
from worker_pool._operations import responses as items
from worker_pool._operations.requests import MAX_LEASE_S, LengthUnit
from worker_pool._operations.responses import Item
from worker_pool._recent import Recent

PICKUP_S = 2
"""An item that no client takes in this time goes back to the store, or is dropped as stale."""
EDIT_PICKUP_S = 30
"""An edit or a recall is not stored, so its caller waits this long for a client."""
EDIT_OFFERS = 3
PREVIEW_LEASE_S = 3
"""A reply waits for its preview, so a client that ignores previews must not hold one for long."""
FETCH_S = 0.25
"""The pool gets this long to fetch an item from its store, after a client has come for it."""
APPROVALS_WANTED_S = 60
"""A client that takes approvals is waited for this long, though other clients go on polling."""
MAX_REMEMBERED = 10_000
LENGTHS: dict[str, Callable[[str], int]] = {
    "chars": len,
    "utf16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf8": lambda text: len(text.encode()),
}


class ClientFailed(Exception):
    """The client acknowledged the item as `failed`."""


@dataclass(eq=False)
class _Offer:
    """One call of the sink. `result` ends it, and `timer` fails it if no client does."""

    item: Item
    result: "asyncio.Future[str | None]"
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    timer: asyncio.TimerHandle | None = None
    taken: bool = False

    def expire_after(self, seconds: float) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = asyncio.get_running_loop().call_later(seconds, self.expire)

    def expire(self) -> None:
        if not self.result.done():
            self.result.set_exception(NoListener(maybe_received=self.taken))


class Outbox(Sink):
    """Give it to `Pool` as its `sink`, and to `control.serve` as `outbox`.

    `length` is how the platform counts toward `max_chars`: in characters, or in units of UTF-16
    or UTF-8. While no client takes items they stay in the store, and nothing times out.
    """

    call_timeout_s = EDIT_OFFERS * (EDIT_PICKUP_S + MAX_LEASE_S) + 1
    _asks_without_approver = False

    def __init__(
        self, *, max_chars: int = 4000, markdown: bool = False, length: LengthUnit = "chars"
    ) -> None:
        self.configure(max_chars=max_chars, markdown=markdown, length=length)
        self._offers: dict[str, _Offer] = {}
        self._senders: dict[asyncio.Future[None], None] = {}
        """The pool's calls of `wait_for_listener`, oldest first."""
        self._polls = 0
        self._changed = asyncio.Event()
        self._wanted_until: dict[type, float] = {}
        self._expired_previews: Recent[str, Preview] = Recent(MAX_REMEMBERED)
        """By receipt, the first previews whose ids may still come."""

    # The client's side.

    def configure(self, *, max_chars: int, markdown: bool, length: LengthUnit) -> None:
        """Set how the texts that are not yet split will be."""
        if length not in LENGTHS:
            raise InvalidRequest(f"length must be one of {', '.join(LENGTHS)}, not {length!r}")
        self.max_chars, self.markdown, self._length = max_chars, markdown, LENGTHS[length]

    async def take(
        self,
        *,
        wait_s: float = 30,
        limit: int = 10,
        lease_s: float = 60,
        previews: bool = True,
        typing: bool = True,
        approvals: bool = False,
    ) -> list[Item]:
        """Lease up to `limit` items, waiting up to `wait_s` for the first."""
        wanted = {items.PreviewItem: previews, items.TypingItem: typing}
        deadline = time.monotonic() + max(wait_s, FETCH_S if self._senders else 0)
        for kind in (kind for kind, is_wanted in wanted.items() if is_wanted):
            self._wanted_until[kind] = max(self._wanted_until.get(kind, 0), deadline + PICKUP_S)
        wanted |= {items.ApprovalItem: approvals, items.ApprovalEndedItem: approvals}
        if approvals:
            self._wanted_until[items.ApprovalItem] = deadline + APPROVALS_WANTED_S
        self._polls += 1
        try:
            while True:
                ready = [one for one in self._untaken() if wanted.get(type(one.item), True)]
                self._admit_senders(limit - len(ready))
                if ready or (left_s := deadline - time.monotonic()) <= 0:
                    return [self._lease(offer, lease_s) for offer in ready[:limit]]
                self._changed.clear()
                with suppress(TimeoutError):
                    # An admitted sender may make no call, and the next ones must not wait for it.
                    async with asyncio.timeout(min(left_s, FETCH_S) if self._senders else left_s):
                        await self._changed.wait()
        finally:
            self._polls -= 1

    def ack(
        self,
        receipt: str,
        status: Literal["sent", "failed", "retry"],
        *,
        platform_id: str | int | None = None,
        after_s: float = 0,
    ) -> None:
        """End an item's lease. A receipt that is used up or unknown is ignored."""
        id = None if platform_id is None else str(platform_id)
        offer = self._offers.get(receipt)
        if offer is None or offer.result.done():
            if (preview := self._expired_previews.pop(receipt, None)) and id and status == "sent":
                # The pool never learned this id, so no reply will replace the message.
                late = items.DiscardPreviewItem(preview=replace(preview, platform_id=id))
                self._add(late, EDIT_PICKUP_S)
        elif status == "sent":
            offer.result.set_result(id)
        else:
            offer.result.set_exception(RetryLater(after_s) if status == "retry" else ClientFailed())

    def file(self, receipt: str) -> File | None:
        """Return the file of a `send_file` item whose lease lasts."""
        offer = self._offers.get(receipt)
        item = offer.item if offer else None
        return item.message.file if isinstance(item, items.SendFileItem) else None

    def context(self, receipt: str) -> contextvars.Context:
        """Return a context in which the pool takes a call as made by the sink, for this item."""
        offer = self._offers.get(receipt)
        return offer.context.copy() if offer else contextvars.copy_context()

    def release_all(self) -> None:
        """Give every item back to the pool, since no client can acknowledge it any more."""
        for offer in self._offers.values():
            offer.expire()

    # The pool's side.

    def length(self, text: str) -> int:
        return self._length(text)

    async def wait_for_listener(self) -> None:
        if self._polls and not self._senders:
            return
        admitted = asyncio.get_running_loop().create_future()
        self._senders[admitted] = None
        try:
            await admitted
        finally:
            self._senders.pop(admitted, None)

    async def send(self, message: Message) -> str | None:
        return await self._add_message(items.SendItem, message)

    async def send_file(self, message: Message) -> str | None:
        return await self._add_message(items.SendFileItem, message)

    async def edit(self, message: Message) -> None:
        await self._offer_repeatedly(items.EditItem, message)

    async def recall(self, message: Message) -> None:
        await self._offer_repeatedly(items.RecallItem, message)

    async def turn_ended(self, reply: Reply, route: str) -> None:
        await self._add(
            items.TurnEndedItem(reply=reply, route=route, redelivered=reply.redelivered)
        )

    async def approval(self, request: ApprovalRequest) -> str | None:
        """If no client takes approvals, the request stays open for those that list them."""
        if not self._is_wanted(items.ApprovalItem):
            return None
        return await self._add(items.ApprovalItem(request=request, redelivered=request.redelivered))

    async def approval_ended(
        self, request: ApprovalRequest, allowed: bool, platform_id: str | None
    ) -> None:
        if self._is_wanted(items.ApprovalItem):
            ended = items.ApprovalEndedItem(
                request=request,
                allowed=allowed,
                platform_id=platform_id,
                redelivered=request.redelivered,
            )
            await self._add(ended)

    async def preview(self, preview: Preview) -> str | None:
        if not self._is_wanted(items.PreviewItem):
            return preview.platform_id
        item = items.PreviewItem(preview=preview)
        try:
            return await self._add(item) or preview.platform_id
        except (NoListener, asyncio.CancelledError) as error:
            if preview.platform_id is None:
                self._expired_previews[item.receipt] = preview
            if isinstance(error, NoListener):
                return preview.platform_id
            raise

    async def discard_preview(self, preview: Preview) -> None:
        await self._add(items.DiscardPreviewItem(preview=preview))

    async def typing(self, activity: Activity) -> None:
        if self._is_wanted(items.TypingItem):
            await self._add(items.TypingItem(activity=activity))

    def _add_message(
        self, kind: type[items.SendItem | items.SendFileItem], message: Message
    ) -> "asyncio.Future[str | None]":
        again, span = message.redelivered, _traces.current()
        return self._add(kind(message=message, redelivered=again, traceparent=span))

    def _add(self, item: Item, pickup_s: float = PICKUP_S) -> "asyncio.Future[str | None]":
        """Offer an item. The future gives its platform id, and cancelling it withdraws the item."""
        item.receipt = uuid.uuid4().hex
        offer = self._offers[item.receipt] = _Offer(
            item, asyncio.get_running_loop().create_future()
        )
        offer.expire_after(pickup_s)
        offer.result.add_done_callback(lambda _: self._remove(offer))
        self._changed.set()
        return offer.result

    def _remove(self, offer: _Offer) -> None:
        del self._offers[offer.item.receipt]
        if offer.timer:
            offer.timer.cancel()
        if not offer.result.cancelled():
            offer.result.exception()  # Nothing awaits the discarding of a late preview.

    async def _offer_repeatedly(
        self, kind: type[items.EditItem | items.RecallItem], message: Message
    ) -> None:
        for number in range(1, EDIT_OFFERS + 1):
            message = replace(message, redelivered=number > 1)
            try:
                await self._add(kind(message=message, redelivered=number > 1), EDIT_PICKUP_S)
            except NoListener as error:
                if number == EDIT_OFFERS or not error.maybe_received:
                    raise
            else:
                return

    def _untaken(self) -> list[_Offer]:
        return [one for one in self._offers.values() if not (one.taken or one.result.done())]

    def _admit_senders(self, count: int) -> None:
        while count > 0 and self._senders:
            del self._senders[admitted := next(iter(self._senders))]
            if not admitted.done():
                admitted.set_result(None)
                count -= 1

    def _lease(self, offer: _Offer, lease_s: float) -> Item:
        offer.taken = True
        if isinstance(offer.item, items.TypingItem):
            offer.result.set_result(None)
        elif isinstance(offer.item, items.PreviewItem):
            offer.expire_after(min(lease_s, PREVIEW_LEASE_S))
        else:
            offer.expire_after(min(lease_s, MAX_LEASE_S))
        return offer.item

    def _is_wanted(self, kind: type) -> bool:
        return time.monotonic() < self._wanted_until.get(kind, 0)
