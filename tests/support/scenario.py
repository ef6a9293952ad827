"""Drives one session's machine by hand, so that a test reads as a trace."""

from worker_pool import Limits
from worker_pool._core import effects as do
from worker_pool._core import inputs, outcomes
from worker_pool._core.machine import Machine
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.prompts import OpenPrompt
from worker_pool._core.status import Status
from worker_pool._ipc import protocol as m

BOOKMARK = m.Bookmark("demo", "conversation", "pattern")
READY = m.Ready(1, BOOKMARK)
REPLIED = m.TurnResult("replied", "an answer")
ABORTED = m.TurnResult("interrupted")


def submitted(key, when_busy="queue", **size):
    return inputs.Submitted(OpenPrompt(key, when_busy, **size))


def reopened(queued, dispatched, was_live):
    prompts = [OpenPrompt(key) for key in queued]
    return inputs.Reopened(prompts, dispatched and OpenPrompt(dispatched), was_live)


class Scenario:
    """Each call returns its effects, except routine ones. Announced states go to `states`."""

    def __init__(self, **limits):
        self.status = Status(active=True)
        self.machine = Machine(self.status, Limits(**limits))
        self.now, self.states = 1000, []

    @classmethod
    def starting(cls, *queue, **limits):
        self = cls(**limits)
        for event in [submitted(key) for key in queue] or [inputs.WakeAsked()]:
            self.send(event)
        self.send(inputs.SlotGranted())
        return self

    @classmethod
    def live(cls, *queue, **limits):
        """Make a session that is idle, or that works on the first prompt of the queue."""
        self = cls.starting(*queue, **limits)
        self.receive(READY)
        return self

    @property
    def state(self):
        return self.status.state

    @property
    def queue(self):
        return [prompt.key for prompt in self.status.queue]

    def send(self, event):
        effects = self.machine.handle(event, self.now)
        self.states += [effect.state for effect in effects if isinstance(effect, do.AnnounceState)]
        return [effect for effect in effects if not _is_routine(effect)]

    def receive(self, *reports):
        said = [inputs.WorkerInput(self.status.generation, report) for report in reports]
        return [effect for event in said for effect in self.send(event)]

    def wait(self, seconds):
        self.now += seconds
        return self.send(inputs.Tick())

    def suspend(self, reason="manual", **how):
        return self.send(inputs.SuspendAsked(SuspendRequest(reason, **how)))

    def finish(self, key, result=REPLIED, slot_wanted_since=None):
        """End a turn, and return the effects that follow once its outcome is on disk."""
        assert self.receive(m.ResultReport(key, True, result, BOOKMARK)) == [
            do.RecordOutcome(key, result, BOOKMARK)
        ]
        return self.send(inputs.OutcomeRecorded(slot_wanted_since))

    def leave(self):
        """Have the worker retire cleanly."""
        return self.receive(
            inputs.SuspendSent(), m.SuspendReady(), m.ExitReport(BOOKMARK), inputs.WorkerGone()
        )


def _is_routine(effect):
    woken = isinstance(effect, do.FinishWake) and not effect.problem
    return woken or isinstance(effect, do.AnnounceState)


def only(effects, kind):
    (effect,) = [effect for effect in effects if isinstance(effect, kind)]
    return effect


def request_of(effects):
    return only(effects, do.SendSuspend).request


def retirement_of(effects):
    return only(effects, do.RecordRetirement).retirement


def stopping(key, cause):
    return [do.SendInterrupt(), do.RecordInterruption(key, outcomes.interrupted(cause))]


def error_of(effects):
    settle = only(effects, do.RecordOutcome)
    assert settle.prompted
    return settle.key, settle.result.outcome, settle.result.error_code
