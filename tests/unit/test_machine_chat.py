"""The machine's rules for merged, steering, scheduled and cancelled prompts, as traces."""

import pytest

from tests.support.scenario import (
    ABORTED,
    BOOKMARK,
    READY,
    REPLIED,
    Scenario,
    error_of,
    only,
    request_of,
    stopping,
    submitted,
)
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.prompts import OpenPrompt
from worker_pool._host.runtime.reopening import reopened
from worker_pool._ipc import protocol as m
from worker_pool._store.turns import OpenTurn


def carried(effects):
    return [(key, result.outcome) for key, result in only(effects, do.RecordOutcome).carried]


def steered(*steers):
    s = Scenario.live("a", "b")
    for key in steers:
        assert s.send(submitted(key, "steer")) == [do.SendSteer(key, "a")]
    return s


def test_only_consecutive_prompts_merge():
    s = Scenario.live("a")
    for key, when_busy in zip("bcde", ["merge", "merge", "queue", "merge"], strict=True):
        s.send(submitted(key, when_busy))
    assert s.finish("a") == [do.Dispatch("c", ("b",))]
    assert s.queue == ["d", "e"]


def test_a_merged_turn_is_no_larger_than_one_prompt_may_be():
    for size in ({"chars": 50}, {"files": 10}):
        s = Scenario.live("a", max_prompt_chars=100)
        for key in "bcd":
            s.send(submitted(key, "merge", **size))
        assert s.finish("a") == [do.Dispatch("c", ("b",))]


def test_a_steer_ends_with_the_turn_that_it_joined_and_otherwise_runs_next():
    s = steered("joined", "unsure", "late")
    effects = s.receive(m.ResultReport("a", True, REPLIED, BOOKMARK, ["joined"], ["unsure"]))
    assert carried(effects) == [("joined", "merged"), ("unsure", "interrupted")]
    assert s.send(inputs.OutcomeRecorded()) == [do.Dispatch("late")]


def test_after_a_crash_only_a_steer_that_never_reached_the_model_runs_again():
    s = steered("written", "held")
    assert s.receive(inputs.WorkerGone()) == [do.StartRecovery(1, "a", 0, ("written", "held"))]
    effects = s.receive(m.ExitReport(BOOKMARK, unwritten_steers=["held"]), inputs.WorkerGone())
    assert (carried(effects), s.queue) == ([("written", "interrupted")], ["held", "b"])


def test_a_steer_for_a_turn_that_waits_for_its_worker_joins_that_turn():
    s = Scenario.starting("a", "b")
    s.send(submitted("steer", "steer"))
    assert s.receive(READY)[1:] == [do.Dispatch("a"), do.SendSteer("steer", "a")]


def test_no_steer_is_offered_to_a_compaction_or_to_a_turn_that_is_being_stopped():
    compacting, stopping = Scenario.live(), Scenario.live("a")
    compacting.send(submitted("a", compacts=True))
    stopping.send(inputs.InterruptAsked(queued=False))
    for s in (compacting, stopping):
        assert (s.send(submitted("steer", "steer")), s.queue) == ([], ["steer"])


def test_a_turn_is_steered_only_by_its_own_author():
    s = Scenario.live()
    s.send(submitted("a", author="ann"))
    assert s.send(submitted("guest", "steer", author="eve")) == []
    assert s.send(submitted("own", "steer", author="ann")) == [do.SendSteer("own", "a")]
    assert s.queue == ["guest"]


def test_cancelling_a_steer_leaves_its_turn_running():
    s = steered("steer")
    withdrawal, outcome = s.send(inputs.CancelAsked("steer"))
    assert (withdrawal, outcome.key) == (do.SendWithdrawSteer("steer"), "steer")
    assert carried(s.receive(m.ResultReport("a", True, REPLIED, BOOKMARK, ["steer"]))) == []


def test_a_prompt_that_was_marked_early_and_must_wait_after_all_is_unmarked():
    s = Scenario.live()
    s.send(inputs.DrainAsked())
    assert s.send(inputs.Submitted(OpenPrompt("a"), marked=True)) == [do.Unmark(("a",))]


def test_a_cli_that_says_that_it_cannot_resume_is_never_suspended():
    s = Scenario.starting()
    s.receive(m.Ready(1, BOOKMARK, resumable=False))
    assert s.suspend() == s.wait(10_000) == []


def test_of_two_turns_that_a_store_shows_as_dispatched_neither_runs_again():
    rows = [OpenTurn(n, key, OpenPrompt(key), "null", n) for n, key in enumerate("ab", start=1)]
    s = Scenario()
    outcome, recovery = s.send(reopened(rows, was_live=True, now=3))
    assert (outcome.key, outcome.result.outcome, recovery.key) == ("a", "interrupted", "b")


