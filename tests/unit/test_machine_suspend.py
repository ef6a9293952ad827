"""The decision on a suspend, deferred suspends, and the two phases of retiring."""

import pytest

from tests.support.scenario import (
    BOOKMARK,
    READY,
    REPLIED,
    Scenario,
    error_of,
    request_of,
    retirement_of,
    submitted,
)
from worker_pool import Retirement
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.status import Slot
from worker_pool._core.suspend import decide
from worker_pool._ipc import protocol as m

TASKS = m.CliActivity(background=True)


@pytest.mark.parametrize("force", [False, True])
def test_the_refusals_come_in_order_and_force_overrides_only_deferred(force):
    status, request = Scenario.live("a").status, SuspendRequest("manual", force)
    worker, status.worker = status.worker, None
    status.active, status.transferring, status.adopted, status.resumable = False, True, True, False
    for outcome, fact, value in [
        ("session_not_active", "active", True),
        ("session_transferring", "transferring", False),
        ("adopt_suspend_unsupported", "adopted", False),
        ("no_live_worker", "worker", worker),
        ("backend_not_suspendable", "resumable", True),
    ]:
        assert decide(status, request) == outcome
        setattr(status, fact, value)
    assert decide(status, request) == ("suspended" if force else "deferred")


@pytest.mark.parametrize(
    ("report", "state"),
    [
        (m.CliActivity(unprompted_turn=True), "working"),
        (m.ApprovalAsked("id", "Bash", "{}", ""), "waiting"),
        (TASKS, "background"),
    ],
)
def test_a_session_is_busy_with_more_than_prompts(report, state):
    s = Scenario.live()
    s.receive(report)
    assert (s.state, decide(s.status, SuspendRequest("manual"))) == (state, "deferred")


def test_a_limited_session_counts_as_idle():
    s = Scenario.live("a")
    s.finish("a", m.TurnResult("limited"))
    assert (s.state, s.status.slot(s.now, 600)) == ("limited", Slot.IDLE)
    assert decide(s.status, SuspendRequest("manual")) == "suspended"


def test_an_idle_session_retires_through_the_barrier():
    s = Scenario.live()
    assert s.suspend("rotate") == [do.SendSuspend(1, SuspendRequest("rotate"))]
    assert s.wait(60) == []  # The worker's deadlines start only when `Suspend` is sent.
    s.receive(inputs.SuspendSent())
    s.wait(0.25)
    s.receive(m.SuspendReady())
    s.wait(0.25)
    retirement = Retirement(
        reason="rotate", generation=1, barrier_confirmed=True, exit="clean", seconds=0.5
    )
    assert s.receive(m.ExitReport(BOOKMARK), inputs.WorkerGone()) == [
        do.RecordRetirement(retirement, 0.25, BOOKMARK)
    ]
    assert s.states == ["starting", "idle", "retiring", "dormant"]
    assert s.status.at_rest


def test_a_deferred_suspend_lets_only_the_current_turn_finish_and_is_then_used_up():
    s = Scenario.live("a", "b", "c")
    assert s.suspend("first") == s.suspend("second") == []
    assert request_of(s.finish("a")).reason == "first"
    s.leave()
    assert s.send(inputs.SlotGranted()) == [do.StartWorker(2)]
    assert s.receive(READY) == [do.RecordReady(2, READY), do.Dispatch("b")]
    assert s.finish("b") == [do.Dispatch("c")]


def test_a_deferred_suspend_during_a_start_spares_the_turn_that_it_is_for():
    s = Scenario.starting("a", "b")
    s.suspend()
    assert do.Dispatch("a") in s.receive(READY)
    assert request_of(s.finish("a")).reason == "manual"


def test_a_deferred_suspend_that_a_transfer_refused_fires_as_that_settles():
    s = Scenario.live("a")
    s.suspend()
    s.send(inputs.Transferring(True))
    assert s.finish("a") == []
    assert s.status.slot(s.now, 600) is Slot.BUSY
    assert request_of(s.send(inputs.Transferring(False))).reason == "manual"


def test_background_tasks_hold_a_deferred_suspend_off_for_their_grace_while_the_chat_goes_on():
    s = Scenario.live()
    s.receive(TASKS)
    s.suspend()
    s.wait(599)
    assert s.send(submitted("a")) == [do.Dispatch("a")]
    assert s.finish("a") == []
    assert s.machine.next_tick_at() == s.now + 1
    assert request_of(s.wait(1)) == SuspendRequest("manual", despite_background=True)


def test_tasks_that_the_host_has_not_heard_of_are_never_overridden():
    effects = Scenario.live().suspend("sweep", defer=False, despite_background=True)
    assert not request_of(effects).despite_background


