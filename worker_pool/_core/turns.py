"""The rules for a session's turns: when a prompt runs, and how each one gets its one outcome."""

from worker_pool._core import approvals, outcomes
from worker_pool._core import effects as do
from worker_pool._core.phases import Live, Recovering, Retiring
from worker_pool._core.status import Generation, Interruption, RunningTurn
from worker_pool._core.step import Step
from worker_pool._ipc.protocol import ExitReport, TurnFinished
from worker_pool._results import ErrorCode, Outcome


def dispatch_next(step: Step) -> None:
    running = step.status.running = RunningTurn(step.status.queue.popleft(), step.now)
    step.effects.append(do.Dispatch(running.key))


def on_finished(step: Step, worker: Generation, turn: TurnFinished) -> None:
    status, phase = step.status, worker.phase
    if turn.prompted:
        if not (status.running and status.running.key == turn.key):
            return
        status.running = None
    died = isinstance(phase, Recovering) or (isinstance(phase, Retiring) and phase.report)
    cause = ErrorCode.CRASHED if died else ErrorCode.STOPPED
    if worker.interruption:
        cause = worker.interruption.cause
    result = outcomes.with_cause(turn.result, cause)
    worker.last_turn_at = step.now
    if isinstance(live := phase.previous if isinstance(phase, Retiring) else phase, Live):
        live.limited = result.outcome == Outcome.LIMITED
    if isinstance(phase, Live) and not (turn.prompted or status.running):
        # The interrupt was obeyed. Another unprompted turn may follow at once, and is not cut.
        worker.interruption = None
    record(step, do.RecordOutcome(turn.key, result, turn.bookmark, turn.prompted))


def on_worker_ended(
    step: Step, worker: Generation, report: ExitReport, problem: str | None
) -> None:
    """Deal with a turn that is still open after all that its worker left has been read."""
    running, step.status.running = step.status.running, None
    if running is None:
        return
    if worker.interruption:
        record(step, do.RecordOutcome(running.key, outcomes.interrupted(worker.interruption.cause)))
    elif report.unwritten:
        step.status.queue.appendleft(running.key)
    else:
        record(
            step, do.RecordOutcome(running.key, outcomes.interrupted(ErrorCode.CRASHED, problem))
        )


def interrupt(step: Step, *, queued: bool) -> None:
    status = step.status
    if status.worker and status.in_turn:
        stop_running(step, status.worker, ErrorCode.STOPPED)
    elif status.queue:  # To the caller, the turn that is about to run is the running one.
        _stop_next(step)
    if queued:
        stop_queued(step)


def stop_running(step: Step, worker: Generation, cause: ErrorCode) -> None:
    if worker.interruption is None:
        worker.interruption = Interruption(cause, step.now)
        step.effects.append(do.SendInterrupt())
        approvals.deny_all(step, worker)


def stop_queued(step: Step) -> None:
    while step.status.queue:
        _stop_next(step)


def fail_next(step: Step, problem: str) -> None:
    """End the next turn, for which no CLI could be started."""
    record(step, do.RecordOutcome(step.status.queue.popleft(), outcomes.start_failed(problem)))


def record(step: Step, outcome: do.RecordOutcome) -> None:
    step.status.unrecorded_outcomes += 1
    step.status.start_failures = 0
    step.effects.append(outcome)


def _stop_next(step: Step) -> None:
    key = step.status.queue.popleft()
    record(step, do.RecordOutcome(key, outcomes.interrupted(ErrorCode.STOPPED)))
