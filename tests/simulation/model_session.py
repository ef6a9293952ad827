"""One real machine between a model store and model workers, with an audit of its effects."""

from collections import deque

from tests.simulation.model_worker import Files, Host, Recovery
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.machine import Machine
from worker_pool._core.status import Status
from worker_pool._ipc import protocol as m


class ModelSession:
    def __init__(self, world, name, resumable):
        self.world, self.name, self.resumable = world, name, resumable
        self.files = Files()
        # The store.
        self.accepted, self.dispatched, self.outcomes = [], set(), {}
        self.active = self.live = False
        self.generation = self.cursor = 0
        # The audit's own record, which no decision of the machine's goes into.
        self.may_be_cut = set()
        self.may_be_forced = False
        self.troubled = False
        """Its processes or its host have been killed, frozen or broken."""
        self.dispatch_times = {}
        self.lose_memory()

    def lose_memory(self):
        status = Status(active=self.active, resumable=self.resumable, generation=self.generation)
        self.status, self.machine = status, Machine(status, self.world.limits)
        self.effects, self.link = deque(), None
        self.announced = status.state
        self.heard = []
        self.claims = {}
        """For each generation that was asked to suspend, the one prompt that it may still take."""
        self.outdated = None

    @property
    def open_turns(self):
        return [key for key in self.accepted if key not in self.outcomes]

    @property
    def host(self):
        """The process with a CLI, which may be an earlier host's."""
        if isinstance(self.link, Host) and self.link.alive:
            return self.link
        return self.files.holder if self.files.locked else None

    def reopen(self):
        dispatched = next((key for key in self.open_turns if key in self.dispatched), None)
        queued = [key for key in self.open_turns if key != dispatched]
        self.handle(inputs.Reopened(queued, dispatched, self.live))

    def submit(self):
        self.active = self.status.active = True
        self.accepted.append(f"{self.name}{len(self.accepted)}")
        self.handle(inputs.Submitted(self.accepted[-1]))

    def allow_cut(self):
        self.may_be_forced = True
        if self.status.running:
            self.may_be_cut.add(self.status.running.key)

    def handle(self, event):
        effects = self.machine.handle(event, self.world.now)
        for effect in effects:
            self._audit(effect)
            if isinstance(effect, do.Signal):
                if self.link:
                    self.link.signal(kill=effect.kill)
            elif not isinstance(effect, do.Announce | do.SuspendRefused):
                self.effects.append(effect)
        assert self.announced is self.status.state, "a change of state was not announced"
        self.world.share_places(self)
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
        if self.status.closing == "stopped" and self.status.at_rest and not self.effects:
            yield self.finish_closing

    def read(self):
        self.heard.append(inputs.WorkerInput(self.link.generation, self.link.pipe.popleft()))
        self.handle(self.heard[-1])

    def tick(self):
        while self.link and self.link.pipe:
            self.read()
        self.handle(inputs.Tick())

    def finish_closing(self):
        self.active = self.status.active = False
        self.handle(inputs.Closed())

    def perform(self):
        match effect := self.effects.popleft():
            case do.StartWorker(generation):
                self._link(Host(self.files, generation))
            case do.StartRecovery(generation, key):
                self._link(Recovery(self.files, generation, key, self.cursor))
            case do.RecordReady(generation):
                self.generation, self.live = generation, True
            case do.Dispatch(key):
                self.dispatched.add(key)
                self.link.orders.append(m.Prompt(key, key))
            case do.Settle(key, ending, bookmark, prompted):
                assert not (prompted and key in self.outcomes), "a second outcome"
                self.outcomes.setdefault(key, ending)
                self.cursor = bookmark.offset if bookmark else self.cursor
                self.handle(inputs.Settled(self.world.places.crowded_since()))
            case do.SendInterrupt():
                self.link.orders.append(m.Interrupt())
            case do.SendSuspend(generation, request):
                self.link.orders.append(m.Suspend(0, request.force, request.despite_background))
                self.handle(inputs.WorkerInput(generation, inputs.SuspendSent()))
            case do.RecordRetirement(retirement, _, bookmark):
                self.generation, self.live = retirement.generation, False
                self.cursor = bookmark.offset if bookmark else self.cursor
            case _:
                assert isinstance(effect, do.FailWake | do.SendStopBackgroundTasks)

    def _link(self, process):
        assert not (self.link and self.link.alive), "a second worker for one session"
        self.link = process

    # The audit, at the moment of each decision.

    def _audit(self, effect):
        match effect:
            case do.Announce(state, previous):
                assert previous is self.announced is not state
                self.announced = state
            case do.StartWorker():
                self.may_be_forced = False
                assert not self.status.closing
                assert not self.resumable or self.world.waiters[0] is self, "it jumped the queue"
            case do.Dispatch(key):
                self._audit_dispatch(key)
            case do.Settle(key, ending, prompted=True):
                self._audit_outcome(key, ending)
            case do.SendSuspend(_, request):
                self._audit_suspend(request)
            case do.SendInterrupt():
                assert self.may_be_forced or self.world.limits.turn_timeout_s
            case do.Signal():
                assert self.troubled, "a worker that kept up was signalled"

    def _audit_dispatch(self, key):
        status, generation = self.status, self.status.generation
        self.dispatch_times[key] = self.world.now
        assert key == self.open_turns[0], "out of order, or before the last outcome is on disk"
        assert generation != self.outdated, "it runs with options that were replaced"
        assert not status.closing
        if self.claims.get(generation, key) != key:
            assert status.transferring or status.worker.doing.background, "a claim was ignored"

    def _audit_outcome(self, key, ending):
        if ending.error_code == "timeout":
            assert self.world.now >= self.dispatch_times[key] + self.world.limits.turn_timeout_s
        elif ending.outcome == "interrupted":
            assert key in self.may_be_cut, "a turn was cut without force"
        elif ending.outcome == "failed":
            assert self.troubled and key not in self.files.ran

    def _audit_suspend(self, request):
        if request.reason == "start_timeout":
            assert self.troubled
        elif not request.force:
            assert not self.status.in_turn and not self.status.unsettled
        elif self.status.worker.was_ready:
            assert self.may_be_forced or self.world.limits.turn_timeout_s
        if request.reason in ("manual", "idle", "capacity", "sweep"):
            assert self.resumable and not self.status.transferring
