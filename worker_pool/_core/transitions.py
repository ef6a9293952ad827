"""Every change of a worker's phase, in the order of a worker's life."""

from worker_pool._core import approvals, prompts, turns
from worker_pool._core import effects as do
from worker_pool._core.deadlines import backoff_s
from worker_pool._core.inputs import Reopened
from worker_pool._core.phases import Live, Recovering, Retiring, Starting, SuspendRequest
from worker_pool._core.status import Interruption, WorkerStatus
from worker_pool._core.step import MachineStep
from worker_pool._ipc.protocol import Attached, CliActivity, ExitReport, Ready
from worker_pool._records import replace
from worker_pool._results import ErrorCode, Exit, Retirement, SuspendOutcome

START_TRIES = 3
RECOVERY_TRIES = 12
START_TIMED_OUT = SuspendRequest("start_timeout", force=True)


def start(step: MachineStep) -> None:
    """No worker -> Starting."""
    status = step.status
    status.generation += 1
    schema = status.queue[0].schema if status.queue and status.needs_slot else None
    status.worker = WorkerStatus(status.generation, Starting(step.now), schema=schema)
    step.effects.append(do.StartWorker(status.generation, schema))


def on_ready(step: MachineStep, worker: WorkerStatus, ready: Ready) -> None:
    """Starting -> Live."""
    step.effects.append(do.RecordReady(worker.generation, ready))
    worker.last_turn_at, worker.resumable = step.now, ready.resumable
    worker.keeps_schema = ready.keeps_schema
    match phase := worker.phase:
        case Starting():
            _go_live(step, worker, Live())
        case Retiring():  # The CLI got ready just as its start was called off.
            phase.previous = Live()


def retire(
    step: MachineStep,
    worker: WorkerStatus,
    request: SuspendRequest,
    cause: ErrorCode = ErrorCode.STOPPED,
) -> None:
    """Starting or Live -> Retiring. In a later phase, only the first forced request counts."""
    if request.force and step.status.in_turn and not worker.interruption:
        worker.interruption = Interruption(cause, step.now)
    match phase := worker.phase:
        case Starting() | Live():
            worker.phase = Retiring(request, previous=phase)
        case Retiring(request=None) | Recovering(request=None) if request.force:
            phase.request = request
        case _ if request.force and phase.request and not phase.request.force:
            phase.request = replace(request, reason=phase.request.reason)
        case _:
            return
    step.effects.append(do.SendSuspend(worker.generation, request))
    if request.force:  # Without force, a worker that waits for an approval answers `Busy`.
        approvals.deny_all(step, worker)


def on_busy(step: MachineStep, worker: WorkerStatus, phase: Retiring) -> None:
    """Retiring -> Live, because the worker refused. The race goes:

    1. A background task ends, and the CLI begins a turn by itself.
    2. The host, which has not heard of that turn, sends `Suspend`.
    3. The worker sends `CliActivity` and then `Busy`. Leaving `Retiring` stops the backstop.
    """
    refusable = phase.request and not phase.request.force and not phase.signalled
    if refusable and isinstance(phase.previous, Live):
        _go_live(step, worker, phase.previous)
        _cancel_retirement(step, worker)


def on_exit_report(step: MachineStep, worker: WorkerStatus, report: ExitReport) -> None:
    """Starting or Live -> Retiring, if the worker is exiting by itself."""
    match phase := worker.phase:
        case Starting() | Live():
            worker.phase = Retiring(None, phase, backstop_started_at=step.now, report=report)
        case Retiring():
            phase.report = report
        case Recovering():
            phase.report, phase.problem = report, phase.problem or report.problem


def on_gone(step: MachineStep, worker: WorkerStatus, *, had_job: bool) -> None:
    """Any phase -> Recovering, which ends at once if the last process reported a full cleanup.

    A killed worker sends no report. The template kills its CLI (`ForkServer._reap`), and a recovery
    worker reads what became of its turn (`_worker/recovery.py`).
    """
    approvals.withdraw(step, worker, *worker.approvals)
    phase = worker.phase
    if isinstance(phase, Starting | Live):
        phase = Retiring(None, previous=phase)
    if isinstance(phase, Retiring):
        problem = phase.report.problem if phase.report else None
        phase = worker.phase = Recovering(phase, phase.request, phase.report, problem)
    elif had_job:  # A failed fork does not count, since the transcript may still hold a reply.
        phase.attempts_forked += 1
    if (phase.report and phase.report.cleaned_up) or phase.attempts_forked >= RECOVERY_TRIES:
        _end(step, worker, phase)
    else:
        _start_recovery(step, worker, phase)


def recover_from_earlier_host(step: MachineStep, left: Reopened) -> None:
    """No worker -> Recovering, for a worker that an earlier host started."""
    status, phase = step.status, Recovering(retired=None)
    worker = status.worker = WorkerStatus(status.generation, phase, last_turn_at=step.now)
    worker.restart_reason = "configure" if left.reconfigured else None
    _start_recovery(step, worker, phase)
    if left.dispatched and (error := left.interruption):
        worker.interruption = Interruption(error.code, step.now, error.message)
        step.effects.append(do.SendInterrupt(left.dispatched.key))  # That turn may be long over.


