"""Turns, starts, crashes, closing and reopening, as the machine decides them."""

import pytest

from tests.support.scenario import (
    ABORTED,
    BOOKMARK,
    READY,
    REPLIED,
    Scenario,
    error_of,
    only,
    reopened,
    request_of,
    retirement_of,
    stopping,
    submitted,
)
from worker_pool import ErrorCode
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.deadlines import backoff_s
from worker_pool._core.transitions import RECOVERY_TRIES
from worker_pool._ipc import protocol as m

GONE = inputs.WorkerGone()
NO_START = m.ExitReport(unwritten=True, problem="exited with code 1")


def aborted(key):
    return m.ResultReport(key, True, ABORTED, BOOKMARK)


def test_prompts_run_one_at_a_time_each_once_the_last_outcome_is_on_disk():
    s = Scenario()
    assert s.send(submitted("a")) == s.send(submitted("b")) == []
    assert s.send(inputs.SlotGranted()) == [do.StartWorker(1)]
    assert s.receive(READY) == [do.RecordReady(1, READY), do.Dispatch("a")]
    assert s.finish("a") == [do.Dispatch("b")]
    assert s.receive(m.ResultReport("a", True, REPLIED, BOOKMARK)) == s.finish("b") == []
    assert s.states == ["starting", "working", "idle"]


def test_an_interrupt_is_sent_once_and_a_cli_that_ignores_it_is_retired():
    s = Scenario.live("a")
    assert s.send(inputs.InterruptAsked(queued=False)) == stopping("a", "stopped")
    assert s.send(inputs.InterruptAsked(queued=False)) == s.wait(4) == []
    request = request_of(s.wait(1))
    assert (request.reason, request.force) == ("unresponsive", True)
    assert error_of(s.leave()) == ("a", "interrupted", "stopped")


def test_an_interrupt_during_a_start_stops_the_turn_that_it_is_for():
    s = Scenario.starting("a", "b")
    assert error_of(s.send(inputs.InterruptAsked(queued=False))) == ("a", "interrupted", "stopped")
    assert s.queue == ["b"]


def test_an_interrupt_that_one_unprompted_turn_obeyed_does_not_cut_the_next():
    s = Scenario.live()
    s.receive(m.CliActivity(unprompted_turn=True))
    s.send(inputs.InterruptAsked(queued=False))
    s.receive(m.ResultReport("row", False, ABORTED, BOOKMARK))
    assert s.wait(100) == []


def test_a_turn_that_runs_too_long_is_interrupted_and_keeps_its_usage():
    s = Scenario.live("a", turn_timeout_s=10)
    assert s.wait(9) == []
    assert s.wait(1) == stopping("a", "timeout")
    effects = s.receive(
        m.ResultReport("a", True, m.TurnResult("interrupted", usage={"cost_usd": 1}), BOOKMARK)
    )
    assert error_of(effects) == ("a", "interrupted", "timeout")
    assert effects[0].result.usage == {"cost_usd": 1}
    assert "turn_timeout_s" in effects[0].result.error_message


def test_an_unprompted_turn_is_timed_from_its_own_beginning():
    s = Scenario.live(turn_timeout_s=10)
    s.wait(100)
    s.receive(m.CliActivity(unprompted_turn=True))
    assert s.machine.next_tick_at() == s.now + 10


def test_a_cli_that_keeps_dying_is_tried_three_times_with_a_backoff():
    s = Scenario.starting("a")
    for delay_s in (0.1, 0.2):
        retirement = retirement_of(s.receive(NO_START, GONE))
        assert (retirement.reason, retirement.exit, retirement.seconds) == ("crashed", "crashed", 0)
        assert (s.state, s.status.wants_worker) == ("dormant", False)
        assert s.machine.next_tick_at() == s.now + delay_s
        s.wait(delay_s)
        only(s.send(inputs.SlotGranted()), do.StartWorker)
    effects = s.receive(NO_START, GONE)
    assert error_of(effects) == ("a", "failed", "start_failed")
    assert only(effects, do.RecordOutcome).result.error_message == "exited with code 1"


def test_the_backoff_doubles_up_to_a_bound():
    assert [backoff_s(n) for n in (0, 1, 2, 3, 7, 10_000)] == [0, 0.1, 0.2, 0.4, 5, 5]


def test_a_permanent_start_failure_fails_a_wake_at_once():
    effects = Scenario.starting().receive(m.ExitReport(problem="not found", permanent=True), GONE)
    assert only(effects, do.FinishWake).problem == "not found"


def test_a_start_that_works_forgets_earlier_failures():
    s = Scenario.starting()
    s.receive(NO_START, GONE)
    s.wait(1)
    s.send(inputs.SlotGranted())
    s.receive(READY)
    assert s.status.start_failures == 0


def test_a_start_that_hangs_fails_its_turn_with_no_second_try():
    s = Scenario.starting("a")
    assert s.wait(89) == []
    assert request_of(s.wait(1)).force
    effects = s.receive(inputs.SuspendSent(), NO_START, GONE)
    assert (retirement_of(effects).reason, retirement_of(effects).exit) == (
        "start_timeout",
        "clean",
    )
    message = only(effects, do.RecordOutcome).result.error_message
    assert message == "start_timeout_s (90 s) passed: exited with code 1"