def test_a_worker_that_is_busy_after_all_disarms_the_backstop_and_keeps_the_request():
    s = Scenario.live(stall_timeout_s=None)
    s.suspend()
    s.receive(inputs.SuspendSent())
    assert s.receive(m.CliActivity(unprompted_turn=True), m.Busy()) == [do.CancelRetirement()]
    assert s.wait(5000) == []
    over = m.ResultReport("row", False, REPLIED, BOOKMARK)
    assert s.receive(over, m.CliActivity()) == [
        do.RecordOutcome("row", REPLIED, BOOKMARK, prompted=False)
    ]
    assert request_of(s.send(inputs.OutcomeRecorded())).reason == "manual"


def test_a_wake_during_a_retirement_is_met_when_the_worker_refuses_that():
    s = Scenario.live()
    s.suspend()
    s.send(inputs.WakeAsked())
    assert s.status.wake_callers
    s.receive(inputs.SuspendSent(), TASKS, m.Busy())
    assert not s.status.wake_callers


def test_a_request_joins_a_retirement_and_leaves_its_reason():
    s = Scenario.live()
    assert request_of(s.wait(900)).reason == "idle"
    assert s.suspend() == []
    assert request_of(s.suspend(force=True)).force
    assert s.suspend(force=True) == s.receive(m.Busy()) == []
    assert retirement_of(s.leave()).reason == "idle"


def test_force_cuts_the_running_turn_and_keeps_the_queue():
    s = Scenario.live("a", "b")
    s.suspend(force=True)
    assert error_of(s.leave()) == ("a", "interrupted", "stopped")
    assert s.queue == ["b"]


@pytest.mark.parametrize("late_s", [0, 100])
def test_the_backstop_leaves_the_time_between_its_signals_however_late_the_host_is(late_s):
    s = Scenario.live()
    s.suspend()
    s.receive(inputs.SuspendSent())
    assert s.wait(1.5) == []
    assert s.wait(0.5 + late_s) == [do.Signal(kill=False)]
    assert s.receive(m.Busy()) == s.wait(2.5) == []
    assert s.wait(0.5) == [do.Signal(kill=True)]
    assert s.machine.next_tick_at() is None
    assert s.receive(inputs.WorkerGone()) == [do.StartRecovery(1, None, 0)]
    retirement = retirement_of(s.receive(m.ExitReport(BOOKMARK), inputs.WorkerGone()))
    assert (retirement.exit, retirement.barrier_confirmed) == ("killed", False)


def test_the_backstop_waits_for_a_tick_and_sends_no_sigterm_after_an_exit_report():
    s = Scenario.live()
    s.suspend()
    s.receive(inputs.SuspendSent())
    s.now += 3
    assert s.receive(m.SuspendReady()) == []
    assert s.machine.next_tick_at() == s.now - 1
    assert s.receive(m.ExitReport(BOOKMARK)) == s.wait(1) == []
    assert s.wait(1) == [do.Signal(kill=True)]


def test_the_idle_timer_runs_from_the_last_turn_and_leaves_tasks_their_grace():
    s = Scenario.live("a", idle_timeout_s=10)
    assert s.wait(50) == s.finish("a") == []
    assert s.machine.next_tick_at() == s.now + 10
    s.receive(TASKS)
    assert s.wait(599) == []
    assert request_of(s.wait(1)) == SuspendRequest("idle", defer=False, despite_background=True)


def test_a_session_with_tasks_counts_as_idle_only_after_their_grace():
    s = Scenario.live(idle_timeout_s=None)
    assert s.machine.next_tick_at() is None
    s.receive(TASKS)
    assert s.machine.next_tick_at() == s.now + 600
    assert [s.status.slot(s.now + later, 600) for later in (599, 600)] == [Slot.BUSY, Slot.IDLE]


def test_a_session_gives_way_between_turns_and_tasks_delay_that_by_their_grace():
    s = Scenario.live("a", "b", "c")
    s.receive(TASKS)
    assert s.finish("a", slot_wanted_since=s.now - 599) == [do.Dispatch("b")]
    assert request_of(s.finish("b", slot_wanted_since=s.now - 600)).reason == "capacity"


def test_a_deferred_suspend_gives_the_reason_even_in_a_crowded_pool():
    s = Scenario.live("a")
    s.suspend("rotate")
    assert request_of(s.finish("a", slot_wanted_since=s.now)).reason == "rotate"


def test_new_options_wait_for_the_turn_and_for_tasks_unless_a_prompt_comes():
    s = Scenario.live("a")
    s.receive(TASKS)
    assert s.send(inputs.Reconfigured()) == s.finish("a") == []
    assert request_of(s.send(submitted("b"))) == SuspendRequest(
        "configure", despite_background=True
    )
    assert request_of(Scenario.live().send(inputs.Reconfigured())) == SuspendRequest("configure")
