"""Takes items from each node's outbox, and gives them to the bot's sink."""

import asyncio
import logging
import string
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

from worker_pool import InvalidRequest, Message, NoListener, PoolError, RetryLater, Sink, _traces
from worker_pool import _checks as checks
from worker_pool._delivery.listener import wait_for_listener
from worker_pool._delivery.rules import platform_id
from worker_pool._delivery.sink import implements
from worker_pool._operations import responses as items
from worker_pool._operations.errors import ERROR_CODES
from worker_pool._operations.outbox import LENGTHS
from worker_pool._operations.requests import LengthUnit
from worker_pool._operations.responses import FileChunk, Item
from worker_pool._recent import Recent
from worker_pool._tasks import NoAnswer, bounded
from worker_pool.cluster._client.link import RETRY_S, Link
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._router import HeldReceipt, held_receipt
from worker_pool.cluster._tasks import TaskOwner, for_each
from worker_pool.cluster._wire import POLL_S, SinkSettings, typed

log = logging.getLogger("worker_pool")

MAX_HELD_PER_NODE = 200
MAX_REMEMBERED = 10_000
MAX_RETRY_DELAY_S = 1e9
"""JSON has no infinity. The node cuts a delay to its own `retry_budget_s`."""
STOP_TIMEOUT_S = 30
LENGTH_SAMPLES = (
    string.printable,
    "é e\u0301 猫 😀 👩\u200d💻 🇫🇷\r\n",
    "https://example.com/a?b=1&c=2 http://example.com www.example.com me@example.com",
    "# Title\n\n- **bold** _it_ ~~no~~ `code` [a link](https://example.com)\n> quote\n```\nx\n```",
    "@name <@123> #tag :smile: /start <b>&amp;</b>",
    " word" * 2000,
)
WRONG_LENGTH = "the sink's length() must count characters, UTF-16 units or UTF-8 bytes"

Ack = dict[str, Any]


def settings_of(sink: Sink) -> SinkSettings:
    """Describe the sink to a node, which splits the replies. Raise if a node can't do that."""
    checks.sink(sink)
    if implements(sink, "split"):
        raise InvalidRequest(
            "a node can't call the sink's split(): use max_chars, markdown and length()"
        )
    for unit, length in LENGTHS.items():
        if all(sink.length(sample) == length(sample) for sample in LENGTH_SAMPLES):
            return SinkSettings(
                max_chars=sink.max_chars,
                markdown=bool(sink.markdown),
                length=cast(LengthUnit, unit),
                preview_every_s=sink.preview_every_s,
                previews=implements(sink, "preview"),
                typing=implements(sink, "typing"),
                approvals=implements(sink, "approval"),
            )
    raise InvalidRequest(WRONG_LENGTH)


def _is_split_wrongly(sink: Sink, text: str) -> bool:
    """No samples can show that the sink counts as the node does, so each piece is checked too."""
    length = sink.length(text)
    return length > sink.max_chars and length != LENGTHS[settings_of(sink).length](text)


@dataclass
class _SinkCall:
    receipt: HeldReceipt
    task: "asyncio.Task[Ack | None]"