def test_a_dead_workers_reply_is_recovered():
    s = Scenario.live("a")
    assert s.receive(GONE) == [do.StartRecovery(1, "a", 0)]
    assert s.state == "working"
    s.finish("a")
    assert retirement_of(s.receive(m.ExitReport(BOOKMARK), GONE)).exit == "crashed"


def test_a_prompt_that_may_have_reached_a_dead_cli_is_not_run_again():
    s = Scenario.live("a")
    s.receive(m.ExitReport(BOOKMARK, problem="signal 9"))
    assert s.state == "retiring"
    effects = s.receive(GONE)
    assert error_of(effects) == ("a", "interrupted", "crashed")
    assert only(effects, do.RecordOutcome).result.error_message == "signal 9"


def test_a_prompt_that_was_never_written_goes_back_to_the_front():
    s = Scenario.live("a", "b")
    s.receive(m.ExitReport(BOOKMARK, unwritten=True), GONE)
    assert s.queue == ["a", "b"]


def test_an_abort_that_recovery_finds_is_put_down_to_the_crash():
    assert error_of(Scenario.live("a").receive(GONE, aborted("a"))) == (
        "a",
        "interrupted",
        "crashed",
    )


def test_a_recovery_that_hangs_is_killed_and_one_that_keeps_failing_is_given_up():
    s = Scenario.live("a")
    s.receive(GONE)
    for _ in range(2):
        assert s.wait(94) == []
        assert s.wait(1) == [do.Signal(kill=True)]
    for tries in range(1, RECOVERY_TRIES):
        assert s.receive(GONE) == [do.StartRecovery(1, "a", backoff_s(tries))]
        assert s.machine.next_tick_at() == pytest.approx(s.now + backoff_s(tries) + 95)
    assert error_of(s.receive(GONE)) == ("a", "interrupted", "crashed")


def test_an_earlier_hosts_worker_is_working_for_as_long_as_its_grace():
    s = Scenario()
    assert s.send(reopened(["b"], "a", True)) == [do.StartRecovery(0, "a", 0)]
    s.receive(m.OrphanFound(1, 2))
    assert s.machine.next_tick_at() == s.now + 695
    assert s.finish("a") == []
    retirement = retirement_of(s.receive(m.ExitReport(BOOKMARK), GONE))
    assert (retirement.reason, retirement.exit, s.queue) == (
        "host_gone",
        "clean",
        ["b"],
    )


def test_a_suspend_that_comes_before_an_orphan_is_found_is_deferred():
    s = Scenario()
    s.send(reopened([], None, True))
    assert s.suspend() == []
    assert s.receive(m.OrphanFound(1, 2)) == [do.CancelRetirement()]
    assert s.state == "working"


def test_force_reaches_an_orphan_even_if_the_recovery_dies():
    s = Scenario()
    s.send(reopened([], "a", True))
    s.receive(m.OrphanFound(1, 2))
    assert request_of(s.suspend(force=True)).force
    again = only(s.receive(GONE), do.SendSuspend)
    assert (again.generation, again.request.force) == (0, True)


def test_closing_a_session_ends_all_its_turns_and_then_it_may_start_afresh():
    s = Scenario.live("a", "b")
    effects = s.send(inputs.Closing(ErrorCode.STOPPED, force=True))
    assert (error_of(effects), request_of(effects).reason) == (
        ("b", "interrupted", "stopped"),
        "close",
    )
    assert error_of(s.leave()) == ("a", "interrupted", "stopped")
    s.send(inputs.Closed())
    s.send(submitted("c"))
    assert s.status.wants_worker


def test_a_shutdown_lets_the_turn_finish_ends_tasks_and_keeps_the_queue():
    s = Scenario.live("a", "b")
    s.receive(m.CliActivity(background=True))
    assert s.send(inputs.Closing(ErrorCode.SHUTDOWN, force=False)) == []
    request = request_of(s.finish("a"))
    assert (request.reason, request.force, request.despite_background) == ("shutdown", False, True)
    s.leave()
    s.send(inputs.Closed())
    assert (s.queue, s.status.wants_worker) == (["b"], False)


def test_a_shutdown_whose_grace_is_over_gives_its_cause_to_the_turn():
    s = Scenario.live("a")
    s.send(inputs.Closing(ErrorCode.SHUTDOWN, force=True))
    assert error_of(s.receive(aborted("a"))) == ("a", "interrupted", "shutdown")


def test_a_shutdown_does_not_wait_for_a_start():
    effects = Scenario.starting().send(inputs.Closing(ErrorCode.SHUTDOWN, force=False))
    assert request_of(effects).force
    assert "closed" in only(effects, do.FinishWake).problem


@pytest.mark.parametrize(("fact", "value"), [("resumable", False), ("adopted", True)])
def test_a_session_that_cannot_be_suspended_needs_no_slot_and_never_idles_out(fact, value):
    s = Scenario()
    setattr(s.status, fact, value)
    assert s.send(inputs.WakeAsked()) == [do.StartWorker(1)]
    s.receive(READY)
    assert s.wait(10_000) == []
    assert s.machine.next_tick_at() is None


def test_recovery_is_not_given_up_while_no_worker_can_be_forked():
    s = Scenario.live("a")
    s.receive(inputs.WorkerGone())
    for _ in range(50):
        assert only(s.receive(inputs.WorkerGone(had_job=False)), do.StartRecovery).key == "a"
    assert s.receive(m.ResultReport("a", True, REPLIED, BOOKMARK)) == [
        do.RecordOutcome("a", REPLIED, BOOKMARK)
    ]
