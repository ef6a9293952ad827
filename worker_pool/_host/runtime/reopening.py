"""Tells from a session's open turns in the store what an earlier pool was doing with each."""

from worker_pool._core.inputs import Reopened
from worker_pool._store.turns import OpenTurn


def reopened(turns: list[OpenTurn], *, was_live: bool, now: float) -> Reopened:
    dispatched = (turn for turn in turns if turn.dispatched_at and not turn.carrier)
    running = max(dispatched, key=lambda turn: turn.dispatched_at or 0, default=None)
    left = Reopened([], running.prompt if running else None, was_live)
    for turn in sorted(turns, key=_queued_at):
        if turn is running:
            continue
        if running and turn.carrier == running.number:
            left.carried.append(turn.prompt)
        elif turn.dispatched_at:
            left.maybe_run.append(turn.prompt)
        elif turn.not_before and turn.not_before > now:
            left.scheduled.append(turn.prompt)
        else:
            left.queued.append(turn.prompt)
    return left


def _queued_at(turn: OpenTurn) -> float:
    """Return a sort key that puts scheduled prompts after the others, which keep their order."""
    return turn.not_before or 0