def test_steers_that_wait_keep_their_order_behind_the_whole_of_their_turn():
    s = Scenario()
    for key, when_busy in zip("abcde", ["merge", "merge", "queue", "steer", "steer"], strict=True):
        s.send(submitted(key, when_busy))
    assert s.queue == ["a", "b", "d", "e", "c"]


def test_a_turn_ends_its_merged_prompts_and_its_steers_in_one_commit():
    s = Scenario.starting()
    for event in (submitted("a", "merge"), submitted("b", "merge"), submitted("c", "steer")):
        s.send(event)
    s.receive(READY)
    s.send(submitted("d", "steer"))
    effects = s.receive(m.ResultReport("b", True, REPLIED, BOOKMARK, ["c"]))
    assert (carried(effects), effects[0].unmarked) == ([("a", "merged"), ("c", "merged")], ("d",))


@pytest.mark.parametrize("cause", ["stopped", "crashed"])
def test_a_steer_that_may_have_joined_says_why_its_turn_ended(cause):
    s = steered("steer")
    if cause == "stopped":
        s.send(inputs.CancelAsked("a"))
    (outcome,) = s.receive(m.ResultReport("a", True, ABORTED, BOOKMARK, [], ["steer"]))
    assert dict(outcome.carried)["steer"].error_code == cause


def test_a_turn_that_never_reached_the_cli_goes_back_with_its_steers():
    s = steered("steer")
    effects = s.receive(m.ExitReport(unwritten=True), inputs.WorkerGone())
    assert (only(effects, do.Unmark).keys, s.queue) == (("a", "steer"), ["a", "steer", "b"])


def test_a_cancelled_turn_that_never_reached_the_cli_leaves_its_steer_to_run():
    s = steered("steer")
    s.send(inputs.CancelAsked("a"))
    effects = s.receive(m.ExitReport(unwritten=True), inputs.WorkerGone())
    assert (error_of(effects), s.queue) == (("a", "interrupted", "stopped"), ["steer", "b"])


def test_interrupting_the_queue_also_ends_the_offered_steers():
    effects = steered("steer").send(inputs.InterruptAsked(queued=True))
    assert [one.key for one in effects if isinstance(one, do.RecordOutcome)] == ["steer", "b"]


def test_a_scheduled_prompt_runs_when_it_is_due_unless_it_was_cancelled():
    s = Scenario.live()
    for key in "ab":
        assert s.send(inputs.Scheduled(OpenPrompt(key))) == []
    assert error_of(s.send(inputs.CancelAsked("a"))) == ("a", "interrupted", "stopped")
    assert s.send(inputs.OutcomeRecorded()) == s.send(inputs.BecameDue("a")) == []
    assert s.send(inputs.BecameDue("b")) == [do.Dispatch("b")]


def test_a_cancel_ends_only_the_prompt_that_it_names():
    s = Scenario.starting()
    for event in (submitted("merged", "merge"), submitted("a", "merge"), submitted("queued")):
        s.send(event)
    s.receive(READY)
    assert s.send(inputs.CancelAsked("unknown")) == []
    for key in ("queued", "merged"):
        assert error_of(s.send(inputs.CancelAsked(key))) == (key, "interrupted", "stopped")
    assert s.send(inputs.CancelAsked("a")) == stopping("a", "stopped")
    effects = s.receive(m.ResultReport("a", True, ABORTED, BOOKMARK))
    assert (error_of(effects), carried(effects)) == (("a", "interrupted", "stopped"), [])


def test_a_reopened_turn_has_its_merged_prompts_and_its_steers():
    s, with_it = Scenario(), [OpenPrompt("merged", "merge"), OpenPrompt("steer", "steer")]
    effects = s.send(inputs.Reopened([], OpenPrompt("a"), True, with_it))
    assert only(effects, do.StartRecovery).steers == ("steer",)
    effects = s.receive(m.ExitReport(BOOKMARK), inputs.WorkerGone())
    assert carried(effects) == [("merged", "merged"), ("steer", "interrupted")]


@pytest.mark.parametrize(
    ("result", "needs_restart", "reason"),
    [(m.TurnResult("failed", error_code="auth"), False, "auth"), (REPLIED, True, "restart")],
)
def test_a_cli_that_must_not_get_another_prompt_is_replaced(result, needs_restart, reason):
    s = Scenario.live("a", "b")
    s.receive(m.ResultReport("a", True, result, BOOKMARK, needs_restart=needs_restart))
    assert (request_of(s.send(inputs.OutcomeRecorded())).reason, s.queue) == (reason, ["b"])
