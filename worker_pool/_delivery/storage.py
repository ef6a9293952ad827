"""The transactions of delivery. Each function runs atomically on the store's thread."""

from collections.abc import Sequence
from enum import Enum, auto

from worker_pool._delivery import rules
from worker_pool._delivery.files import SavedFile
from worker_pool._delivery.sink import MessageKind
from worker_pool._errors import HandleNotFound, QueueFull
from worker_pool._records import record
from worker_pool._results import Delivery, DeliveryStatus, Reply
from worker_pool._store import messages, notices, outbox, previews, requests, sessions, turns
from worker_pool._store.messages import MessageRow
from worker_pool._store.outbox import OutboxRow
from worker_pool._store.previews import PreviewRow
from worker_pool._store.requests import RequestRow
from worker_pool._store.store import Db
from worker_pool._store.values import handle_name

MAX_WAITING_MESSAGES = 1000
"""Past this many, `send` is refused. A reply is never refused, however slow the sink is."""

Pieces = list[str] | str
"""The pieces of a text, or a whole text that is to be split when the sink is about to get it."""


@record
class OutboxItem:
    """The next thing for the sink: a message, a request, or the reply of a turn that has ended."""

    row: OutboxRow
    content: MessageRow | RequestRow | Reply
    suppressed: bool = False
    preview: PreviewRow | None = None
    """The preview that this message replaces, or that must be discarded before this turn end."""


class Selection(Enum):
    """Which rows of the outbox may be taken."""

    ALL = auto()
    MESSAGES = auto()
    """Turn ends stay where they are, and the rows behind them go first."""
    DROP_TURN_ENDS = auto()
    """A turn end is removed when it is reached, unless it has a preview to discard."""
    NOT_FOR_SINK = auto()
    """The pool has no sink, so the rows that wait for one stay."""


@record
class SendResult:
    status: DeliveryStatus
    platform_id: str | None = None


@record
class SettledMessage:
    turn_id: str | None
    delivery: Delivery


def queue_messages(
    db: Db,
    session: int,
    turn: int | None,
    kind: MessageKind,
    pieces: Pieces,
    final: bool,
    files: Sequence[SavedFile] = (),
    *,
    call: str | None = None,
) -> list[int]:
    """Queue a text and then the files, and return their handles. One `call` queues them once."""
    if call and (queued := messages.of_call(db, session, call)):
        return queued
    if outbox.count_messages(db, session) >= MAX_WAITING_MESSAGES:
        raise QueueFull(f"{MAX_WAITING_MESSAGES} messages are waiting for the sink already")
    handles = queue_text(db, session, turn, kind, pieces, final=final)
    if files:
        # If there is a text, it is the answer. A file that arrives must not hide its failure.
        names = [file.name for file in files]
        file_handles = queue_text(db, session, turn, kind, names, final=final and not handles)
        for handle, file in zip(file_handles, files, strict=True):
            messages.attach_file(db, session, handle, file)
        handles += file_handles
    if call:
        messages.set_call(db, session, handles, call)
    return handles


def queue_reply(
    db: Db, session: int, turn: int, reply: Reply, pieces: Pieces, *, has_sink: bool
) -> list[SettledMessage]:
    """Store a reply and queue it for the sink.

    A pool with no sink settles the reply and the messages before it at once, and returns them.
    """
    if rules.clears_notices(reply.outcome):
        notices.clear_read_by(db, session, turn)
    texts = [pieces] if isinstance(pieces, str) else pieces
    handles = messages.add(db, session, turn, MessageKind.REPLY, texts) if texts else []
    settled = [] if has_sink else settle_all(db, session)
    if has_sink or outbox.is_for_sink(db, session, turn):
        outbox.add_reply(db, session, turn, handles, unsplit=isinstance(pieces, str))
        return settled
    is_suppressed = rules.is_suppressed("".join(texts), messages.interim_texts(db, turn))
    status = DeliveryStatus.SUPPRESSED if is_suppressed else DeliveryStatus.SENT
    for handle in handles:
        messages.settle(db, session, handle, status, sessions.route(db, session), None)
        delivery = Delivery(handle=handle_name(handle), status=status, platform_id=None)
        settled.append(SettledMessage(reply.turn_id, delivery))
    return settled


