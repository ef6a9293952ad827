"""What all sessions' couriers share, and the calls to the sink that bypass the outbox."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from worker_pool._delivery import storage
from worker_pool._delivery.sink import Message, MessageKind, Sink
from worker_pool._delivery.split import split_text
from worker_pool._events import Event
from worker_pool._store import messages
from worker_pool._store.messages import MessageRow
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Store
from worker_pool._store.values import from_json, handle_name
from worker_pool._tasks import Tasks, bounded

log = logging.getLogger("worker_pool")


@dataclass(frozen=True)
class SinkClient:
    sink: Sink | None
    timeout_s: float
    store: Store
    tasks: Tasks
    publish: Callable[[Event], None]

    def split(self, text: str, route: str) -> list[str]:
        if not text or text.isspace():
            return []
        if self.sink is None:
            return [text]
        try:
            pieces = self.sink.split(text, route)
            if isinstance(pieces, str):
                raise TypeError("not a list")
            # Encoding refuses what is no text, or none that the store would take.
            pieces = [piece for piece in pieces if piece.encode() and not piece.isspace()]
            if pieces:
                return pieces
            raise ValueError("no pieces")
        except Exception as error:
            log.warning("the sink's split failed with %s; using the default", type(error).__name__)
            return split_text(text, self.sink.max_chars)

    async def edit(self, session: SessionRow, handle: int, text: str) -> None:
        message = replace(await self._sent(session, handle), text=text)
        if (sink := self.sink) is not None:
            await bounded(lambda: sink.edit(message), self.timeout_s)
        await self.store.run(messages.edit, session.number, handle, text)

    async def recall(self, session: SessionRow, handle: int) -> None:
        message = await self._sent(session, handle)
        if (sink := self.sink) is not None:
            await bounded(lambda: sink.recall(message), self.timeout_s)
        await self.store.run(messages.recall, session.number, handle)

    async def _sent(self, session: SessionRow, handle: int) -> Message:
        row = await self.store.run(storage.find_sent, session.number, handle)
        return to_message(session.id, row, row.route or session.route)


def to_message(
    session_id: str, row: MessageRow, route: str, *, redelivered: bool = False
) -> Message:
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
        text=row.text,
        platform_id=row.platform_id,
        redelivered=redelivered,
    )
