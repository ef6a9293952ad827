"""Every transition of a session. An event changes the facts; `_advance` then does what is due.

Since what is due follows from the facts alone, a claim or a timer that something held off needs
no reminder: it fires at the first event after which nothing does.
"""

from dataclasses import replace

from worker_pool._core import effects as do
from worker_pool._core import inputs, outcomes
from worker_pool._core.deadlines import CUTTING, Due, backoff_s, deadlines
from worker_pool._core.status import (
    Claim,
    Generation,
    Phase,
    Request,
    Running,
    Status,
    Stop,
    of_idle,
)
from worker_pool._core.suspend import decide
from worker_pool._ipc import protocol
from worker_pool._limits import Limits
from worker_pool._results import ErrorCode, Exit, Outcome, Retirement, State, SuspendOutcome

START_TRIES = 3
RECOVERY_TRIES = 12
START_TIMED_OUT = Request("start_timeout", force=True)


class Machine:
    def __init__(self, status: Status, limits: Limits) -> None:
        self.status = status
        self._limits = limits
        self._now = 0.0
        self._effects: list[do.Effect] = []

    def handle(self, event: inputs.Event, now: float) -> list[do.Effect]:
        self._now, self._effects = now, []
        before = self.status.state
        self._note(event)
        before = self._announce(before) if self.status.worker is None else before
        self._advance(ticked=isinstance(event, inputs.Tick))
        self._announce(before)
        return self._effects

    def next_tick_at(self) -> float | None:
        times = deadlines(self.status, self._limits).items()
        return min((at for name, at in times if at > self._now or name in CUTTING), default=None)

    # What the host says.

    def _note(self, event: inputs.Event) -> None:
        status, worker = self.status, self.status.worker
        match event:
            case inputs.WorkerInput() if worker and worker.number == event.generation:
                self._hear(worker, event.what)
            case inputs.Submitted(key):
                status.queue.append(key)
            case inputs.Woken():
                status.woken = not (worker and worker.phase is Phase.LIVE)
            case inputs.Placed() if status.wants_worker:
                self._start()
            case inputs.SuspendAsked(request):
                self._ask(request)
            case inputs.InterruptAsked(queued):
                self._interrupt(queued)
            case inputs.Reconfigured() if worker:
                worker.stale = True
            case inputs.Transferring(active):
                status.transferring = active
            case inputs.Closing():
                self._close(event)
            case inputs.Closed() if status.closing is ErrorCode.STOPPED:
                status.closing = None
            case inputs.Settled(crowded_since):
                status.unsettled -= 1
                self._give_way(crowded_since)
            case inputs.Reopened():
                self._reopen(event)

    def _ask(self, request: Request) -> None:
        outcome, worker = decide(self.status, request), self.status.worker
        if not (worker and outcome in (SuspendOutcome.SUSPENDED, SuspendOutcome.DEFERRED)):
            return
        # Also when it retires at once, as the worker may turn out to be busy.
        if request.defer and not worker.claim:
            starting = worker.phase is Phase.STARTING and self.status.queue
            spares = self.status.queue[0] if starting else None
            worker.claim = Claim(request.reason, self._now, spares)
        if outcome is SuspendOutcome.SUSPENDED:
            # Tasks that the parent has not yet heard of have had no grace.
            despite = request.despite_background and worker.doing.background
            self._retire(worker, replace(request, despite_background=despite))

    def _give_way(self, crowded_since: float | None) -> None:
        """Between two turns, leave the place to a session that has been waiting for one."""
        if crowded_since is not None and (worker := self.status.worker):
            overdue = self._now >= crowded_since + self._limits.background_grace_s
            reason = worker.claim.reason if worker.claim else "capacity"
            self._ask(Request(reason, defer=False, despite_background=overdue))

    def _interrupt(self, queued: bool) -> None:
        status = self.status
        if status.worker and status.in_turn:
            self._stop_turn(status.worker, ErrorCode.STOPPED)
        elif status.queue:  # To its caller, the turn that is about to run is the running one.
            self._settle(status.queue.popleft(), outcomes.interrupted(ErrorCode.STOPPED))
        if queued:
            self._stop_queued()

    def _stop_turn(self, worker: Generation, cause: ErrorCode) -> None:
        if worker.stop is None:
            worker.stop = Stop(cause, self._now)
            self._effects.append(do.SendInterrupt())

    def _stop_queued(self) -> None:
        while self.status.queue:
            self._settle(self.status.queue.popleft(), outcomes.interrupted(ErrorCode.STOPPED))

    def _close(self, event: inputs.Closing) -> None:
        status, worker = self.status, self.status.worker
        status.closing, status.detaching, status.retry_at = event.cause, event.detach, None
        self._fail_wake("it was closed")
        if event.cause is ErrorCode.STOPPED:
            self._stop_queued()
        if worker and (event.force or worker.phase is Phase.STARTING):
            self._retire(worker, self._closing_request(force=True), event.cause)

    def _closing_request(self, *, force: bool) -> Request:
        reason = "shutdown" if self.status.closing is ErrorCode.SHUTDOWN else "close"
        return Request(reason, force, despite_background=True)

    def _reopen(self, event: inputs.Reopened) -> None:
        status = self.status
        status.queue.extend(event.queued)
        if event.dispatched:
            status.running = Running(event.dispatched, self._now)
        if event.dispatched or event.was_live:
            status.worker = Generation(status.generation, Phase.RECOVERING, self._now, True)
            status.worker.last_turn_at = self._now
            self._recover(status.worker)

    # What a worker says.

    def _hear(self, worker: Generation, what: inputs.Heard) -> None:
        match what:
            case protocol.TurnFinished():
                self._turn_over(worker, what)
            case protocol.Ready():
                self._effects.append(do.RecordReady(worker.number, what))
                worker.was_ready, worker.last_turn_at = True, self._now
                if worker.phase is Phase.STARTING:
                    self._go_live(worker)
            case protocol.CliActivity():
                if what.unprompted_turn != worker.doing.unprompted_turn:
                    worker.last_turn_at = self._now
                worker.doing = what
            case inputs.Approvals(count):
                worker.approvals = count
            case inputs.SuspendSent() if worker.phase is Phase.RETIRING and worker.since is None:
                worker.since = worker.suspend_sent_at = self._now
            case protocol.SuspendReady() if worker.suspend_sent_at is not None:
                worker.barrier_seconds = self._now - worker.suspend_sent_at
            case protocol.Busy() if worker.request and not worker.request.force:
                self._back_to_work(worker)
            case protocol.OrphanFound() if worker.phase is Phase.RECOVERING:
                worker.orphan = True
                if not worker.request:
                    self._effects.append(do.SuspendRefused(worker.number))
            case protocol.ExitReport():
                worker.farewell, worker.problem = what, worker.problem or what.problem
                if worker.phase in (Phase.STARTING, Phase.LIVE):
                    worker.phase, worker.since = Phase.RETIRING, self._now
            case inputs.Gone(had_job):
                self._gone(worker, had_job)

    def _go_live(self, worker: Generation) -> None:
        worker.phase, worker.since, self.status.woken = Phase.LIVE, self._now, False
        if not self.status.queue:  # Or it may yet die before it takes its prompt, each time.
            self.status.failures = 0

    def _turn_over(self, worker: Generation, over: protocol.TurnFinished) -> None:
        status = self.status
        if over.prompted:
            if not (status.running and status.running.key == over.key):
                return
            status.running = None
        died = worker.phase is Phase.RECOVERING or worker.farewell
        usual_cause = ErrorCode.CRASHED if died else ErrorCode.STOPPED
        result = outcomes.with_cause(over.result, worker.stop.cause if worker.stop else usual_cause)
        worker.limited, worker.last_turn_at = result.outcome == Outcome.LIMITED, self._now
        if worker.phase is Phase.LIVE and not (over.prompted or status.running):
            worker.stop = None  # It has obeyed, even if another such turn follows with no pause.
        self._settle(over.key, result, over.bookmark, prompted=over.prompted)

    def _back_to_work(self, worker: Generation) -> None:
        """The worker knows best. The race goes:

        1. A background task ends, and the CLI begins a turn by itself.
        2. The parent, which has not heard of that, sends `suspend`.
        3. The worker sends `CliActivity`, and then `Busy`: the backstop is disarmed here.
        """
        if worker.signalled is None:
            self._go_live(worker)
            worker.request = worker.suspend_sent_at = None
            self._effects.append(do.SuspendRefused(worker.number))

    def _gone(self, worker: Generation, had_job: bool) -> None:
        farewell = worker.farewell
        if worker.phase is not Phase.RECOVERING:
            # A start that was given up on says how far it got, which is no crash.
            clean = worker.request and farewell and (farewell.bookmark or not worker.was_ready)
            crashed = not clean or (worker.was_ready and worker.problem)
            worker.exit = worker.signalled or (Exit.CRASHED if crashed else Exit.CLEAN)
        elif had_job:  # A fork that fails says nothing of the transcript, which may hold a reply.
            worker.recoveries_run += 1
        if (farewell and farewell.cleaned_up) or worker.recoveries_run >= RECOVERY_TRIES:
            self._end_generation(worker)
        else:
            self._recover(worker)

    def _recover(self, worker: Generation) -> None:
        delay_s = backoff_s(worker.recoveries)
        worker.phase, worker.since = Phase.RECOVERING, self._now + delay_s
        worker.doing, worker.signalled, worker.farewell = protocol.CliActivity(), None, None
        worker.recoveries, worker.hurried = worker.recoveries + 1, False
        key = self.status.running.key if self.status.running else None
        self._effects.append(do.StartRecovery(worker.number, key, delay_s))
        if worker.request and worker.request.force and worker.exit is None:
            self._effects.append(do.SendSuspend(worker.number, worker.request))

    def _end_generation(self, worker: Generation) -> None:
        status, farewell = self.status, worker.farewell or protocol.ExitReport()
        running, status.running, status.worker = status.running, None, None
        if running and farewell.unwritten and not worker.stop:
            status.queue.appendleft(running.key)
        elif running and worker.stop:
            self._settle(running.key, outcomes.interrupted(worker.stop.cause))
        elif running:
            self._settle(running.key, outcomes.interrupted(ErrorCode.CRASHED, worker.problem))
        self._effects.append(
            do.RecordRetirement(self._retirement(worker), worker.barrier_seconds, farewell.bookmark)
        )
        failed = worker.request is None and worker.exit is not None
        if failed or worker.request is START_TIMED_OUT:
            self._count_failure(worker, permanent=farewell.permanent)

    def _retirement(self, worker: Generation) -> Retirement:
        unasked_reason = "crashed" if worker.exit else "host_gone"
        sent_at = worker.suspend_sent_at
        return Retirement(
            reason=worker.request.reason if worker.request else unasked_reason,
            generation=worker.number,
            barrier_confirmed=worker.barrier_seconds is not None,
            exit=worker.exit or (Exit.CLEAN if worker.orphan else Exit.CRASHED),
            seconds=0 if sent_at is None else self._now - sent_at,
        )

    def _count_failure(self, worker: Generation, *, permanent: bool) -> None:
        """Back off, and after a few tries fail the turn that they were made for."""
        status = self.status
        status.failures = status.failures + 1 if status.wants_worker else 0
        problem = worker.problem or "the worker ended before its CLI was ready"
        if worker.request is START_TIMED_OUT:
            problem = f"start_timeout_s ({self._limits.start_timeout_s} s) passed: {problem}"
        if permanent or worker.request is START_TIMED_OUT or status.failures >= START_TRIES:
            self._fail_wake(problem)
            if status.queue and not status.closing:
                self._settle(status.queue.popleft(), outcomes.start_failed(problem))
            status.failures = 0
        elif status.failures:
            status.retry_at = self._now + backoff_s(status.failures)

    # What is due.

    def _advance(self, *, ticked: bool) -> None:
        status, worker = self.status, self.status.worker
        times = deadlines(status, self._limits)
        due = {name for name, time in times.items() if time <= self._now}
        due -= set() if ticked else CUTTING
        if status.closing is ErrorCode.STOPPED:
            self._stop_queued()
        if worker is None:
            status.retry_at = None if Due.RETRY in due else status.retry_at
            if status.wants_worker and not status.needs_place:
                self._start()
            return
        if not status.in_turn:
            worker.stop = None
        if worker.orphan and status.is_wanted and not worker.hurried:
            worker.hurried = True
            self._effects.append(do.SendStopBackgroundTasks())
        if Due.SIGKILL in due or Due.SIGTERM in due:
            self._signal(worker, kill=Due.SIGTERM not in due)
        elif Due.START_TIMEOUT in due:
            self._retire(worker, START_TIMED_OUT)
        elif Due.STOP_IGNORED in due:
            self._retire(worker, Request("unresponsive", force=True))
        elif Due.TURN_TIMEOUT in due:
            self._stop_turn(worker, ErrorCode.TIMEOUT)
        elif worker.phase is Phase.LIVE and not (status.in_turn or status.unsettled):
            self._between_turns(worker, due)

    def _signal(self, worker: Generation, *, kill: bool) -> None:
        if worker.phase is Phase.RECOVERING:
            worker.since = self._now  # It may not have been forked yet, and must still be timed.
        elif not kill:  # A host that was held up past both still leaves the time between them.
            worker.since = self._now - self._limits.sigterm_after_s
        worker.signalled = Exit.KILLED if kill else Exit.TERMINATED
        self._effects.append(do.Signal(kill))

    def _between_turns(self, worker: Generation, due: set[Due]) -> None:
        status, claim = self.status, worker.claim
        next_turn = status.queue[0] if status.queue else None
        if status.finishes_alone:
            return
        if status.closing:
            self._retire(worker, self._closing_request(force=False))
        elif claim and not (next_turn and next_turn == claim.spares):
            self._ask(Request(claim.reason, despite_background=Due.CLAIM in due))
        elif Due.IDLE in due and not next_turn:
            self._ask(of_idle("idle"))
        if worker.phase is not Phase.LIVE:
            return
        if worker.stale and (next_turn or not worker.doing.background):
            self._retire(worker, Request("configure", despite_background=bool(next_turn)))
        elif next_turn:
            status.running = Running(status.queue.popleft(), self._now)
            self._effects.append(do.Dispatch(next_turn))

    def _start(self) -> None:
        status = self.status
        status.generation += 1
        status.worker = Generation(status.generation, Phase.STARTING, self._now)
        self._effects.append(do.StartWorker(status.generation))

    def _retire(
        self, worker: Generation, request: Request, cause: ErrorCode = ErrorCode.STOPPED
    ) -> None:
        """Begin the retirement, or join it. Only `force` has anything to add to one under way."""
        earlier = worker.request
        if request.force and self.status.in_turn and not worker.stop:
            worker.stop = Stop(cause, self._now)
        if earlier and (earlier.force or not request.force):
            return
        if worker.phase in (Phase.STARTING, Phase.LIVE):
            worker.phase, worker.since = Phase.RETIRING, None
        elif not request.force:
            return  # It is going by itself already.
        worker.request = replace(request, reason=earlier.reason) if earlier else request
        self._effects.append(do.SendSuspend(worker.number, request))

    def _settle(
        self,
        key: str,
        result: protocol.TurnResult,
        bookmark: protocol.Bookmark | None = None,
        *,
        prompted: bool = True,
    ) -> None:
        self.status.unsettled += 1
        self.status.failures = 0
        self._effects.append(do.Settle(key, result, bookmark, prompted))

    def _fail_wake(self, message: str) -> None:
        if self.status.woken:
            self.status.woken = False
            self._effects.append(do.FailWake(message))

    def _announce(self, previous: State) -> State:
        state = self.status.state
        if state is not previous:
            self._effects.append(do.Announce(state, previous, self.status.generation))
        return state
