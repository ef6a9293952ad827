"""One real machine between a model store and model workers, with an audit of its effects."""

from collections import deque

from tests.simulation.model_worker import Files, ModelRecovery, ModelWorker
from worker_pool import TurnError
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.machine import Machine
from worker_pool._core.prompts import OpenPrompt
from worker_pool._core.status import Status
from worker_pool._host.runtime.reopening import reopened
from worker_pool._ipc import protocol as m
from worker_pool._store.turns import OpenTurn


class ModelSession:
    def __init__(self, world, name, resumable):
        self.world, self.name, self.resumable = world, name, resumable
        self.files = Files()
        # The store.
        self.accepted, self.prompts, self.outcomes = [], {}, {}
        self.dispatched = {}
        """For each prompt that is marked as dispatched, the key of its carrier or None."""
        self.interruptions = {}
        self.scheduled, self.ever_scheduled = [], set()
        self.active = self.live = False
        self.generation = self.cursor = 0
        # The audit's own record, which no decision of the machine's goes into.
        self.may_be_cut = set()
        self.may_be_forced = False
        self.had_fault = False
        """The session's processes or its host have been killed, frozen or broken."""
        self.dispatch_times = {}
        self.lose_memory()

    def lose_memory(self):
        status = Status(active=self.active, resumable=self.resumable, generation=self.generation)
        self.status, self.machine = status, Machine(status, self.world.limits)
        self.effects, self.link = deque(), None
        self.announced = status.state
        self.received = []
        self.deferred = {}
        """For each generation that was asked to suspend, the one prompt that it may still take."""
        self.outdated = self.attached = None
        self.approvals = []
        """The ids of the requests that are with the approver."""

    @property
    def open_turns(self):
        return [key for key in self.accepted if key not in self.outcomes]

    @property
    def worker(self):
        """The worker that has a CLI. An earlier host may have started it."""
        if isinstance(self.link, ModelWorker) and self.link.alive:
            return self.link
        return self.files.holder if self.files.locked else None

    def reopen(self):
        numbers = {key: number for number, key in enumerate(self.accepted, start=1)}
        rows = [
            OpenTurn(
                *(numbers[key], key, self.prompts[key], "null"),
                dispatched_at=1 if key in self.dispatched else None,
                not_before=2 if key in self.scheduled else None,
                carrier=numbers.get(self.dispatched.get(key)),
                interruption=self.interruptions.get(key),
            )
            for key in self.open_turns
        ]
        self.handle(reopened(rows, was_live=self.live, now=1))

    def submit(self, when_busy="queue", *, later=False, during_commit=lambda: None):
        self.active = self.status.active = True
        key = f"{self.name}{len(self.accepted)}"
        self.accepted.append(key)
        prompt = self.prompts[key] = OpenPrompt(key, when_busy, chars=300_000)
        if later:
            self.scheduled.append(key)
            self.ever_scheduled.add(key)
            self.handle(inputs.Scheduled(prompt))
            return
        if marked := self.status.takes_prompt_at_once:
            self.dispatched[key] = None
        during_commit()
        self.handle(inputs.Submitted(prompt, marked))

    def come_due(self):
        self.handle(inputs.BecameDue(self.scheduled.pop(0)))

    def allow_cut(self):
        self.may_be_forced = True
        if self.status.running:
            self.may_be_cut.add(self.status.running.key)
        self.allow_cut_of_steers()

    def allow_cut_of_steers(self):
        if self.status.running:
            self.may_be_cut.update(prompt.key for prompt in self.status.running.steers)

    def handle(self, event):
        effects = self.machine.handle(event, self.world.now)
        for effect in effects:
            self._audit(effect)
            if isinstance(effect, do.Immediate):
                self._perform_immediate(effect)
            elif not isinstance(effect, do.AnnounceState):
                self.effects.append(effect)
        assert self.announced is self.status.state, "a change of state was not announced"
        self.world.share_slots(self)
        return effects

    # Steps.

    def steps(self):
        """What can happen next with no time passing, and no turn ending."""
        if self.effects:
            yield self.perform
        if self.link and self.link.pipe:
            yield self.read
        for process in (self.link, self.files.holder):
            if process and process.can_react():
                yield process.react
        if self._can_attach():
            yield self.attach
        if self.status.closing == "stopped" and self.status.at_rest and not self.effects:
            yield self.finish_closing

    def _can_attach(self):
        """Every third worker is of a release that can't be attached to."""
        link, worker = self.link, self.worker
        is_waiting = isinstance(link, ModelRecovery) and link.alive and not link.pipe
        if not (is_waiting and worker and worker.serving and worker.generation % 3):
            return False
        return not any(isinstance(one, m.Suspend) for one in (*link.inbox, *worker.inbox))

    def attach(self):
        waiting, self.link = self.link, self.worker
        began_at = self.dispatch_times.get(waiting.key, self.world.now)
        self.link.attach(self.cursor, began_at)
        self.link.inbox += waiting.inbox
        self.attached = self.link.generation

    def read(self):
        self.received.append(inputs.WorkerInput(self.link.generation, self.link.pipe.popleft()))
        self.handle(self.received[-1])

    def tick(self):
        while self.link and self.link.pipe:
            self.read()
        self.handle(inputs.Tick())

    def finish_closing(self):
        self.active = self.status.active = False
        self.handle(inputs.Closed())

    def approve(self):
        answer = m.ApprovalAnswer(self.approvals.pop(0), allow=True)
        self.handle(inputs.WorkerInput(self.link.generation, inputs.ApproverAnswered(answer)))

    def _perform_immediate(self, effect):
        match effect:
            case do.Signal(kill) if self.link:
                self.link.signal(kill=kill)
            case do.AskApprover(request):
                self.approvals.append(request.id)
            case do.SendApprovalAnswer(answer):
                self.link.inbox.append(answer)
            case do.WithdrawApprovals(ids):
                self.approvals = [id for id in self.approvals if id not in ids]

    def perform(self):
        match effect := self.effects.popleft():
            case do.StartWorker(generation):
                self._link(ModelWorker(self.files, generation))
            case do.StartRecovery(generation, key, _, steers):
                self._link(ModelRecovery(self.files, generation, key, steers, self.cursor))
            case do.RecordReady(generation):
                self.generation, self.live = generation, True
            case do.Dispatch(key, merged):
                self.dispatched |= dict.fromkeys(merged, key) | {key: None}
                self.link.inbox.append(m.Prompt(key, " ".join([*merged, key])))
            case do.SendSteer(key, turn_key):
                self.dispatched[key] = turn_key
                self.link.inbox.append(m.Steer(turn_key, m.Prompt(key, key)))
            case do.SendWithdrawSteer(key):
                self.link.inbox.append(m.WithdrawSteer(key))
            case do.Unmark(keys):
                self._unmark(keys)
            case do.RecordOutcome(key, result, bookmark, prompted, carried, unmarked):
                assert not (prompted and key in self.outcomes), "a second outcome"
                self.outcomes.setdefault(key, result)
                for other, its_result in carried:
                    assert other not in self.outcomes, "a second outcome"
                    assert self.dispatched[other] == key
                    self.outcomes[other] = its_result
                self._unmark(unmarked)
                self.cursor = bookmark.offset if bookmark else self.cursor
                self.handle(inputs.OutcomeRecorded(self.world.slots.slot_wanted_since()))
            case do.SendInterrupt(key):
                self.link.inbox.append(m.Interrupt(key))
            case do.RecordInterruption(key, result):
                self.interruptions[key] = TurnError(code=result.error_code, message="")
            case do.SendSuspend(generation, request):
                self.link.inbox.append(m.Suspend(0, request.force, request.despite_background))
                self.handle(inputs.WorkerInput(generation, inputs.SuspendSent()))
            case do.RecordRetirement(retirement, _, bookmark):
                self.generation, self.live = retirement.generation, False
                self.cursor = bookmark.offset if bookmark else self.cursor
            case do.SendStopBackgroundTasks():
                self.link.inbox.append(m.StopBackgroundTasks())
            case do.DenyApprovals(ids):
                self.link.inbox.extend(m.ApprovalAnswer(id, allow=False) for id in ids)
            case _:
                assert isinstance(effect, do.FinishWake | do.FinishSuspend | do.FollowTurn)

    def _unmark(self, keys):
        for key in keys:
            assert key not in self.files.ran, "a prompt that reached the CLI is to run again"
            assert key not in self.interruptions, "a prompt that was stopped is to run"
            del self.dispatched[key]

    def _link(self, process):
        assert not (self.link and self.link.alive), "a second worker for one session"
        self.link = process

    # The audit, at the moment of each decision.

    def _audit(self, effect):
        match effect:
            case do.AnnounceState(state, previous):
                assert previous is self.announced is not state
                self.announced = state
            case do.StartWorker():
                self.may_be_forced = False
                assert not (self.status.closing or self.status.draining)
                assert not self.resumable or self.world.waiters[0] is self, "it jumped the queue"
            case do.Dispatch(key, merged):
                self._audit_dispatch([*merged, key])
            case do.SendSteer(key):
                assert self.prompts[key].when_busy == "steer" and key not in self.scheduled
                assert self.status.generation != self.outdated and not self.status.draining
            case do.RecordOutcome(key, result, prompted=True):
                self._audit_outcome(key, result)
                for other, its_result in effect.carried:
                    if its_result.outcome != "merged":
                        assert self.prompts[other].when_busy == "steer"
                        assert result.outcome == "interrupted"
                    elif other not in self.files.ran:
                        assert result.outcome == "interrupted", "a merged prompt was lost"
            case do.SendSuspend(_, request):
                self._audit_suspend(request)
            case do.SendInterrupt(key):
                assert (
                    self.may_be_forced
                    or key in self.interruptions
                    or self.world.limits.turn_timeout_s
                )
            case do.SendApprovalAnswer():
                assert not self.status.worker.interruption, "a tool was allowed after an interrupt"
            case do.Signal():
                assert self.had_fault, "a worker that kept up was signalled"

    def _audit_dispatch(self, keys):
        status, generation = self.status, self.status.generation
        self.dispatch_times[keys[-1]] = self.world.now
        assert not set(keys) & set(self.scheduled), "it runs before its time"
        assert not set(self.open_turns) & set(self.files.ran), "the last outcome is not on disk"
        ordinary = [key for key in self.open_turns if self._keeps_its_place(key)]
        taken = [key for key in keys if key in ordinary]
        assert taken == ordinary[: len(taken)], "out of order"
        if len(keys) > 1:
            assert all(self.prompts[key].when_busy == "merge" for key in keys)
            assert (
                sum(self.prompts[key].chars for key in keys) <= self.world.limits.max_prompt_chars
            )
        assert generation != self.outdated, "it runs with options that were replaced"
        assert generation != self.attached, "it runs with an earlier host's settings"
        assert not (status.closing or status.draining)
        if self.deferred.get(generation, keys[0]) != keys[0]:
            assert status.transferring or status.worker.activity.background, (
                "a deferred suspend was ignored"
            )

    def _keeps_its_place(self, key):
        return self.prompts[key].when_busy != "steer" and key not in self.ever_scheduled

    def _audit_outcome(self, key, result):
        if result.error_code == "timeout":
            assert self.world.now >= self.dispatch_times[key] + self.world.limits.turn_timeout_s
        elif result.outcome == "interrupted":
            assert key in self.may_be_cut, "a turn was cut without force"
        elif result.outcome == "failed":
            assert self.had_fault and key not in self.files.ran

    def _audit_suspend(self, request):
        if request.reason == "start_timeout":
            assert self.had_fault
        elif not request.force:
            assert not self.status.in_turn and not self.status.unrecorded_outcomes
        elif self.status.worker.last_turn_at:  # Its CLI has been ready.
            assert self.may_be_forced or self.world.limits.turn_timeout_s
        if request.reason in ("manual", "idle", "capacity", "sweep"):
            assert self.resumable and not self.status.transferring
