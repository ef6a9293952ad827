"""What the machine does with late, doubled and crossing events, and what it must forget."""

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
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.status import Slot
from worker_pool._ipc import protocol as m

GONE = inputs.WorkerGone()
INTERRUPT = inputs.InterruptAsked(queued=False)
UNPROMPTED = m.CliActivity(unprompted_turn=True)


def orphaned(dispatched, **limits):
    s = Scenario(**limits)
    s.send(reopened([], dispatched, True))
    s.receive(m.OrphanFound(1, 2))
    return s


def fail_to_start(s):
    s.wait(1)
    s.send(inputs.SlotGranted())
    return s.receive(m.ExitReport(unwritten=True), GONE)


def test_a_message_of_an_older_generation_changes_nothing():
    s = Scenario.live()
    s.suspend()
    s.leave()
    assert s.receive(GONE) == []
    s.send(submitted("a"))
    s.send(inputs.SlotGranted())
    assert s.send(inputs.WorkerInput(1, GONE)) == s.send(inputs.WorkerInput(1, READY)) == []


def test_dormant_is_announced_even_when_the_next_generation_starts_at_once():
    s = Scenario()
    s.status.resumable = False
    s.send(reopened(["a"], None, True))
    s.receive(m.ExitReport(BOOKMARK))
    effects = s.machine.handle(inputs.WorkerInput(0, GONE), s.now)
    assert [effect for effect in effects if isinstance(effect, do.AnnounceState)] == [
        do.AnnounceState("dormant", "retiring", 0),
        do.AnnounceState("starting", "dormant", 1),
    ]


def test_a_session_wants_a_slot_only_while_it_has_work():
    s = Scenario()
    s.send(submitted("a"))
    s.send(submitted("b"))
    assert s.status.slot(s.now, 600) is Slot.WANTED
    assert len(s.send(inputs.InterruptAsked(queued=True))) == 2
    assert s.status.slot(s.now, 600) is Slot.NONE
    s.send(inputs.OutcomeRecorded())
    assert not s.status.at_rest
    s.send(inputs.OutcomeRecorded())
    assert s.status.at_rest


def test_a_refused_suspend_and_giving_way_leave_nothing_deferred():
    s = Scenario.live("a")
    s.send(inputs.Transferring(True))
    s.suspend()
    s.send(inputs.Transferring(False))
    s.receive(m.CliActivity(background=True))
    s.finish("a", slot_wanted_since=s.now)
    assert s.status.worker.deferred_suspend is None


def test_a_deadline_that_a_transfer_holds_off_sets_no_timer():
    s = Scenario.live()
    s.send(inputs.Transferring(True))
    assert s.wait(900) == []
    assert s.machine.next_tick_at() is None


def test_a_turn_is_timed_from_its_dispatch():
    s = Scenario.live(turn_timeout_s=10)
    s.wait(100)
    s.send(submitted("a"))
    assert s.machine.next_tick_at() == s.now + 10


def test_an_abort_that_nobody_asked_for_is_no_crash():
    effects = Scenario.live("a").receive(m.ResultReport("a", True, ABORTED, BOOKMARK))
    assert error_of(effects) == ("a", "interrupted", "stopped")


def test_an_interrupt_holds_until_both_a_prompt_and_the_unprompted_turn_before_it_have_obeyed():
    for first in (
        m.ResultReport("a", True, ABORTED, None),
        m.ResultReport("row", False, ABORTED, BOOKMARK),
    ):
        s = Scenario.live("a")
        s.receive(UNPROMPTED)
        s.send(INTERRUPT)
        s.receive(first)
        assert request_of(s.wait(5)).reason == "unresponsive"


def test_force_keeps_the_cause_of_a_timeout():
    s = Scenario.live("a", turn_timeout_s=10)
    s.wait(10)
    s.suspend(force=True)
    assert error_of(s.leave()) == ("a", "interrupted", "timeout")


def test_force_during_a_retirement_does_not_put_off_the_backstop():
    s = Scenario.live()
    s.suspend()
    s.receive(inputs.SuspendSent())
    s.wait(1)
    s.suspend(force=True)
    s.receive(inputs.SuspendSent())
    assert s.wait(1) == [do.Signal(kill=False)]


def test_a_worker_that_was_ready_and_reports_a_problem_as_it_retires_has_crashed():
    s = Scenario.live()
    s.suspend()
    assert (
        retirement_of(s.receive(m.ExitReport(BOOKMARK, problem="signal 9"), GONE)).exit == "crashed"
    )


def test_an_orphans_turn_is_timed_from_the_reopening_and_must_obey():
    for dispatched in ("a", None):
        s = orphaned(dispatched, turn_timeout_s=10)
        assert s.wait(9) == []
        assert s.wait(1) == (stopping("a", "timeout") if dispatched else [do.SendInterrupt()])
        assert request_of(s.wait(5)).reason == "unresponsive"
        assert s.wait(5) == []


def test_an_orphan_is_told_to_stop_tasks_once_when_a_prompt_waits_and_again_by_a_new_recovery():
    s = orphaned(None)
    assert s.send(submitted("a")) == [do.SendStopBackgroundTasks()]
    assert s.send(submitted("b")) == []
    assert do.SendStopBackgroundTasks() in s.receive(GONE)


def test_the_turn_timeout_does_not_run_while_a_crash_is_recovered():
    s = Scenario.live("a", turn_timeout_s=10)
    s.receive(GONE)
    assert s.wait(50) == []


def test_an_earlier_hosts_worker_that_is_not_found_counts_as_crashed():
    s = Scenario()
    s.send(reopened([], None, True))
    retirement = retirement_of(s.receive(m.ExitReport(BOOKMARK), GONE))
    assert (retirement.reason, retirement.exit) == ("host_gone", "crashed")


def test_each_wake_and_each_prompt_gets_its_own_three_tries():
    s = Scenario()
    s.send(inputs.WakeAsked())
    assert [len(fail_to_start(s)) for _ in range(3)] == [1, 1, 2]
    assert s.status.at_rest
    s.send(submitted("a"))
    s.send(submitted("b"))
    tries = [fail_to_start(s) for _ in range(6)]
    assert [len(effects) for effects in tries] == [1, 1, 2, 1, 1, 2]
    assert "before its CLI was ready" in only(tries[-1], do.RecordOutcome).result.error_message


def test_an_outcome_forgets_earlier_failures():
    s = Scenario()
    s.send(submitted("a"))
    fail_to_start(s)
    s.wait(1)
    s.send(inputs.SlotGranted())
    s.receive(READY, m.ResultReport("a", True, REPLIED, BOOKMARK))
    assert s.status.start_failures == 0


def test_a_crash_with_nothing_waiting_delays_no_later_start():
    s = Scenario.live()
    s.receive(m.ExitReport(BOOKMARK, problem="signal 9"), GONE)
    s.send(inputs.WakeAsked())
    assert s.status.wants_worker
