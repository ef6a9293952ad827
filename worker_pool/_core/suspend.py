"""The one decision on a suspend: for a dry run, a caller, a claim, a timer and capacity alike."""

from worker_pool._core.status import Request, Status
from worker_pool._results import State, SuspendOutcome

BUSY_STATES = (State.STARTING, State.WORKING, State.WAITING)


def decide(status: Status, request: Request) -> SuspendOutcome:
    if not status.active:
        return SuspendOutcome.SESSION_NOT_ACTIVE
    if status.transferring:
        return SuspendOutcome.SESSION_TRANSFERRING
    if status.adopted:
        return SuspendOutcome.ADOPT_SUSPEND_UNSUPPORTED
    if status.worker is None:
        return SuspendOutcome.NO_LIVE_WORKER
    if not status.resumable:
        return SuspendOutcome.BACKEND_NOT_SUSPENDABLE
    state = status.state
    busy = state in BUSY_STATES or (state is State.BACKGROUND and not request.despite_background)
    if busy and not request.force:
        return SuspendOutcome.DEFERRED
    return SuspendOutcome.SUSPENDED
