"""What is due when. Deadlines are derived from the status, so none is ever armed or cancelled."""

from enum import Enum, auto

from worker_pool._core.status import Generation, Phase, Status
from worker_pool._limits import Limits
from worker_pool._results import Exit, State

BACKOFF_FIRST_S = 0.1
BACKOFF_MOST_S = 5


class Due(Enum):
    RETRY = auto()
    START_TIMEOUT = auto()
    TURN_TIMEOUT = auto()
    STOP_IGNORED = auto()
    CLAIM = auto()
    """Background tasks have held a claim off for as long as they may."""
    BACKGROUND_IDLE = auto()
    IDLE = auto()
    SIGTERM = auto()
    SIGKILL = auto()


CUTTING = {Due.START_TIMEOUT, Due.TURN_TIMEOUT, Due.STOP_IGNORED, Due.SIGTERM, Due.SIGKILL}
"""These wait for a tick, before which the pipe is read: the worker may have been in time."""


def backoff_s(failures: int) -> float:
    return min(BACKOFF_FIRST_S * 2.0 ** min(failures - 1, 16), BACKOFF_MOST_S) if failures else 0


def deadlines(status: Status, limits: Limits) -> dict[Due, float]:
    worker = status.worker
    if worker is None:
        return {Due.RETRY: status.retry_at} if status.retry_at else {}
    if worker.since is None:
        return {}
    match worker.phase:
        case Phase.STARTING:
            return {Due.START_TIMEOUT: worker.since + limits.start_timeout_s}
        case Phase.LIVE if status.in_turn:
            return _of_turn(status, worker, limits)
        case Phase.LIVE:
            return _of_pause(status, worker, limits)
        case Phase.RETIRING if worker.signalled is not Exit.KILLED:
            due = {Due.SIGKILL: worker.since + limits.sigkill_after_s}
            if not (worker.signalled or worker.farewell):
                due[Due.SIGTERM] = worker.since + limits.sigterm_after_s
            return due
        case Phase.RECOVERING:
            patience_s = limits.start_timeout_s + (limits.orphan_grace_s if worker.orphan else 0)
            due = _of_turn(status, worker, limits) if worker.orphan and not worker.request else {}
            return due | {Due.SIGKILL: worker.since + patience_s + limits.sigkill_after_s}
    return {}


def _of_turn(status: Status, worker: Generation, limits: Limits) -> dict[Due, float]:
    if worker.stop:
        return {Due.STOP_IGNORED: worker.stop.since + limits.sigkill_after_s}
    if limits.turn_timeout_s is None:
        return {}
    since = status.running.since if status.running else worker.last_turn_at
    return {Due.TURN_TIMEOUT: since + limits.turn_timeout_s}


def _of_pause(status: Status, worker: Generation, limits: Limits) -> dict[Due, float]:
    due = {}
    idle_timeout_s = limits.idle_timeout_s
    if status.state is State.BACKGROUND:
        due[Due.BACKGROUND_IDLE] = worker.last_turn_at + limits.background_grace_s
        if worker.claim:
            due[Due.CLAIM] = worker.claim.since + limits.background_grace_s
        idle_timeout_s = idle_timeout_s and max(idle_timeout_s, limits.background_grace_s)
    if idle_timeout_s:
        due[Due.IDLE] = worker.last_turn_at + idle_timeout_s
    return due
