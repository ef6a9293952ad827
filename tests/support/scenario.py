"""Drives one session's machine by hand, so that a test reads as a trace."""

from worker_pool import Limits
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.machine import Machine
from worker_pool._core.status import Request, Status
from worker_pool._ipc import protocol as m

MARK = m.Bookmark("demo", "conversation", "pattern")
READY = m.Ready(1, MARK)
REPLIED = m.TurnResult("replied", "an answer")
ABORTED = m.TurnResult("interrupted")


class Scenario:
    """Each call gives its effects, less the `Announce`s, whose states go to `states`."""

    def __init__(self, **limits):
        self.status = Status(active=True)
        self.machine = Machine(self.status, Limits(**limits))
        self.now, self.states = 1000, []

    @classmethod
    def starting(cls, *queue, **limits):
        self = cls(**limits)
        for event in [inputs.Submitted(key) for key in queue] or [inputs.Woken()]:
            self.send(event)
        self.send(inputs.Placed())
        return self

    @classmethod
    def live(cls, *queue, **limits):
        """Idle, or else working on the first of the queue."""
        self = cls.starting(*queue, **limits)
        self.hear(READY)
        return self

    @property
    def state(self):
        return self.status.state

    def send(self, event):
        effects = self.machine.handle(event, self.now)
        self.states += [effect.state for effect in effects if isinstance(effect, do.Announce)]
        return [effect for effect in effects if not isinstance(effect, do.Announce)]

    def hear(self, *reports):
        said = [inputs.WorkerInput(self.status.generation, report) for report in reports]
        return [effect for event in said for effect in self.send(event)]

    def wait(self, seconds):
        self.now += seconds
        return self.send(inputs.Tick())

    def suspend(self, reason="manual", **how):
        return self.send(inputs.SuspendAsked(Request(reason, **how)))

    def finish(self, key, result=REPLIED, crowded_since=None):
        """The effects that follow once this turn's outcome is on disk."""
        assert self.hear(m.TurnFinished(key, True, result, MARK)) == [do.Settle(key, result, MARK)]
        return self.send(inputs.Settled(crowded_since))

    def leave(self):
        """The worker retires as it should."""
        return self.hear(inputs.SuspendSent(), m.SuspendReady(), m.ExitReport(MARK), inputs.Gone())


def only(effects, kind):
    (effect,) = [effect for effect in effects if isinstance(effect, kind)]
    return effect


def request_of(effects):
    return only(effects, do.SendSuspend).request


def retirement_of(effects):
    return only(effects, do.RecordRetirement).retirement


def error_of(effects):
    settle = only(effects, do.Settle)
    assert settle.prompted
    return settle.key, settle.result.outcome, settle.result.error_code
