"""The steps of a turn that span several tables. Each runs whole on the store's thread."""

from dataclasses import dataclass, field, replace

from worker_pool._delivery import rules, storage
from worker_pool._delivery.storage import SettledMessage
from worker_pool._errors import QueueFull
from worker_pool._ipc.protocol import Bookmark, TurnResult
from worker_pool._results import Reply
from worker_pool._store import notices, sessions, turns
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.turns import NewTurn, OpenTurn


@dataclass(frozen=True)
class Accepted:
    row: SessionRow
    turn: OpenTurn
    text: str | None
    """The text for the CLI, if the turn was marked as dispatched in the same commit."""


@dataclass(frozen=True)
class Recorded:
    row: SessionRow
    reply: Reply | None = None
    """None for an unprompted turn that was recorded before."""
    settled: list[SettledMessage] = field(default_factory=list)


def left_unfinished(db: Db) -> list[tuple[SessionRow, list[OpenTurn]]]:
    return [(row, turns.still_open(db, row.number)) for row in sessions.unfinished(db)]


def accept(
    db: Db, session: int, new: NewTurn, refusal: QueueFull | None, dispatch_at: float | None
) -> Accepted | None:
    """Return None if the turn's id has been seen. A full queue does not refuse such a repeat."""
    if turns.number_of(db, session, new.id) is not None:
        return None
    if refusal:
        raise refusal
    turn = replace(turns.add(db, session, new), dispatched_at=dispatch_at)
    text = dispatch(db, session, turn.number, dispatch_at) if dispatch_at else None
    return Accepted(sessions.record_progress(db, session, None), turn, text)


def dispatch(db: Db, session: int, turn: int, at: float) -> str:
    """Mark the turn as dispatched, and return the text for the CLI."""
    prompt, proactive = turns.mark_dispatched(db, turn, at)
    return prompt if proactive else rules.with_notices(prompt, notices.read(db, session, turn))


def record_outcome(
    db: Db,
    session: int,
    turn: int | NewTurn,
    result: TurnResult,
    bookmark: Bookmark | None,
    pieces: list[str],
    *,
    has_sink: bool,
) -> Recorded:
    """Commit the outcome, its outbox items and the transcript's cursor together."""
    row = sessions.record_progress(db, session, bookmark)
    if isinstance(turn, NewTurn):
        if turns.number_of(db, session, turn.id) is not None:
            return Recorded(row)
        turn = turns.add(db, session, turn).number
    if turns.end(db, turn, result):
        storage.queue_reply(db, session, turn, result.outcome, pieces)
    return Recorded(row, turns.reply(db, turn), [] if has_sink else storage.settle_all(db, session))
