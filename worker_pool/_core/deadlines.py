"""What is due when. Deadlines are derived from the status, so none is ever armed or cancelled."""

from enum import StrEnum, auto

from worker_pool._core.phases import Live, Recovering, Retiring, Starting
from worker_pool._core.status import Status, WorkerStatus
from worker_pool._ipc.protocol import SignOfLife
from worker_pool._limits import Limits
from worker_pool._results import Exit, State

BACKOFF_FIRST_S = 0.1
BACKOFF_MOST_S = 5


class Due(StrEnum):
    START_RETRY = auto()
    START_TIMEOUT = auto()
    TURN_TIMEOUT = auto()
    STALLED = auto()
    INTERRUPT_IGNORED = auto()
    DEFERRED_SUSPEND = auto()
    """Background tasks have delayed a deferred suspend for as long as they may."""
    BACKGROUND_IDLE = auto()
    """The session's slot now counts as idle, although background tasks still run."""
    IDLE = auto()
    SIGTERM = auto()
    SIGKILL = auto()


ONLY_ON_TICK = {
    Due.START_TIMEOUT,
    Due.TURN_TIMEOUT,
    Due.STALLED,
    Due.INTERRUPT_IGNORED,
    Due.SIGTERM,
    Due.SIGKILL,
}
"""These deadlines say that the worker is late. They apply only on a tick, before which the host
reads the pipe, because the worker may have been on time and the host late."""


def backoff_s(failures: int) -> float:
    return min(BACKOFF_FIRST_S * 2.0 ** min(failures - 1, 16), BACKOFF_MOST_S) if failures else 0


def deadlines(status: Status, limits: Limits) -> dict[Due, float]:
    worker = status.worker
    if worker is None:
        return {Due.START_RETRY: status.retry_at} if status.retry_at else {}
    match phase := worker.phase:
        case Starting():
            return {Due.START_TIMEOUT: phase.started_at + limits.start_timeout_s}
        case Live() if status.in_turn:
            return _in_turn(status, worker, limits)
        case Live():
            return _between_turns(status, worker, limits)
        case Retiring():
            return _backstop(phase, limits)
        case Recovering():
            timeout_s = limits.start_timeout_s + (limits.orphan_grace_s if phase.orphan else 0)
            due = _in_turn(status, worker, limits) if phase.orphan and not phase.request else {}
            due[Due.SIGKILL] = phase.attempt_started_at + timeout_s + limits.sigkill_after_s
            return due


def _in_turn(status: Status, worker: WorkerStatus, limits: Limits) -> dict[Due, float]:
    if worker.interruption:
        return {Due.INTERRUPT_IGNORED: worker.interruption.asked_at + limits.sigkill_after_s}
    due = {}
    began_at = status.running.dispatched_at if status.running else worker.last_turn_at
    if limits.turn_timeout_s:
        due[Due.TURN_TIMEOUT] = began_at + limits.turn_timeout_s
    # Only a worker's own CLI is watched. An adopted one has a person at its terminal.
    is_watched = isinstance(worker.phase, Live) and not status.adopted
    if limits.stall_timeout_s and is_watched and not worker.approvals:
        quiet_since = max(began_at, worker.alive_at) + SignOfLife.every_s(limits.stall_timeout_s)
        due[Due.STALLED] = quiet_since + limits.stall_timeout_s
    return due


def _between_turns(status: Status, worker: WorkerStatus, limits: Limits) -> dict[Due, float]:
    due = {}
    idle_timeout_s = limits.idle_timeout_s
    if status.state is State.BACKGROUND:
        due[Due.BACKGROUND_IDLE] = worker.last_turn_at + limits.background_grace_s
        if worker.deferred_suspend:
            due[Due.DEFERRED_SUSPEND] = worker.deferred_suspend.asked_at + limits.background_grace_s
        idle_timeout_s = idle_timeout_s and max(idle_timeout_s, limits.background_grace_s)
    if idle_timeout_s:
        due[Due.IDLE] = worker.last_turn_at + idle_timeout_s
    return due


def _backstop(phase: Retiring, limits: Limits) -> dict[Due, float]:
    """Return when to send SIGTERM and SIGKILL to a retiring worker that has not exited."""
    if phase.backstop_started_at is None or phase.signalled is Exit.KILLED:
        return {}
    due = {Due.SIGKILL: phase.backstop_started_at + limits.sigkill_after_s}
    if not (phase.signalled or phase.report):
        due[Due.SIGTERM] = phase.backstop_started_at + limits.sigterm_after_s
    return due
