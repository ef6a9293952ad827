"""One session's state machine. Each input changes the status, and `_advance` then does what is due.

What is due follows from the status alone. So a deferred suspend or a timer that something has
delayed needs no reminder: it takes effect at the first input after which nothing delays it.
"""

from worker_pool._core import approvals, inputs, outcomes, suspend, transitions, turns
from worker_pool._core import effects as do
from worker_pool._core.deadlines import ONLY_ON_TICK, Due, deadlines
from worker_pool._core.phases import Live, Recovering, Retiring, Starting, SuspendRequest
from worker_pool._core.status import Status, WorkerStatus
from worker_pool._core.step import MachineStep
from worker_pool._ipc import protocol
from worker_pool._limits import Limits
from worker_pool._results import ErrorCode, Exit, State

SESSION_CLOSED = "the session was closed"
POOL_DRAINING = "the pool is draining, and starts no more workers"


class Machine:
    def __init__(self, status: Status, limits: Limits) -> None:
        self.status = status
        self._step = MachineStep(status, limits)

    def handle(self, input: inputs.Input, now: float) -> list[do.Effect]:
        step, announced = self._step, self.status.state
        step.now = now
        if (worker := self.status.worker) and worker.approvals:
            worker.alive_at = now  # A wait for a person is no stall.
        _apply(step, input)
        if self.status.worker is None:  # `dormant` is announced even if a start follows at once.
            announced = _announce(step, announced)
        _advance(step, ticked=isinstance(input, inputs.Tick))
        _announce(step, announced)
        effects, step.effects = step.effects, []
        return effects

    def next_tick_at(self) -> float | None:
        times = deadlines(self.status, self._step.limits).items()
        ahead = (at for due, at in times if at > self._step.now or due in ONLY_ON_TICK)
        return min(ahead, default=None)


def _apply(step: MachineStep, input: inputs.Input) -> None:
    status, worker = step.status, step.status.worker
    match input:
        case inputs.WorkerInput() if worker and worker.generation == input.generation:
            _apply_to_worker(step, worker, input.event)
        case inputs.Submitted(prompt, marked):
            status.in_backlog = False
            turns.on_submitted(step, prompt, marked=marked)
        case inputs.OutcomeRecorded(slot_wanted_since):
            status.unrecorded_outcomes -= 1
            if slot_wanted_since is not None:
                suspend.give_up_slot(step, slot_wanted_since)
        case inputs.Scheduled(prompt):
            status.scheduled.append(prompt)
        case inputs.BecameDue(key):
            turns.on_due(step, key)
        case inputs.CancelAsked(key):
            turns.cancel(step, key)
        case inputs.DrainAsked():
            status.draining = True
            transitions.finish_wake(step, POOL_DRAINING)
        case inputs.WakeAsked(caller):
            _wake(step, caller)
        case inputs.SlotGranted() if status.wants_worker:
            transitions.start(step)
        case inputs.SuspendAsked(request, caller):
            suspend.ask(step, request, caller)
        case inputs.InterruptAsked(queued):
            turns.interrupt(step, queued=queued)
        case inputs.Reconfigured() if worker:
            worker.restart_reason = "configure"
        case inputs.Transferring(active):
            status.transferring = active
        case inputs.Closing():
            _begin_closing(step, input)
        case inputs.Closed() if status.closing is ErrorCode.STOPPED:
            status.closing = None
        case inputs.TakenUp():
            status.in_backlog = False
        case inputs.Reopened():
            status.in_backlog = input.in_backlog
            turns.on_reopened(step, input)
            if input.dispatched or input.was_live:
                transitions.recover_from_earlier_host(step, input)


def _apply_to_worker(step: MachineStep, worker: WorkerStatus, event: inputs.WorkerEvent) -> None:
    match event, worker.phase:
        case protocol.ResultReport() as turn, _:
            turns.on_finished(step, worker, turn)
        case protocol.Ready() as ready, _:
            transitions.on_ready(step, worker, ready)
        case protocol.CliActivity() as activity, _:
            if activity.unprompted_turn != worker.activity.unprompted_turn:
                worker.last_turn_at = step.now
            worker.activity = activity
        case protocol.Aside() as aside, _:
            step.effects.append(do.PostAside(aside))
        case protocol.SignOfLife(at), _:
            worker.alive_at = max(worker.alive_at, at)
        case protocol.ApprovalAsked() as request, _:
            approvals.on_request(step, worker, request)
        case inputs.ApproverAnswered(answer, remember), _:
            approvals.on_answer(step, worker, answer, remember=remember)
        case protocol.ApprovalWithdrawn(id), _:
            approvals.withdraw(step, worker, id)
        case inputs.SuspendSent(), Retiring(backstop_started_at=None) as phase:
            phase.backstop_started_at = phase.suspend_sent_at = step.now
        case protocol.SuspendReady(), Retiring() as phase if phase.suspend_sent_at is not None:
            phase.barrier_seconds = step.now - phase.suspend_sent_at
        case protocol.Busy(), Retiring() as phase:
            transitions.on_busy(step, worker, phase)
        case protocol.OrphanFound(), Recovering() as recovering:
            transitions.on_orphan_found(step, worker, recovering)
        case protocol.Attached() as attached, Recovering() as recovering:
            transitions.on_attached(step, worker, recovering, attached)
        case protocol.ExitReport() as report, _:
            transitions.on_exit_report(step, worker, report)
        case inputs.WorkerGone(had_job), _:
            transitions.on_gone(step, worker, had_job=had_job)


