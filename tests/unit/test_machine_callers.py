"""Every call of `wake` and `suspend` gets its one answer, as traces."""

import pytest

from tests.support.scenario import READY, Scenario, error_of, only, retirement_of, submitted
from worker_pool import ErrorCode, SuspendOutcome
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.machine import POOL_DRAINING, SESSION_CLOSED
from worker_pool._core.phases import SuspendRequest
from worker_pool._ipc import protocol as m

CALLER = 7
WAKE = inputs.WakeAsked(CALLER)
SUSPEND = inputs.SuspendAsked(SuspendRequest("manual"), CALLER)


def test_a_wake_returns_once_the_cli_is_ready():
    s = Scenario.starting("a")
    assert s.machine.handle(WAKE, s.now) == []
    for event in (inputs.WorkerInput(1, READY), WAKE):
        assert only(s.machine.handle(event, s.now), do.FinishWake) == do.FinishWake((CALLER,))


@pytest.mark.parametrize(
    ("event", "problem", "pool_closed"),
    [
        (inputs.DrainAsked(), POOL_DRAINING, False),
        (inputs.Closing(ErrorCode.STOPPED, force=False), SESSION_CLOSED, False),
        (inputs.Closing(ErrorCode.SHUTDOWN, force=False), SESSION_CLOSED, True),
    ],
)
def test_a_drain_or_a_close_fails_a_waiting_wake_and_a_later_one(event, problem, pool_closed):
    s = Scenario()
    s.send(WAKE)
    assert s.send(event) == s.send(WAKE) == [do.FinishWake((CALLER,), problem, pool_closed)]


def test_a_missing_agent_is_named_to_a_wake_and_to_a_prompt():
    s = Scenario()
    s.status.missing_agent = "codex"
    assert "'codex'" in only(s.send(WAKE), do.FinishWake).problem
    effects = s.send(submitted("a"))
    assert error_of(effects) == ("a", "failed", "start_failed")
    assert "'codex'" in effects[0].result.error_message


def test_a_suspend_that_retires_no_worker_is_answered_at_once():
    answers = [s.send(SUSPEND) for s in (Scenario(), Scenario.live("a"))]
    assert answers == [
        [do.AnswerSuspend((CALLER,), SuspendOutcome.NO_LIVE_WORKER)],
        [do.AnswerSuspend((CALLER,), SuspendOutcome.DEFERRED)],
    ]


def test_a_suspend_returns_after_the_retirement_is_recorded():
    s = Scenario.live()
    assert [type(effect) for effect in s.send(SUSPEND)] == [do.SendSuspend]
    effects = s.leave()
    assert effects[-1] == do.FinishSuspend((CALLER,), retirement_of(effects))


def test_a_suspend_that_the_worker_refuses_is_answered_as_deferred():
    s = Scenario.live()
    s.send(SUSPEND)
    effects = s.receive(inputs.SuspendSent(), m.CliActivity(unprompted_turn=True), m.Busy())
    assert effects[-1] == do.AnswerSuspend((CALLER,), SuspendOutcome.DEFERRED)
