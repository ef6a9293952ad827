"""The steps of a turn that span several tables. Each runs whole on the store's thread."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from worker_pool._delivery import storage
from worker_pool._delivery.storage import SettledMessage
from worker_pool._errors import QueueFull
from worker_pool._host.runtime import prompt_text
from worker_pool._ipc.protocol import Bookmark, Compact, Prompt, TurnResult
from worker_pool._records import record
from worker_pool._results import Reply, Usage
from worker_pool._store import branches, handover, notices, sessions, turns
from worker_pool._store.store import Db
from worker_pool._store.turns import NewTurn, OpenTurn

Inbox = Callable[[], Path]
"""Returns the session's inbox, which only a prompt with files needs."""


@record
class Accepted:
    turn: OpenTurn
    message: Prompt | Compact | None
    """The message for the worker, if the turn was marked as dispatched in the same commit."""


@record
class Recorded:
    at: float
    usage: Usage
    """What these turns add to the session's usage."""
    replies: list[Reply]
    """The turn's reply, and then those of the prompts that it carried.

    This is empty for an unprompted turn that was recorded before.
    """
    settled: list[SettledMessage]


def accept(
    db: Db,
    session: int,
    new: NewTurn,
    refusal: QueueFull | None,
    at: float,
    inbox: Inbox,
    *,
    mark_dispatched: bool,
) -> Accepted | None:
    """Store a turn, or return None if its id has been seen, even when the queue is full."""
    if turns.number_of(db, session, new.id) is not None:
        return None
    if refusal:
        raise refusal
    turn = turns.add(db, session, new, at if mark_dispatched else None)
    sessions.record_activity(db, session, at)
    if not mark_dispatched:
        return Accepted(turn, None)
    return Accepted(turn, _message(db, session, new.key, turn.number, [new], inbox))


def dispatch(
    db: Db, session: int, key: str, numbers: list[int], at: float, inbox: Inbox
) -> Prompt | Compact:
    """Mark these turns as dispatched together. The last one carries the others, and has the key."""
    *merged, last = numbers
    parts = [turns.mark_dispatched(db, turn, at, last) for turn in merged]
    parts.append(turns.mark_dispatched(db, last, at, None))
    return _message(db, session, key, last, parts, inbox)


def offer_steer(db: Db, key: str, turn: int, carrier: int, at: float, inbox: Inbox) -> Prompt:
    return prompt_text.compose(key, [turns.mark_dispatched(db, turn, at, carrier)], [], inbox)


def record_outcome(
    db: Db,
    session: int,
    turn: int | NewTurn,
    result: TurnResult,
    bookmark: Bookmark | None,
    pieces: storage.Pieces,
    *,
    has_sink: bool,
    carried: Sequence[tuple[int, TurnResult]] = (),
    unmarked: Sequence[int] = (),
) -> Recorded:
    """Commit the outcome, its outbox items and the transcript's cursor together."""
    if not isinstance(turn, NewTurn):
        outcomes = [(turn, result), *carried]
    elif turns.number_of(db, session, turn.id) is None:
        outcomes = [(turns.add(db, session, turn).number, result), *carried]
    else:
        outcomes = []
    replies: list[Reply] = []
    usages, settled = [], []
    for number, outcome in outcomes:
        reply, is_first_outcome = turns.end(db, session, number, outcome)
        if is_first_outcome:
            if not replies:
                branches.record_cursor(db, session, number, outcome.outcome, bookmark)
            own = [] if replies else pieces
            settled += storage.queue_reply(db, session, number, reply, own, has_sink=has_sink)
            usages += [reply.usage] if reply.usage else []
        replies.append(reply)
    turns.unmark(db, unmarked)
    at, usage = time.time(), sessions.total_usage(usages)
    sessions.record_turn_end(db, session, at, bookmark, usage, result)
    return Recorded(at, usage, replies, settled)


def _message(
    db: Db, session: int, key: str, turn: int, parts: list[NewTurn], inbox: Inbox
) -> Prompt | Compact:
    if (focus := parts[-1].compact_focus) is not None:
        return Compact(key, focus or None)
    is_in_chat = any(part.deliver and not part.proactive for part in parts)
    unread = notices.read(db, session, turn) if is_in_chat else []
    notes = (handover.compose(db, session, inbox), notices.note_for_model(db, session))
    return prompt_text.compose(key, parts, unread, inbox, "\n\n".join(filter(None, notes)))