class ItemTaker:
    """Use it with `async with`. Leaving lets the sink finish the items that it has."""

    def __init__(self, link: Link, sink: Sink) -> None:
        self._link, self._sink, self._tasks = link, sink, TaskOwner()
        self._calls: Recent[tuple[str, ...], _SinkCall] = Recent(MAX_REMEMBERED)
        """Recent calls of the sink. An item whose ack was lost is answered from here."""
        self._is_stopping = False
        self._listening: asyncio.Task[None] | None = None
        self._polls: dict[str, asyncio.Event] = {}
        """For each node that has a poll of ours, an event that is set when that poll has ended."""

    async def __aenter__(self) -> Self:
        self._following = self._link.follow_nodes(self._follow)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None or issubclass(kind, Exception):
                await self.stop()
        finally:
            self._following.cancel()
            await self._tasks.__aexit__()

    async def stop(self) -> None:
        """Take no more items, and wait for those that were taken."""
        self._is_stopping = True
        await for_each([*self._polls], self._end_poll)
        await self._tasks.wait(STOP_TIMEOUT_S)

    async def _end_poll(self, node: str) -> None:
        with suppress(PoolError, Unavailable, TimeoutError):
            async with asyncio.timeout(POLL_S):
                if ended := self._polls.get(node):
                    await self._link.try_node(node, "end_poll", bot=self._link.bot_id)
                    await ended.wait()

    async def _follow(self, node: str) -> None:
        holding: set[str] = set()
        while holding or not self._is_stopping:
            # While nobody listens, a poll takes nothing and only renews the leases.
            may_take = await self._has_listener(RETRY_S if holding else None)
            limit = MAX_HELD_PER_NODE - len(holding) if may_take and not self._is_stopping else 0
            try:
                await self._poll(node, holding, limit)
            except (Unavailable, PoolError) as error:
                if isinstance(error, InvalidRequest):
                    log.warning("no replies are taken from node %r: %s", node, error)
                    await asyncio.sleep(POLL_S)
                limit = 0
            if limit <= 0:
                await asyncio.sleep(RETRY_S)

    async def _has_listener(self, wait_s: float | None) -> bool:
        if self._listening is None or self._listening.done():
            self._listening = self._link.tasks.spawn(wait_for_listener(self._sink))
        done, _ = await asyncio.wait([self._listening], timeout=wait_s)
        return bool(done)

    async def _poll(self, node: str, holding: set[str], limit: int) -> None:
        settings = settings_of(self._sink)
        fields = {name: getattr(settings, name) for name in settings.__struct_fields__}
        ended = self._polls[node] = asyncio.Event()
        try:
            taken = await self._link.try_node(
                node,
                "take_items",
                bot=self._link.bot_id,
                settings=fields,
                holding=[*holding],
                limit=limit,
            )
            for data in taken["items"]:
                item: Item = typed(data, cast(Any, Item))
                holding.add(item.receipt)
                task = self._tasks.spawn(self._handle(node, item, taken["timeout_s"]))
                task.add_done_callback(lambda _, receipt=item.receipt: holding.remove(receipt))  # type: ignore[misc]
        finally:
            del self._polls[node]
            ended.set()

    async def _handle(self, node: str, item: Item, timeout_s: float) -> None:
        key = _identity(item)
        call = self._calls.get(key) if item.redelivered else None
        if call is None:
            receipt = HeldReceipt(item.receipt)
            call = _SinkCall(
                receipt, self._tasks.spawn(self._call_sink(node, item, receipt, timeout_s))
            )
            if key:
                self._calls[key] = call
        call.receipt.value = item.receipt
        ack = await asyncio.shield(call.task)
        if not (ack and ack["status"] == "sent") or isinstance(item, items.TurnEndedItem):
            self._calls.pop(key, None)
        if ack and ack["status"] == "no_listener":
            await self._end_poll(node)  # That poll would bring the item straight back.
        if ack and not isinstance(item, items.TypingItem):
            with suppress(PoolError):  # The node offers the item again.
                await self._link.call_node(node, "ack_item", receipt=item.receipt, **ack)

    async def _call_sink(
        self, node: str, item: Item, receipt: HeldReceipt, timeout_s: float
    ) -> Ack | None:
        """Return what to tell the node, or None to let the item's lease run out."""
        held_receipt.set(receipt)
        timeout_s = self._sink.call_timeout_s or timeout_s
        with ExitStack() as stack:
            if isinstance(item, items.SendFileItem):
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="worker-pool-"))
                try:
                    item.message = message = await self._with_local_file(node, item, Path(folder))
                except (PoolError, OSError) as error:
                    session_id = item.message.session_id
                    log.warning("a file of session %r was not fetched: %s", session_id, error)
                    return None
                timeout_s += message.file._upload_s if message.file else 0
            if isinstance(item, items.SendItem | items.SendFileItem):
                stack.enter_context(_traces.under(item.traceparent))
            return await _outcome(lambda: self._dispatch(item), timeout_s)

    async def _with_local_file(self, node: str, item: items.SendFileItem, folder: Path) -> Message:
        assert item.message.file
        file = replace(item.message.file, path=folder / item.message.file.path.name)
        with file.path.open("wb") as output:
            while (offset := output.tell()) < file.size:
                read = await self._link.call_node(
                    node, "read_file", receipt=item.receipt, offset=offset
                )
                if not await asyncio.to_thread(output.write, typed(read, FileChunk).data):
                    raise OSError("the node's copy is too short")
        return replace(item.message, file=file)

    def _dispatch(self, item: Item) -> Awaitable[object]:
        sink = self._sink
        match item:
            case items.SendItem() if _is_split_wrongly(sink, item.message.text):
                log.error("a message was not sent: %s", WRONG_LENGTH)
                raise InvalidRequest(WRONG_LENGTH)
            case items.SendItem():
                return sink.send(item.message)
            case items.SendFileItem():
                return sink.send_file(item.message)
            case items.EditItem():
                return sink.edit(item.message)
            case items.RecallItem():
                return sink.recall(item.message)
            case items.TurnEndedItem():
                return sink.turn_ended(item.reply, item.route)
            case items.ApprovalItem():
                return sink.approval(item.request)
            case items.ApprovalEndedItem():
                return sink.approval_ended(item.request, item.allowed, item.platform_id)
            case items.PreviewItem():
                return sink.preview(item.preview)
            case items.DiscardPreviewItem():
                return sink.discard_preview(item.preview)
            case items.TypingItem():
                return sink.typing(item.activity)


async def _outcome(call: Callable[[], Awaitable[object]], timeout_s: float) -> Ack | None:
    try:
        return {"status": "sent", "platform_id": platform_id(await bounded(call, timeout_s))}
    except NoAnswer:
        return {"status": "unconfirmed"}
    except RetryLater as error:
        after_s = min(error.after_s, MAX_RETRY_DELAY_S) if error.after_s > 0 else 0
        return {"status": "retry", "after_s": after_s}
    except NoListener as error:
        return {"status": "no_listener", "maybe_received": bool(error.maybe_received)}
    except Exception as error:
        # Any other exception's text stays here, since it may hold the platform's secrets.
        log.warning("the sink failed with %s", type(error).__name__)
        code = next((code for kind, code in ERROR_CODES.items() if isinstance(error, kind)), "")
        message = str(error) if code else f"the sink failed with {type(error).__name__}"
        return {"status": "failed", "error": {"error": code or "sink_failed", "message": message}}


def _identity(item: Item) -> tuple[str, ...]:
    """Return what stays the same when the item is offered again, or () if a repeat is harmless."""
    if isinstance(item, items.SendItem | items.SendFileItem):
        return "message", item.message.session_id, item.message.key
    if isinstance(item, items.ApprovalItem):
        return "approval", item.request.id
    if isinstance(item, items.TurnEndedItem):
        return "turn", item.reply.session_id, item.reply.turn_id
    return ()