def on_orphan_found(step: MachineStep, worker: WorkerStatus, phase: Recovering) -> None:
    phase.orphan = True
    if not phase.request:  # The session looked as if it were retiring, and is busy instead.
        _cancel_retirement(step, worker)


def on_attached(
    step: MachineStep, worker: WorkerStatus, phase: Recovering, attached: Attached
) -> None:
    """Recovering -> Live, or Retiring if a forced suspend is on its way to the worker."""
    worker.is_attached, worker.activity = True, attached.activity
    worker.resumable, worker.alive_at = attached.ready.resumable, step.now
    if phase.request:
        worker.phase = Retiring(phase.request, previous=Live())
    else:
        _go_live(step, worker, Live())
        _cancel_retirement(step, worker)
    turns.on_attached(step, worker, attached)
    for request in attached.approvals:
        approvals.on_request(step, worker, request)


def finish_wake(step: MachineStep, problem: str | None = None) -> None:
    status = step.status
    if status.wake_callers:
        pool_closed = status.closing is ErrorCode.SHUTDOWN
        step.effects.append(do.FinishWake(tuple(status.wake_callers), problem, pool_closed))
        status.wake_callers = []


def _go_live(step: MachineStep, worker: WorkerStatus, phase: Live) -> None:
    worker.phase = phase
    finish_wake(step)
    # With a prompt queued, keep counting: a CLI that starts and then dies on every prompt must
    # still reach START_TRIES.
    if not step.status.queue:
        step.status.start_failures = 0


def _cancel_retirement(step: MachineStep, worker: WorkerStatus) -> None:
    step.effects.append(do.CancelRetirement())
    if worker.suspend_callers:
        callers, worker.suspend_callers = tuple(worker.suspend_callers), []
        step.effects.append(do.AnswerSuspend(callers, SuspendOutcome.DEFERRED))


def _start_recovery(step: MachineStep, worker: WorkerStatus, phase: Recovering) -> None:
    delay_s = backoff_s(phase.attempts)
    phase.attempts += 1
    phase.attempt_started_at = step.now + delay_s
    phase.report, phase.told_to_stop_tasks, worker.activity = None, False, CliActivity()
    running = step.status.running
    key, steers = (running.key, prompts.keys(running.steers)) if running else (None, ())
    step.effects.append(do.StartRecovery(worker.generation, key, delay_s, steers))
    # An orphan is reached only through the recovery worker, so each new one needs the request.
    if phase.request and phase.request.force and not phase.retired:
        step.effects.append(do.SendSuspend(worker.generation, phase.request))


def _end(step: MachineStep, worker: WorkerStatus, phase: Recovering) -> None:
    """Recovering -> no worker."""
    report, retirement = phase.report or ExitReport(), _retirement(step, worker, phase)
    step.status.worker = None
    turns.on_worker_ended(step, worker, report, phase.problem)
    barrier_seconds = phase.retired.barrier_seconds if phase.retired else None
    step.effects.append(do.RecordRetirement(retirement, barrier_seconds, report.bookmark))
    if worker.suspend_callers:
        step.effects.append(do.FinishSuspend(tuple(worker.suspend_callers), retirement))
    problem = phase.problem or "the worker ended before its CLI was ready"
    if phase.request is START_TIMED_OUT:
        problem = f"start_timeout_s ({step.limits.start_timeout_s} s) passed: {problem}"
        _count_failure(step, problem, permanent=True)
    elif phase.retired and not phase.request:
        _count_failure(step, problem, permanent=report.permanent)


def _retirement(step: MachineStep, worker: WorkerStatus, phase: Recovering) -> Retirement:
    retired = phase.retired
    if retired:
        reason, exit, sent_at = "crashed", retired.exit, retired.suspend_sent_at
    else:
        is_clean = phase.orphan or (phase.report and phase.report.found_clean)
        reason, exit, sent_at = "host_gone", Exit.CLEAN if is_clean else Exit.CRASHED, None
    return Retirement(
        reason=phase.request.reason if phase.request else reason,
        generation=worker.generation,
        barrier_confirmed=retired is not None and retired.barrier_seconds is not None,
        exit=exit,
        seconds=0 if sent_at is None else step.now - sent_at,
    )


def _count_failure(step: MachineStep, problem: str, *, permanent: bool) -> None:
    """Back off before the next start. After a few tries, fail the turn that they were made for."""
    status = step.status
    status.start_failures = status.start_failures + 1 if status.wants_worker else 0
    if permanent or status.start_failures >= START_TRIES:
        finish_wake(step, problem)
        if status.has_prompt_to_run and not status.closing:
            turns.fail_next(step, problem)
        status.start_failures = 0
    elif status.start_failures:
        status.retry_at = step.now + backoff_s(status.start_failures)