def queue_again(db: Db, session: int, handle: int) -> list[int]:
    """Queue a message again, unless it is sent or still waiting. Asking twice does no harm."""
    message = messages.find(db, session, handle)
    if message is None or message.recalled:
        raise HandleNotFound(f"there is no message {handle_name(handle)} to send again")
    # The id has started afresh since, so its route may now lead to somebody else.
    if message.first_handle <= sessions.last_closed_handle(db, session):
        raise HandleNotFound(f"{handle_name(handle)} is of a conversation that was closed")
    if message.status != DeliveryStatus.SENT and not outbox.waiting_among(db, session, [handle]):
        outbox.add_messages(db, session, message.turn, [handle])
    return [handle]


def find_sent(db: Db, session: int, handle: int) -> MessageRow:
    message = messages.find(db, session, handle)
    if message is None or message.recalled or message.status != DeliveryStatus.SENT:
        raise HandleNotFound(f"no message {handle_name(handle)} was sent in this session")
    return message


def is_of_another_author(db: Db, session: int, handle: int) -> bool:
    """Return True for a message of the host, or of the agent of a conversation that was closed."""
    message = messages.find(db, session, handle)
    return message is not None and (
        message.kind == MessageKind.HOST
        or message.first_handle <= sessions.last_closed_handle(db, session)
    )


def settled_and_waiting(
    db: Db, session: int, handles: list[int], *, later_pieces: bool
) -> tuple[list[Delivery], dict[int, bool]]:
    """Return the deliveries that have settled, and what `outbox.waiting_among` says of the rest."""
    if later_pieces:
        handles = messages.with_later_pieces(db, session, handles)
    waiting = outbox.waiting_among(db, session, handles)
    return messages.deliveries(db, session, [h for h in handles if h not in waiting]), waiting


def next_row(db: Db, session: int, selection: Selection) -> OutboxRow | None:
    only, has_sink = selection is Selection.MESSAGES, selection is not Selection.NOT_FOR_SINK
    while row := outbox.first(db, session, messages_only=only, has_sink=has_sink):
        if not _is_needless(db, session, row, selection):
            return row
        outbox.remove(db, row.number)
        if row.request:
            requests.delete_spent(db, session)
        if row.is_last:
            break
    return None


def take_next(db: Db, session: int, selection: Selection = Selection.ALL) -> OutboxItem | None:
    """Return the next item. It is marked as offered first, in case the host then dies."""
    row = next_row(db, session, selection)
    if row:
        outbox.mark_offered(db, row.number)
    return _load(db, session, row) if row else None


def reload(db: Db, session: int, row: OutboxRow, pieces: list[str] | None) -> OutboxItem | None:
    """Read a taken item again. With `pieces`, split its message first, and return the first."""
    if not outbox.holds(db, row.number):  # The session was deleted meanwhile.
        return None
    if pieces and row.handle:
        outbox.add_later_pieces(db, session, row, messages.split(db, session, row.handle, pieces))
    return _load(db, session, row)


