"""The rules for a session's turns: when a prompt runs, and how each one gets its one outcome."""

from worker_pool._core import approvals, outcomes, prompts
from worker_pool._core import effects as do
from worker_pool._core.inputs import Reopened
from worker_pool._core.phases import Live, Recovering, Retiring
from worker_pool._core.prompts import OpenPrompt
from worker_pool._core.status import Interruption, RunningTurn, WorkerStatus
from worker_pool._core.step import MachineStep
from worker_pool._ipc.protocol import Attached, ExitReport, ResultReport, TurnResult
from worker_pool._records import replace
from worker_pool._results import ErrorCode, Outcome

STOPPED = outcomes.interrupted(ErrorCode.STOPPED)


# A prompt arrives.


def on_submitted(step: MachineStep, prompt: OpenPrompt, *, marked: bool) -> None:
    status = step.status
    if status.missing_agent:
        _end_waiting(step, [prompt], outcomes.agent_missing(status.missing_agent))
        return
    # The session may have changed during the commit.
    if marked and (not status.takes_prompt_at_once or status.needs_restart_for(prompt)):
        step.effects.append(do.Unmark((prompt.key,)))
    _enqueue(step, prompt)


def on_due(step: MachineStep, key: str) -> None:
    if prompt := _take(key, step.status.scheduled):
        _enqueue(step, prompt)


def on_reopened(step: MachineStep, left: Reopened) -> None:
    status = step.status
    if left.dispatched:
        merged = [prompt for prompt in left.carried if prompt.when_busy != "steer"]
        steers = [prompt for prompt in left.carried if prompt.when_busy == "steer"]
        status.running = RunningTurn(left.dispatched, step.now, merged, steers)
    status.scheduled += left.scheduled
    _end_waiting(step, left.maybe_run, outcomes.interrupted(ErrorCode.CRASHED))
    for prompt in left.queued:
        _enqueue(step, prompt)


def on_attached(step: MachineStep, worker: WorkerStatus, attached: Attached) -> None:
    """Go on with the worker's turn, and queue again the prompts that the worker does not have."""
    status, running = step.status, step.status.running
    if attached.activity.unprompted_turn:
        worker.last_turn_at = attached.turn_began_at
    if running and running.key not in attached.keys:
        on_worker_ended(step, worker, ExitReport(unwritten=True), None)
    elif running:
        running.dispatched_at = attached.turn_began_at
        step.effects.append(do.FollowTurn(running.key))
        if missing := [steer for steer in running.steers if steer.key not in attached.keys]:
            running.steers = [steer for steer in running.steers if steer not in missing]
            status.queue.extendleft(reversed(missing))
            step.effects.append(do.Unmark(prompts.keys(missing)))


def _enqueue(step: MachineStep, prompt: OpenPrompt) -> None:
    status, worker = step.status, step.status.worker
    # While no CLI is up, the turn that waits for one is the turn that a steer is meant for.
    has_begun = status.in_turn or (worker and isinstance(worker.phase, Live))
    current = [] if has_begun else prompts.next_turn(status.queue, step.limits.max_prompt_chars)
    prompts.add(status.queue, prompt, current=len(current))


# A prompt goes to the CLI.


def dispatch_next(step: MachineStep) -> None:
    *merged, last = _take_next_turn(step)
    step.status.running = RunningTurn(last, step.now, merged)
    step.effects.append(do.Dispatch(last.key, prompts.keys(merged)))


def offer_steers(step: MachineStep, worker: WorkerStatus) -> None:
    """Offer the steers at the head of the queue to the running turn, if that turn may take them."""
    status, running = step.status, step.status.running
    ending = worker.interruption or worker.restart_reason or status.closing
    if running is None or ending or not status.has_prompt_to_run:
        return
    for steer in prompts.leading_steers(status.queue):
        if steer.can_join(running.prompt):
            status.queue.remove(steer)
            running.steers.append(steer)
            step.effects.append(do.SendSteer(steer.key, running.key))


# A turn ends.


def on_finished(step: MachineStep, worker: WorkerStatus, turn: ResultReport) -> None:
    status, phase = step.status, worker.phase
    if turn.prompted and not (status.running and status.running.key == turn.key):
        return
    is_gone = isinstance(phase, Recovering) or (isinstance(phase, Retiring) and phase.report)
    died = is_gone or turn.cli_has_died
    cause, message = ErrorCode.CRASHED if died else ErrorCode.STOPPED, None
    if interruption := worker.interruption:
        cause, message = interruption.cause, interruption.message
    result = outcomes.with_cause(turn.result, cause, message)
    worker.last_turn_at = step.now
    if isinstance(live := phase.previous if isinstance(phase, Retiring) else phase, Live):
        live.limited = result.outcome == Outcome.LIMITED
    if result.error_code == ErrorCode.AUTH and status.needs_slot:
        worker.restart_reason = "auth"  # A CLI reads its login only when it starts.
    elif turn.needs_restart and not status.adopted:
        worker.restart_reason = "restart"
    if isinstance(phase, Live) and not (turn.prompted or status.running):
        # The interrupt has ended this turn. It must not apply to an unprompted turn that follows.
        worker.interruption = None
    elif isinstance(phase, Recovering) and turn.prompted and not phase.request:
        worker.interruption = None  # The same goes for a worker that is about to attach.
    outcome = do.RecordOutcome(turn.key, result, turn.bookmark, turn.prompted)
    if turn.prompted:
        # A worker reports its dead CLI's last turn before it reports the death.
        cause = cause if interruption else ErrorCode.CRASHED
        steers = dict.fromkeys(turn.maybe_joined, outcomes.steer_unconfirmed(cause))
        _end_running(step, outcome, steers | dict.fromkeys(turn.joined, outcomes.MERGED))
    else:
        _record(step, outcome)


