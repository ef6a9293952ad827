"""The transactions of delivery. Each runs whole on the store's thread."""

from dataclasses import dataclass

from worker_pool._delivery import rules
from worker_pool._delivery.sink import MessageKind
from worker_pool._errors import HandleNotFound, QueueFull
from worker_pool._results import Delivery, DeliveryStatus, Reply
from worker_pool._store import messages, notices, outbox, sessions, turns
from worker_pool._store.messages import MessageRow
from worker_pool._store.outbox import OutboxRow
from worker_pool._store.store import Db
from worker_pool._store.values import handle_name

MAX_WAITING_MESSAGES = 1000
"""Past this, `send` is refused. A reply never is: it waits on disk, however slow the sink."""


@dataclass(frozen=True)
class OutboxItem:
    """The next thing for the sink: a message, or the reply for a `turn_ended`."""

    row: OutboxRow
    content: MessageRow | Reply
    suppressed: bool = False


@dataclass(frozen=True)
class SettledMessage:
    turn_id: str | None
    delivery: Delivery


def queue_messages(
    db: Db, session: int, turn: int | None, kind: MessageKind, pieces: list[str], final: bool
) -> list[int]:
    if outbox.count_messages(db, session) >= MAX_WAITING_MESSAGES:
        raise QueueFull(f"{MAX_WAITING_MESSAGES} messages are waiting for the sink already")
    handles = messages.add(db, session, turn, kind, pieces, final=final)
    outbox.add_messages(db, session, handles)
    return handles


def queue_reply(db: Db, session: int, turn: int, outcome: str, pieces: list[str]) -> None:
    outbox.add_messages(db, session, messages.add(db, session, turn, MessageKind.REPLY, pieces))
    outbox.add_turn_end(db, session, turn)
    if rules.clears_notices(outcome):
        notices.clear_read_by(db, session, turn)


def queue_again(db: Db, session: int, handle: int) -> list[int]:
    """One that is sent or still waiting is left as it is, so that asking twice does no harm."""
    message = messages.find(db, session, handle)
    if message is None or message.recalled:
        raise HandleNotFound(f"there is no message {handle_name(handle)} to send again")
    if handle <= sessions.last_closed_handle(db, session):  # The route may be another's by now.
        raise HandleNotFound(f"{handle_name(handle)} is of a conversation that was closed")
    if message.status != DeliveryStatus.SENT and not outbox.waiting_among(db, session, [handle]):
        outbox.add_messages(db, session, [handle])
    return [handle]


def find_sent(db: Db, session: int, handle: int) -> MessageRow:
    message = messages.find(db, session, handle)
    if message is None or message.recalled or message.status != DeliveryStatus.SENT:
        raise HandleNotFound(f"no message {handle_name(handle)} was sent in this session")
    return message


def take_next(db: Db, session: int, *, messages_only: bool = False) -> OutboxItem | None:
    """A message is marked as offered before the sink sees it, in case the host then dies."""
    row = outbox.first(db, session, messages_only=messages_only)
    if row is None:
        return None
    if row.handle is None:
        reply = row.turn and turns.reply(db, row.turn)
        assert reply
        return OutboxItem(row, reply)
    message = messages.find(db, session, row.handle)
    assert message
    outbox.mark_offered(db, row.number)
    return OutboxItem(row, message, _is_suppressed(db, session, message))


def _is_suppressed(db: Db, session: int, message: MessageRow) -> bool:
    # One that has a status is being sent again, which somebody asked for.
    if message.kind != MessageKind.REPLY or message.turn is None or message.status:
        return False
    if message.part > 1:  # A reply is suppressed whole or not at all.
        first = messages.find(db, session, message.handle - message.part + 1)
        return first is not None and first.status == DeliveryStatus.SUPPRESSED
    said = messages.interim_texts(db, message.turn)
    # As it was split, like what was said: a sink's own split may change the text.
    return bool(said) and rules.is_suppressed(messages.reply_text(db, message.turn), said)


def settle(
    db: Db, session: int, item: OutboxItem, status: DeliveryStatus, platform_id: str | None
) -> list[SettledMessage]:
    message = item.content
    if not outbox.remove(db, item.row.number) or isinstance(message, Reply):
        return []
    messages.settle(db, session, message.handle, status, item.row.route, platform_id)
    if status in (DeliveryStatus.FAILED, DeliveryStatus.UNCONFIRMED):
        notices.add(db, session, message.handle)
    else:
        notices.clear(db, session, message.handle)
    delivery = Delivery(handle=handle_name(message.handle), status=status, platform_id=platform_id)
    return [SettledMessage(message.turn_id, delivery)]


def settle_all(db: Db, session: int) -> list[SettledMessage]:
    """With no sink, a message counts as sent."""
    settled = []
    while item := take_next(db, session):
        status = DeliveryStatus.SUPPRESSED if item.suppressed else DeliveryStatus.SENT
        settled += settle(db, session, item, status, None)
    return settled
