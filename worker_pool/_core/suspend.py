"""The one decision on a suspend, whether a caller, a dry run, a timer or a full pool asks."""

from worker_pool._core import effects as do
from worker_pool._core import transitions
from worker_pool._core.inputs import NO_CALLER
from worker_pool._core.phases import Starting, SuspendRequest
from worker_pool._core.status import DeferredSuspend, Status
from worker_pool._core.step import MachineStep
from worker_pool._records import replace
from worker_pool._results import State, SuspendOutcome

BUSY_STATES = (State.STARTING, State.WORKING, State.WAITING)


def decide(status: Status, request: SuspendRequest) -> SuspendOutcome:
    if not status.active:
        return SuspendOutcome.SESSION_NOT_ACTIVE
    if status.transferring:
        return SuspendOutcome.SESSION_TRANSFERRING
    if status.adopted:
        return SuspendOutcome.ADOPT_SUSPEND_UNSUPPORTED
    if status.worker is None:
        return SuspendOutcome.NO_LIVE_WORKER
    if not status.can_resume:
        return SuspendOutcome.BACKEND_NOT_SUSPENDABLE
    state = status.state
    busy = state in BUSY_STATES or (state is State.BACKGROUND and not request.despite_background)
    if busy and not request.force:
        return SuspendOutcome.DEFERRED
    return SuspendOutcome.SUSPENDED


def ask(step: MachineStep, request: SuspendRequest, caller: int = NO_CALLER) -> None:
    """Carry out the decision: retire the worker now, defer that, or do nothing."""
    status, worker = step.status, step.status.worker
    outcome = decide(status, request)
    if caller and outcome is not SuspendOutcome.SUSPENDED:
        step.effects.append(do.AnswerSuspend((caller,), outcome))
    if not (worker and outcome in (SuspendOutcome.SUSPENDED, SuspendOutcome.DEFERRED)):
        return
    # The request is remembered even if the worker retires now, since it may still answer `Busy`.
    if request.defer and not worker.deferred_suspend:
        is_starting = isinstance(worker.phase, Starting)
        starting_for = status.queue[0].key if is_starting and status.queue else None
        worker.deferred_suspend = DeferredSuspend(request.reason, step.now, starting_for)
    if outcome is SuspendOutcome.SUSPENDED:
        if caller:
            worker.suspend_callers.append(caller)
        # Background tasks that the host has not heard of yet have had no grace.
        despite = request.despite_background and worker.activity.background
        transitions.retire(step, worker, replace(request, despite_background=despite))


def give_up_slot(step: MachineStep, slot_wanted_since: float) -> None:
    """Between two turns, leave the slot to a session that has been waiting for one."""
    if worker := step.status.worker:
        overdue = step.now >= slot_wanted_since + step.limits.background_grace_s
        reason = worker.deferred_suspend.reason if worker.deferred_suspend else "capacity"
        ask(step, SuspendRequest(reason, defer=False, despite_background=overdue))
