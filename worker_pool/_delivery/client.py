"""The pool's use of its sink: splitting texts, and turning stored rows into its calls."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import field

from worker_pool._delivery import approvals, storage
from worker_pool._delivery.files import SavedFile
from worker_pool._delivery.sink import File, Message, MessageKind, Preview, Sink, implements
from worker_pool._delivery.split import split_in_steps
from worker_pool._delivery.split.boundaries import Room
from worker_pool._delivery.storage import OutboxItem, Pieces
from worker_pool._errors import InvalidRequest
from worker_pool._events import Event
from worker_pool._limits import Limits
from worker_pool._records import record, replace
from worker_pool._store import messages
from worker_pool._store.messages import MessageRow
from worker_pool._store.requests import RequestRow
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Store
from worker_pool._store.values import from_json, handle_name
from worker_pool._tasks import Tasks, bounded

log = logging.getLogger("worker_pool")

STINT_S = 0.02


@record
class SinkClient:
    sink: Sink | None
    limits: Limits
    store: Store
    tasks: Tasks
    publish: Callable[[Event], None]
    off_loop: Callable[[Callable[[], bool]], Awaitable[bool]]
    left_by_earlier_pool: set[int] = field(default_factory=set)
    """If there is no sink, the numbers of the sessions whose messages may be waiting for one."""

    @property
    def timeout_s(self) -> float:
        """The time that a call of the sink may take."""
        own = None if self.sink is None else self.sink.call_timeout_s
        return own or self.limits.send_timeout_s

    @property
    def takes_approvals(self) -> bool:
        return self.sink is not None and implements(self.sink, "approval")

    async def pieces(self, text: str, route: str) -> Pieces:
        """Split a text now, or leave it whole if the sink that will take it is not there yet."""
        if not text or text.isspace():
            return []
        if self.sink is None or implements(self.sink, "wait_for_listener"):
            return text
        return await self.split(self.sink, text, route)

    async def split(self, sink: Sink, text: str, route: str) -> list[str]:
        """Split a text as the sink wishes. This never raises, and never loses the text."""
        if implements(sink, "split"):
            with _logging_failure():
                return _checked(sink.split(text, route))
        with _logging_failure():
            return await self.default_split(sink, text)
        return [text]

    async def default_split(self, sink: Sink, text: str) -> list[str]:
        """Do what `Sink.split` does, on a thread, in short stints between which others may work."""
        room = Room(sink.max_chars, sink.length)
        if len(text) <= room.max_chars and room.fits(text):
            return [text]
        steps, pieces = split_in_steps(text, room, markdown=sink.markdown), []

        def has_more_after_a_stint() -> bool:
            until = time.monotonic() + STINT_S
            for piece in steps:
                pieces.append(piece)
                if time.monotonic() > until:
                    return True
            return False

        while await self.off_loop(has_more_after_a_stint):
            pass
        return list(filter(None, pieces))

    async def edit(self, session: SessionRow, handle: int, text: str) -> None:
        message = replace(await self._find_sent(session, handle), text=text)
        if message.file:
            raise InvalidRequest(f"{message.handle} is a file: recall it, and send another")
        if (sink := self.sink) is not None:
            await bounded(lambda: sink.edit(message), self.timeout_s)
        await self.store.run(messages.edit, session.number, handle, text)

    async def recall(self, session: SessionRow, handle: int) -> None:
        message = await self._find_sent(session, handle)
        if (sink := self.sink) is not None:
            await bounded(lambda: sink.recall(message), self.timeout_s)
        await self.store.run(messages.recall, session.number, handle)

    def call(
        self, sink: Sink, session_id: str, session: int, item: OutboxItem
    ) -> Awaitable[object]:
        """Call the method of the sink that an item of the outbox is for."""
        content, preview, again = item.content, item.preview, bool(item.row.offered)
        if isinstance(content, MessageRow):
            message = replace(
                self._to_message(session_id, session, content, item.row.route),
                redelivered=again,
                replaces=preview.platform_id if preview else None,
            )
            return sink.send_file(message) if message.file else sink.send(message)
        if isinstance(content, RequestRow):
            route = content.posted_to or item.row.route
            request = approvals.to_request(content, session_id, route, redelivered=again)
            if content.has_ended:
                return sink.approval_ended(request, bool(content.allowed), content.platform_id)
            return sink.approval(request)
        if preview is None:
            return sink.turn_ended(replace(content, redelivered=again), item.row.route)
        turn = {"session_id": session_id, "turn_id": content.turn_id, "metadata": content.metadata}
        return sink.discard_preview(Preview(**turn, **vars(preview), text=""))

    def timeout_for(self, session: int, item: OutboxItem) -> float:
        file = isinstance(item.content, MessageRow) and self._to_file(session, item.content)
        return self.timeout_s + (file._upload_s if file else 0)

    def _to_file(self, session: int, row: MessageRow) -> File | None:
        if not row.file_json:
            return None
        saved = SavedFile(**from_json(row.file_json))
        path = self.store.folder.outgoing(session) / saved.relative_path
        return File(saved.name, path, saved.media_type, saved.size)

    def _to_message(self, session_id: str, session: int, row: MessageRow, route: str) -> Message:
        file = self._to_file(session, row)
        return Message(
            session_id=session_id,
            turn_id=row.turn_id,
            route=route,
            metadata=from_json(row.metadata_json),
            kind=MessageKind(row.kind),
            part=row.part,
            parts=row.parts,
            handle=handle_name(row.handle),
            key=row.key,
            text="" if file else row.text,
            platform_id=row.platform_id,
            file=file,
        )

    async def _find_sent(self, session: SessionRow, handle: int) -> Message:
        row = await self.store.run(storage.find_sent, session.number, handle)
        return self._to_message(session.id, session.number, row, row.route or session.route)


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("the sink's split failed with %s", type(error).__name__)


def _checked(pieces: list[str]) -> list[str]:
    if isinstance(pieces, str):
        raise TypeError("the pieces are not a list")
    # Encoding raises for a piece that is no string, or that SQLite would refuse.
    pieces = [piece for piece in pieces if piece.encode() and not piece.isspace()]
    if not pieces:
        raise ValueError("there are no pieces")
    return pieces