def settle(
    db: Db, session: int, item: OutboxItem, status: DeliveryStatus, platform_id: str | None
) -> list[SettledMessage]:
    """Remove an item from the outbox with its result. A failure leaves a notice for the model."""
    message = item.content
    if isinstance(message, RequestRow):
        _settle_request(db, session, item.row, message, SendResult(status, platform_id))
        return []
    if isinstance(message, Reply) and item.preview and item.row.turn:
        # The call was `discard_preview`. The row stays for the `turn_ended` that follows it.
        previews.remove(db, session, item.row.turn)
        outbox.reset_tries(db, item.row.number)
        return []
    if not outbox.remove(db, item.row.number) or isinstance(message, Reply):
        return []
    if item.preview and message.turn and status is DeliveryStatus.SENT:
        platform_id = platform_id or item.preview.platform_id
        if platform_id == item.preview.platform_id:  # Otherwise the sink posted a new message.
            previews.remove(db, session, message.turn)
    messages.settle(db, session, message.handle, status, item.row.route, platform_id)
    if status in (DeliveryStatus.FAILED, DeliveryStatus.UNCONFIRMED):
        notices.add(db, session, message.handle)
    elif message.status:  # Only a message that is being sent again can have a notice.
        notices.clear(db, session, message.handle)
    delivery = Delivery(handle=handle_name(message.handle), status=status, platform_id=platform_id)
    return [SettledMessage(message.turn_id, delivery)]


def settle_and_take(
    db: Db, session: int, item: OutboxItem, result: SendResult, selection: Selection | None
) -> tuple[list[SettledMessage], OutboxItem | None]:
    settled = settle(db, session, item, result.status, result.platform_id)
    return settled, take_next(db, session, selection) if selection else None


def settle_all(db: Db, session: int) -> list[SettledMessage]:
    """In a pool with no sink, count every message as sent, unless it is meant for a sink."""
    settled = []
    while item := take_next(db, session, Selection.NOT_FOR_SINK):
        status = DeliveryStatus.SUPPRESSED if item.suppressed else DeliveryStatus.SENT
        settled += settle(db, session, item, status, None)
    return settled


def queue_text(
    db: Db, session: int, turn: int | None, kind: str, pieces: Pieces, *, final: bool = False
) -> list[int]:
    texts = [pieces] if isinstance(pieces, str) else pieces
    handles = messages.add(db, session, turn, kind, texts, final=final)
    outbox.add_messages(db, session, turn, handles, unsplit=isinstance(pieces, str))
    return handles


def _is_needless(db: Db, session: int, row: OutboxRow, selection: Selection) -> bool:
    if row.request:  # The sink need not hear of a request that ended before it could be posted.
        request = requests.find(db, session, row.request)
        return not request or (request.has_ended and not (row.offered or request.posted_to))
    if row.turn and selection is Selection.DROP_TURN_ENDS:
        return previews.find(db, session, row.turn) is None
    return False


def _settle_request(
    db: Db, session: int, row: OutboxRow, request: RequestRow, result: SendResult
) -> None:
    may_be_posted = not request.has_ended and result.status is not DeliveryStatus.FAILED
    if may_be_posted and requests.mark_posted(
        db, session, request.id, row.route, result.platform_id
    ):
        outbox.reset_tries(db, row.number)  # The row stays, for `approval_ended`.
    else:
        outbox.remove(db, row.number)
        requests.delete_spent(db, session)


def _load(db: Db, session: int, row: OutboxRow) -> OutboxItem:
    if row.request:
        request = requests.find(db, session, row.request)
        assert request
        return OutboxItem(row, request)
    if row.handle is None:
        assert row.turn
        reply = turns.reply(db, row.turn)
        assert reply
        return OutboxItem(row, reply, preview=previews.find(db, session, row.turn))
    message = messages.find(db, session, row.handle)
    assert message
    # A message that has a status is being sent again, on somebody's request.
    if message.kind != MessageKind.REPLY or message.turn is None or message.status:
        return OutboxItem(row, message)
    if message.part > 1:  # A reply is suppressed whole or not at all.
        first = messages.find(db, session, message.first_handle)
        return OutboxItem(row, message, bool(first and first.status == DeliveryStatus.SUPPRESSED))
    # Both sides are compared as they were split, since a sink's own split may change the text.
    interim = messages.interim_texts(db, message.turn)
    if interim and rules.is_suppressed(messages.reply_text(db, message.turn), interim):
        return OutboxItem(row, message, suppressed=True)
    preview = previews.find(db, session, message.turn)
    in_same_chat = preview and preview.route == row.route
    return OutboxItem(row, message, preview=preview if in_same_chat else None)
