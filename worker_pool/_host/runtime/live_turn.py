"""A turn that is still open: its text so far, and the callers who wait for its end."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import islice

from worker_pool._errors import PoolError
from worker_pool._ipc.protocol import Compact, Prompt
from worker_pool._results import Progress, ProgressKind, Reply
from worker_pool._store.turns import OpenTurn
from worker_pool._tasks import Changes

MAX_UNREAD = 1000
"""A reader that falls further behind gets a `reset` and the whole text so far instead."""
MAX_STREAMED_CHARS = 16_000_000
"""Text beyond this length is not streamed, and comes with the turn's end."""
RESET = Progress(kind=ProgressKind.RESET)


class LiveTurn:
    def __init__(self, turn: OpenTurn) -> None:
        self.number, self.id, self.key = turn.number, turn.id, turn.prompt.key
        self.metadata_json, self.dispatched_at = turn.metadata_json, turn.dispatched_at
        self.prompt, self.not_before = turn.prompt, turn.not_before
        self.schema_json, self.deliver = turn.schema_json, turn.deliver
        self.prepared_message: Prompt | Compact | None = None
        """The message for the worker, if the commit that stored the turn also marked it as
        dispatched. It is None again once the message is sent."""
        self.abandoned = False
        """The pool closed before the turn ended, so only a later pool knows its outcome."""
        self._reply: Reply | None = None
        self._text: list[str] = []
        self._chars = 0
        self._recent: deque[Progress] = deque(maxlen=MAX_UNREAD)
        self._count = 0
        self._streamed, self._ended = Changes(), Changes()
        self._has_reader = False
        self._start_stream: Callable[[], None] | None = None

    def on_first_reader(self, start_stream: Callable[[], None]) -> None:
        """Call `start_stream` when the stream gets its first reader, or now if it has one."""
        self._start_stream = start_stream
        if self._has_reader:
            start_stream()

    def progress(self, kind: ProgressKind, text: str = "") -> None:
        if kind is ProgressKind.TEXT and (not text or self._chars >= MAX_STREAMED_CHARS):
            return
        if kind is not ProgressKind.RESET or self._text:
            self._add(Progress(kind=kind, text=text))

    def end(self, reply: Reply) -> None:
        """End the stream so that its readers hold exactly the reply's text, if there is any."""
        so_far = "".join(self._text)
        if reply.text and not reply.text.startswith(so_far):
            self._add(RESET)
        if rest := reply.text[self._chars :]:
            self._add(Progress(kind=ProgressKind.TEXT, text=rest))
        self._reply = reply
        self._streamed.notify()
        self._ended.notify()

    @property
    def has_ended(self) -> bool:
        return self._reply is not None

    def abandon(self, error: PoolError) -> None:
        self.abandoned = True
        self._streamed.fail(error)
        self._ended.fail(error)

    async def reply(self) -> Reply:
        await self._ended.until(lambda: self._reply)
        assert self._reply
        return self._reply

    async def stream(self) -> AsyncIterator[Progress]:
        if self._start_stream and not (self._has_reader or self._reply):
            self._start_stream()
        self._has_reader = True
        seen, unread = self._count, self._text_so_far() + self._tool_in_use()
        while True:
            for progress in unread:
                yield progress
            await self._wait_for_more_than(seen)
            behind, seen = self._count - seen, self._count
            if not behind:
                return
            if behind > MAX_UNREAD:
                unread = [RESET, *self._text_so_far()]
            else:
                unread = list(islice(reversed(self._recent), behind))[::-1]

    async def _wait_for_more_than(self, seen: int) -> None:
        await self._streamed.until(lambda: self._count > seen or self._reply)

    def _text_so_far(self) -> list[Progress]:
        return [Progress(kind=ProgressKind.TEXT, text="".join(self._text))] if self._chars else []

    def _tool_in_use(self) -> list[Progress]:
        last = self._recent[-1] if self._recent and not self._reply else None
        return [last] if last and last.kind is ProgressKind.TOOL else []

    def _add(self, progress: Progress) -> None:
        if progress.kind is ProgressKind.RESET:
            self._text, self._chars = [], 0
        elif progress.kind is ProgressKind.TEXT:
            self._text.append(progress.text)
            self._chars += len(progress.text)
        self._recent.append(progress)
        self._count += 1
        self._streamed.notify()
