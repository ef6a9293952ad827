"""Delivers one session's outbox to the sink, in order, whatever becomes of its workers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

from worker_pool._delivery import rules, storage
from worker_pool._delivery.calls import OutboxCalls
from worker_pool._delivery.client import SinkClient
from worker_pool._delivery.files import NewFile
from worker_pool._delivery.listener import ListenerWait
from worker_pool._delivery.outgoing import OutgoingFiles
from worker_pool._delivery.preview import LivePreviews
from worker_pool._delivery.sink import MessageKind, NoListener, Sink, implements
from worker_pool._delivery.storage import OutboxItem, Selection, SendResult, SettledMessage
from worker_pool._delivery.waiters import DeliveryWaiters
from worker_pool._errors import PoolClosed, PoolError
from worker_pool._results import Delivery, DeliveryStatus, Reply
from worker_pool._store import outbox
from worker_pool._store.messages import MessageRow
from worker_pool._store.requests import RequestRow
from worker_pool._tasks import Changes, NoAnswer


class OutboxSender:
    """Offers each item of one session's outbox to the sink, and records the result.

    An item is a message, a request, or a turn end, which stands for a call of `Sink.turn_ended`. It
    has settled when its result is stored. A `session` argument is the session's stored number.

    The sink may call its own session, and must never be left waiting for itself. Two rules prevent
    that. A call from inside `Sink.send` never waits for the outbox. And while `Sink.turn_ended`
    runs, later messages go ahead as soon as somebody waits for one of them, because that somebody
    may be `turn_ended` itself.
    """

    def __init__(
        self, sink_client: SinkClient, session_id: str, on_change: Callable[[], None]
    ) -> None:
        self._client, self._store = sink_client, sink_client.store
        self._on_change = on_change
        self._session = 0
        self._changes = Changes()
        self._calls = OutboxCalls(sink_client, session_id)
        self._waiters = DeliveryWaiters(sink_client, session_id, self._calls, self.wake)
        self._listener = ListenerWait(self._changes, self._notify)
        self._split_in_order = asyncio.Lock()
        self._files = OutgoingFiles(self._store)
        self.previews = LivePreviews(sink_client, self._may_preview)
        self.on_request_not_shown: Callable[[str], None] = lambda id: None
        self._is_hurried = False
        self._send_task: asyncio.Task[None] | None = None
        self._turn_end_task: asyncio.Task[None] | None = None
        self._sweep_task: asyncio.Task[None] | None = None
        """The session stays in memory for this, or it could remove what the next sender saves."""
        self._has_work = False
        """True if the outbox may hold an item that has not been taken."""
        self._skipped_turn_ends = False
        """True if a query skipped the turn ends, because the sink was still handling one."""
        self._paused = self._pool_is_closing = False
        self._may_retry = True
        self._first_refused_at: dict[int, float] = {}
        """By outbox number. It is not stored, so the time between two pools uses no budget."""
        self._being_queued = 0

    @property
    def idle(self) -> bool:
        has_task = self._send_task or self._turn_end_task or self._sweep_task
        return not (has_task or self._has_work or self._being_queued)

    @property
    def blocked(self) -> bool:
        """True if the outbox can't move: it is paused with no call under way, or nobody listens."""
        return self._listener.absent or (
            self._paused and not (self._send_task or self._turn_end_task)
        )

    @property
    def lacks_listener(self) -> bool:
        return self._listener.absent_for_all

    @property
    def within_sink(self) -> bool:
        return self._calls.within_sink

    def wake(self, session: int) -> None:
        """Look for new items in the outbox of the session with this number."""
        self._session, self._has_work = session, True
        self._resume()

    def hurry(self) -> None:
        """Let what is queued pass a running `turn_ended`, which may be waiting for its effect."""
        self._is_hurried = self._has_work = True
        self._resume()

    def reopen(self, session: int) -> None:
        """Send what waits on disk, and remove the copies of files that a crash left unused."""
        if self._client.sink is None:
            self._client.left_by_earlier_pool.add(session)
        if self._store.folder.outgoing(session).exists():
            self._sweep_task = self._client.tasks.spawn(self._files.sweep(session))
            self._sweep_task.add_done_callback(self._task_done)
        self.wake(session)

    async def send(
        self,
        session: int,
        turn: int | None,
        kind: MessageKind,
        text: str,
        route: str,
        *,
        final: bool,
        files: Sequence[NewFile],
        call: str | None,
    ) -> list[Delivery]:
        """Queue a text and then the files, and wait until they have settled.

        `call` is the id by which a repeat of this send is known, if it has one.
        """

        async def queue() -> list[int]:
            try:
                async with self._split_in_order:
                    message = (session, turn, kind, await self._client.pieces(text, route), final)
                if not files:
                    self.wake(session)  # The commit that queues the text can then take it too.
                    return await self._store.run(storage.queue_messages, *message, call=call)
                max_bytes = self._client.limits.max_file_bytes
                async with self._files.saving(session, files, max_bytes) as saved:
                    return await self._store.run(storage.queue_messages, *message, saved, call=call)
            finally:
                self._being_queued -= 1
                self.wake(session)

        self._being_queued += 1  # A close or a delete waits for the split and the copies.
        return await self.settled(session, await self._client.tasks.finish(queue()))

    async def resend(self, session: int, handle: int) -> list[Delivery]:
        self.wake(session)
        handles = await self._store.run(storage.queue_again, session, handle)
        return await self._waiters.settled(session, handles, later_pieces=False)

    def announce(self, settled: list[SettledMessage]) -> None:
        self._waiters.announce(settled)

    async def settled(self, session: int, handles: list[int]) -> list[Delivery]:
        return await self._waiters.settled(session, handles)

    async def drain(self) -> None:
        """Wait until the outbox is empty or nobody listens.

        A call from inside the sink waits only for the messages that can go before it returns.
        """
        if self.within_sink:
            waiting = await self._store.run(outbox.waiting_handles, self._session)
            await self.settled(self._session, waiting)
            return
        self._resume()
        await self._changes.until(lambda: self.idle or (self._listener.absent and self._may_retry))

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Pause sending during the block, which begins once the send under way has settled.

        If that send is itself the caller, the block begins at once.
        """
        self._paused = True
        self._changes.notify()
        try:
            await self._changes.until(lambda: not self._send_task or self._calls.within_send)
            yield
        finally:
            self._paused = False
            self._resume()
            self._changes.notify()

    @contextmanager
    def without_retries(self) -> Iterator[None]:
        """In the block, an item gets one more try at once, and fails if nobody listens."""
        self._may_retry = False
        self._changes.notify()
        try:
            yield
        finally:
            self._may_retry = True

    def expect_close(self) -> None:
        """Note that the pool is closing, so that a `PoolClosed` from the sink fails no item."""
        self._pool_is_closing = True

    def abandon(self) -> None:
        """Stop for good, as the pool is closing. The next pool sends what is left."""
        self._paused = True
        failure = PoolClosed("the pool closed first: its next open sends what is left")
        self._waiters.failure = failure
        self._changes.fail(failure)
        self._waiters.wake_all()

    async def _may_preview(self, is_first: bool) -> None:
        # A new preview waits for the outbox, or its reply would stand above earlier messages.
        # A closing pool posts none, since it may be gone before the id comes back.
        await self._changes.until(
            lambda: not (self._paused or (is_first and (self._pool_is_closing or not self.idle)))
        )

    @property
    def _may_send(self) -> bool:
        is_awaited = self._waiters.count > 0 or self._is_hurried
        return not self._paused and (is_awaited or not self._turn_end_task)

    def _resume(self) -> None:
        if self._has_work and self._may_send and not self._send_task:
            self._send_task = self._client.tasks.spawn(self._send_all())
            self._send_task.add_done_callback(self._task_done)

    def _task_done(self, task: "asyncio.Task[None]") -> None:
        if task is self._send_task:
            self._send_task = None
            self._is_hurried &= self._has_work
        if task is self._turn_end_task:
            self._has_work |= self._skipped_turn_ends
            self._turn_end_task, self._skipped_turn_ends = None, False
        if task is self._sweep_task:
            self._sweep_task = None
        if task.cancelled() or task.exception():
            self._has_work = False
            if not self._waiters.failure:
                self._waiters.failure = PoolError("sending has stopped: see the host's log")
        self._resume()
        if self.idle:
            self._waiters.wake_all()
            self._listener.reset()
        self._notify()

    def _notify(self) -> None:
        """Wake all who wait for `idle` or `blocked`, here and in the session's runner."""
        self._changes.notify()
        self._on_change()

    async def _send_all(self) -> None:
        while self._has_work and self._may_send:
            self._has_work = False
            if (sink := self._client.sink) is None:
                self.announce(await self._store.run_until_done(storage.settle_all, self._session))
                if self._files.has_saved:
                    await self._files.sweep(self._session)
            else:
                await self._send_next(sink)

    async def _send_next(self, sink: Sink) -> None:
        store, session = self._store, self._session
        has_listener, selection = True, self._select(sink)
        if self._listener.is_needed(sink):
            if not await store.run_until_done(storage.next_row, session, selection):
                self._listener.reset()
                return
            has_listener = await self._listener.wait(sink, self._stops_waiting_for_listener)
            if self._paused:
                self._has_work = True
                return
        item = await store.run_until_done(storage.take_next, session, selection)
        while item:
            self._has_work |= not item.row.is_last
            if not has_listener:
                self._calls.log_failure(item, NoListener())
                await self._settle(item, SendResult(DeliveryStatus.FAILED))
                return
            item = await self._deliver(sink, item)

    def _select(self, sink: Sink) -> Selection:
        """Return which items the next query of the outbox may take."""
        if self._turn_end_task:
            self._skipped_turn_ends = True
            return Selection.MESSAGES
        # A preview may still be on its way to the chat, and its turn's end has to wait for it.
        if implements(sink, "turn_ended") or implements(sink, "preview"):
            return Selection.ALL
        return Selection.DROP_TURN_ENDS

    async def _deliver(self, sink: Sink, taken: OutboxItem) -> OutboxItem | None:
        """Give an item to the sink. Return the next item, if settling this one took it too."""
        if (item := await self._prepare(sink, taken)) is None:
            return None
        if isinstance(item.content, Reply):
            self._turn_end_task = self._client.tasks.spawn(self._deliver_turn_end(sink, item))
            self._turn_end_task.add_done_callback(self._task_done)
            return None
        suppressed = SendResult(DeliveryStatus.SUPPRESSED)
        if (result := suppressed if item.suppressed else await self._offer(sink, item)) is None:
            return None
        if not (self._has_work and self._may_send) or self._listener.is_needed(sink):
            return await self._settle(item, result)
        self._has_work = False
        return await self._settle(item, result, then_take=self._select(sink))

    async def _deliver_turn_end(self, sink: Sink, item: OutboxItem) -> None:
        if result := await self._offer(sink, item):
            await self._settle(item, result)

    def _stops_waiting_for_listener(self) -> bool:
        return self._paused or (self._listener.absent and not self._may_retry)

    async def _prepare(self, sink: Sink, item: OutboxItem) -> OutboxItem | None:
        """End the preview of the item's turn, and split its text if that is still to be done."""
        row, content, pieces = item.row, item.content, None
        turn = row.turn
        if isinstance(content, MessageRow):
            turn = content.turn if content.kind == "reply" else None
            if row.unsplit:
                split = await self._client.split(sink, content.text, row.route)
                pieces = split if split != [content.text] else None
        if preview := self.previews.of_turn(turn):
            await preview.finish()
        if not (preview or pieces):
            return item
        self._has_work |= bool(pieces)
        return await self._store.run_until_done(storage.reload, self._session, row, pieces)

    async def _offer(self, sink: Sink, item: OutboxItem) -> SendResult | None:
        """Call the sink. Return None if the item stays in the outbox, to be offered again."""
        try:
            returned = await self._calls.call(sink, self._session, item)
        except NoAnswer as error:
            self._listener.reset()
            self._calls.log_failure(item, error)
            return SendResult(DeliveryStatus.UNCONFIRMED)
        except Exception as error:
            if await self._wait_to_retry(item, error):
                self._has_work = True
                return None
            self._calls.log_failure(item, error)
            return SendResult(DeliveryStatus.FAILED)
        self._listener.reset()
        return SendResult(DeliveryStatus.SENT, rules.platform_id(returned))

    async def _wait_to_retry(self, item: OutboxItem, error: Exception) -> bool:
        """Wait until a refused item is due again and return True, or return False to give up."""
        if self._pool_is_closing and isinstance(error, PoolClosed):
            self.abandon()  # The pool itself refused a call by the sink, so the next pool retries.
            raise error
        if isinstance(error, NoListener) and self._may_retry:
            self._listener.refused()
            if not error.maybe_received:
                await self._store.run_until_done(outbox.put_back, item.row, count_try=False)
            return True
        self._listener.reset()
        now = time.monotonic()
        used_s = now - self._first_refused_at.setdefault(item.row.number, now)
        left_s = self._client.limits.retry_budget_s - used_s
        delay_s = rules.retry_delay_s(error, item.row.tries, left_s)
        if delay_s is None or not self._may_retry:
            return False
        if await self._store.run_until_done(outbox.put_back, item.row):
            with suppress(TimeoutError):  # A transfer ends the wait, since the route changes.
                async with asyncio.timeout(delay_s):
                    await self._changes.until(lambda: self._paused or not self._may_retry)
        return True

    async def _settle(
        self, item: OutboxItem, result: SendResult, *, then_take: Selection | None = None
    ) -> OutboxItem | None:
        """Record the result. Taking the next item in the same commit saves a sync."""
        self._first_refused_at.pop(item.row.number, None)
        settled, following = await self._store.run_until_done(
            storage.settle_and_take, self._session, item, result, then_take
        )
        if isinstance(item.content, Reply):
            self._has_work |= item.preview is not None  # The row stays, for `turn_ended`.
        elif isinstance(item.content, RequestRow):
            self._has_work = True  # The row stays if the request has ended meanwhile.
            if result.status is not DeliveryStatus.SENT:
                self.on_request_not_shown(item.content.id)
        elif item.content.file_json:
            await self._files.sweep(self._session)
        self.announce(settled)
        return following
