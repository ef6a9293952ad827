"""The machine's rules for merged, steering and cancelled prompts, as traces."""

from tests.support.scenario import BOOKMARK, READY, REPLIED, Scenario, only, submitted
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.approvals import MAX_ALLOWED_CALLS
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
    for size in ({"chars": 40}, {"files": 8}):
        s = Scenario.live("a", max_prompt_chars=100)
        for key in "bcd":
            s.send(submitted(key, "merge", **size))
        assert s.finish("a") == [do.Dispatch("c", ("b",))]


def test_a_steer_ends_with_the_turn_that_it_joined_and_otherwise_runs_next():
    s = steered("joined", "unsure", "late")
    effects = s.receive(m.TurnFinished("a", True, REPLIED, BOOKMARK, ["joined"], ["unsure"]))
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


def test_cancelling_a_steer_leaves_its_turn_running():
    s = steered("steer")
    withdrawal, outcome = s.send(inputs.CancelAsked("steer"))
    assert (withdrawal, outcome.key) == (do.SendWithdrawSteer("steer"), "steer")
    assert carried(s.receive(m.TurnFinished("a", True, REPLIED, BOOKMARK, ["steer"]))) == []


def test_a_prompt_that_was_marked_early_and_must_wait_after_all_is_unmarked():
    s = Scenario.live()
    s.send(inputs.DrainAsked())
    assert s.send(inputs.Submitted(OpenPrompt("a"), marked=True)) == [do.Unmark(("a",))]


def test_a_cli_that_says_that_it_cannot_resume_is_never_suspended():
    s = Scenario.starting()
    s.receive(m.Ready(1, BOOKMARK, resumable=False))
    assert s.suspend() == s.wait(10_000) == []


def test_a_session_remembers_a_bounded_number_of_calls():
    s = Scenario.live("a")

    def ask(number):
        return s.receive(m.ApprovalAsked("id", "Bash", "{}", "", subject=str(number)))

    for number in range(MAX_ALLOWED_CALLS + 1):
        ask(number)
        s.receive(inputs.ApproverAnswered(m.ApprovalAnswer("id", True), remember=True))
    assert only(ask(1), do.SendApprovalAnswer).answer.allow
    assert only(ask(0), do.AskApprover)


def test_of_two_turns_that_a_store_shows_as_dispatched_neither_runs_again():
    rows = [OpenTurn(n, key, OpenPrompt(key), "null", n) for n, key in enumerate("ab", start=1)]
    s = Scenario()
    outcome, recovery = s.send(reopened(rows, was_live=True, now=3))
    assert (outcome.key, outcome.result.outcome, recovery.key) == ("a", "interrupted", "b")
