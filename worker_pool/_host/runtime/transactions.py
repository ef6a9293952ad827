"""The steps of a turn that span several tables. Each runs whole on the store's thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from worker_pool._delivery import storage
from worker_pool._delivery.storage import SettledMessage
from worker_pool._errors import QueueFull
from worker_pool._host.runtime import prompt_text
from worker_pool._ipc.protocol import Bookmark, Compact, Prompt, TurnResult
from worker_pool._results import Reply, Usage
from worker_pool._store import notices, sessions, turns
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.turns import NewTurn, OpenTurn


@dataclass(frozen=True)
class Accepted:
    row: SessionRow
    turn: OpenTurn
    message: Prompt | Compact | None
    """The message for the worker, if the turn was marked as dispatched in the same commit."""


@dataclass(frozen=True)
class Recorded:
    row: SessionRow
    replies: list[Reply] = field(default_factory=list)
    """The turn's reply, and then those of the prompts that it carried.

    This is empty for an unprompted turn that was recorded before.
    """
    settled: list[SettledMessage] = field(default_factory=list)


def left_unfinished(db: Db) -> list[tuple[SessionRow, list[OpenTurn]]]:
    return [(row, turns.still_open(db, row.number)) for row in sessions.unfinished(db)]


def accept(
    db: Db, session: int, new: NewTurn, refusal: QueueFull | None, at: float | None, inbox: Path
) -> Accepted | None:
    """Store a turn, and with `at` mark it as dispatched then.

    Return None if the turn's id has been seen. A full queue does not refuse such a repeat.
    """
    if turns.number_of(db, session, new.id) is not None:
        return None
    if refusal:
        raise refusal
    turn = replace(turns.add(db, session, new), dispatched_at=at)
    message = dispatch(db, session, new.key, [turn.number], at, inbox) if at else None
    return Accepted(sessions.record_progress(db, session, None), turn, message)


def dispatch(
    db: Db, session: int, key: str, numbers: list[int], at: float, inbox: Path
) -> Prompt | Compact:
    """Mark these turns as dispatched together. The last one carries the others, and has the key."""
    *merged, last = numbers
    parts = [turns.mark_dispatched(db, turn, at, last) for turn in merged]
    parts.append(turns.mark_dispatched(db, last, at, None))
    if (focus := parts[-1].compact_focus) is not None:
        return Compact(key, focus or None)
    unread = [] if all(part.proactive for part in parts) else notices.read(db, session, last)
    return prompt_text.compose(key, parts, unread, inbox)


def offer_steer(db: Db, key: str, turn: int, carrier: int, at: float, inbox: Path) -> Prompt:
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
    row = sessions.record_progress(db, session, bookmark)
    if isinstance(turn, NewTurn):
        if turns.number_of(db, session, turn.id) is not None:
            return Recorded(row)
        turn = turns.add(db, session, turn).number
    replies = []
    for number, outcome in [(turn, result), *carried]:
        is_first_outcome = turns.end(db, number, outcome)
        reply = turns.reply(db, number)
        assert reply
        replies.append(reply)
        if is_first_outcome:
            own_pieces = pieces if number == turn else []
            storage.queue_reply(db, session, number, outcome.outcome, own_pieces)
            if reply.usage and reply.usage != Usage():
                row = sessions.add_usage(db, session, reply.usage)
    turns.unmark(db, unmarked)
    return Recorded(row, replies, [] if has_sink else storage.settle_all(db, session))