def _wake(step: MachineStep, caller: int) -> None:
    status = step.status
    status.wake_callers.append(caller)
    status.in_backlog = False
    if status.closing or not status.active:
        transitions.finish_wake(step, SESSION_CLOSED)
    elif status.worker and isinstance(status.worker.phase, Live):
        transitions.finish_wake(step)
    elif status.draining:
        transitions.finish_wake(step, POOL_DRAINING)
    elif status.missing_agent:
        transitions.finish_wake(step, outcomes.agent_missing(status.missing_agent).error_message)


def _begin_closing(step: MachineStep, closing: inputs.Closing) -> None:
    status, worker = step.status, step.status.worker
    status.closing, status.detaching, status.retry_at = closing.cause, closing.detach, None
    transitions.finish_wake(step, SESSION_CLOSED)
    if closing.cause is ErrorCode.STOPPED:
        turns.stop_waiting(step)
    if worker and (closing.force or isinstance(worker.phase, Starting)):
        transitions.retire(step, worker, _closing_request(status, force=True), closing.cause)


def _closing_request(status: Status, *, force: bool) -> SuspendRequest:
    reason = "shutdown" if status.closing is ErrorCode.SHUTDOWN else "close"
    return SuspendRequest(reason, force, despite_background=True)


def _advance(step: MachineStep, *, ticked: bool) -> None:
    status, worker = step.status, step.status.worker
    due = {name for name, at in deadlines(status, step.limits).items() if at <= step.now}
    if not ticked:
        due -= ONLY_ON_TICK
    if status.closing is ErrorCode.STOPPED:
        turns.stop_waiting(step)
    if worker is None:
        if Due.START_RETRY in due:
            status.retry_at = None
        if status.wants_worker and not status.needs_slot:
            transitions.start(step)
        return
    if not status.in_turn:
        worker.interruption = None
    match phase := worker.phase:
        case Recovering(orphan=True, told_to_stop_tasks=False) if status.waits_for_exit:
            phase.told_to_stop_tasks = True
            step.effects.append(do.SendStopBackgroundTasks())
    if Due.SIGKILL in due or Due.SIGTERM in due:
        _signal(step, worker, kill=Due.SIGTERM not in due)
    elif Due.START_TIMEOUT in due:
        transitions.retire(step, worker, transitions.START_TIMED_OUT)
    elif Due.INTERRUPT_IGNORED in due:
        transitions.retire(step, worker, SuspendRequest("unresponsive", force=True))
    elif Due.TURN_TIMEOUT in due:
        turns.stop_running(step, worker, ErrorCode.TIMEOUT)
    elif Due.STALLED in due:
        turns.stop_running(step, worker, ErrorCode.TIMEOUT, outcomes.STALLED)
    elif isinstance(phase, Live) and not (status.in_turn or status.unrecorded_outcomes):
        _advance_between_turns(step, worker, due)
    if isinstance(worker.phase, Live):
        turns.offer_steers(step, worker)


def _signal(step: MachineStep, worker: WorkerStatus, *, kill: bool) -> None:
    match phase := worker.phase:
        case Recovering():  # The recovery worker may not be forked yet, and must still be timed.
            phase.attempt_started_at = step.now
        case Retiring() if kill:
            phase.signalled = Exit.KILLED
        case Retiring():
            phase.signalled = Exit.TERMINATED
            # A host that is late for both signals still leaves the usual time between them.
            phase.backstop_started_at = step.now - step.limits.sigterm_after_s
    step.effects.append(do.Signal(kill))


def _advance_between_turns(step: MachineStep, worker: WorkerStatus, due: set[Due]) -> None:
    """Retire the worker if anything asks for that, and otherwise give it the next prompt."""
    status, deferred = step.status, worker.deferred_suspend
    next_key = status.queue[0].key if status.has_prompt_to_run else None
    if status.stays_after_detach:
        return
    if status.closing:
        transitions.retire(step, worker, _closing_request(status, force=False))
    elif deferred and not (next_key and next_key == deferred.starting_for):
        overdue = Due.DEFERRED_SUSPEND in due
        suspend.ask(step, SuspendRequest(deferred.reason, despite_background=overdue))
    elif Due.IDLE in due and not next_key:
        suspend.ask(step, SuspendRequest.for_idle("idle"))
    if not isinstance(worker.phase, Live):
        return
    reason = "host_gone" if worker.is_attached else worker.restart_reason
    if not reason and next_key and status.needs_restart_for(status.queue[0]):
        reason = "schema"
    if reason and (next_key or not worker.activity.background):
        request = SuspendRequest(reason, despite_background=bool(next_key))
        transitions.retire(step, worker, request)
    elif next_key:
        turns.dispatch_next(step)


def _announce(step: MachineStep, previous: State) -> State:
    state = step.status.state
    if state is not previous:
        step.effects.append(do.AnnounceState(state, previous, step.status.generation))
    return state