def on_worker_ended(
    step: MachineStep, worker: WorkerStatus, report: ExitReport, problem: str | None
) -> None:
    """Requeue or interrupt a turn that is still open after its worker and any recovery ended."""
    status, running = step.status, step.status.running
    if running is None:
        return
    if report.unwritten and not worker.interruption:
        status.running = None
        unwritten = [*running.merged, running.prompt, *running.steers]
        status.queue.extendleft(reversed(unwritten))
        step.effects.append(do.Unmark(prompts.keys(unwritten)))
        return
    result = outcomes.interrupted(ErrorCode.CRASHED, problem)
    if worker.interruption:
        result = outcomes.interrupted(worker.interruption.cause, worker.interruption.message)
    written = [] if report.unwritten else prompts.keys(running.steers)
    steers = {key: result for key in written if key not in report.unwritten_steers}
    _end_running(step, do.RecordOutcome(running.key, result), steers)


def fail_next(step: MachineStep, problem: str) -> None:
    """End the next turn, for which no CLI could be started."""
    _end_waiting(step, _take_next_turn(step), outcomes.start_failed(problem))


def _end_running(
    step: MachineStep, outcome: do.RecordOutcome, steers: dict[str, TurnResult]
) -> None:
    """End the running turn, and the prompts that it carried.

    `steers` has an outcome for each steer that may have reached the model. The other steers go back
    to the head of the queue.
    """
    running, step.status.running = step.status.running, None
    assert running
    carried = [(prompt.key, outcomes.MERGED) for prompt in running.merged]
    carried += [(key, steers[key]) for key in prompts.keys(running.steers) if key in steers]
    left_out = [prompt for prompt in running.steers if prompt.key not in steers]
    step.status.queue.extendleft(reversed(left_out))
    _record(step, replace(outcome, carried=tuple(carried), unmarked=prompts.keys(left_out)))


# A caller stops a turn.


def interrupt(step: MachineStep, *, queued: bool) -> None:
    status = step.status
    if status.worker and status.in_turn:
        stop_running(step, status.worker, ErrorCode.STOPPED)
    else:  # To the caller, the turn that is about to run is the running one.
        _end_waiting(step, _take_next_turn(step), STOPPED)
    if queued:
        offered = status.running.steers if status.running else []
        for key in prompts.keys([*offered, *status.queue]):
            cancel(step, key)


def cancel(step: MachineStep, key: str) -> None:
    status, running = step.status, step.status.running
    prompt = _take(key, status.queue) or _take(key, status.scheduled)
    if running and status.worker and not prompt:
        if key == running.key:
            stop_running(step, status.worker, ErrorCode.STOPPED)
        elif prompt := _take(key, running.steers):
            step.effects.append(do.SendWithdrawSteer(key))
        else:
            prompt = _take(key, running.merged)
    _end_waiting(step, [prompt] if prompt else [], STOPPED)


def stop_running(
    step: MachineStep, worker: WorkerStatus, cause: ErrorCode, message: str | None = None
) -> None:
    if worker.interruption is None:
        worker.interruption = Interruption(cause, step.now, message)
        step.effects.append(do.SendInterrupt())
        approvals.deny_all(step, worker)
    elif isinstance(worker.phase, Live):
        return  # It is on record. In another phase, a forced suspend may have begun it.
    if running := step.status.running:
        result = outcomes.interrupted(worker.interruption.cause, worker.interruption.message)
        step.effects.append(do.RecordInterruption(running.key, result))


def stop_waiting(step: MachineStep) -> None:
    status = step.status
    _end_waiting(step, [*status.queue, *status.scheduled], STOPPED)
    status.queue.clear()
    status.scheduled.clear()


def _take_next_turn(step: MachineStep) -> list[OpenPrompt]:
    queue = step.status.queue
    return [queue.popleft() for _ in prompts.next_turn(queue, step.limits.max_prompt_chars)]


def _take(key: str, among: list[OpenPrompt] | prompts.Queue) -> OpenPrompt | None:
    if found := next((prompt for prompt in among if prompt.key == key), None):
        among.remove(found)
    return found


def _end_waiting(step: MachineStep, ended: list[OpenPrompt], result: TurnResult) -> None:
    for prompt in ended:
        _record(step, do.RecordOutcome(prompt.key, result))


def _record(step: MachineStep, outcome: do.RecordOutcome) -> None:
    step.status.unrecorded_outcomes += 1
    step.status.start_failures = 0
    step.effects.append(outcome)
