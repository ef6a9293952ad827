"""Which of a CLI's requests reach the approver, as traces."""

from dataclasses import replace

import pytest

from tests.support.scenario import Scenario, only
from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.approvals import MAX_ALLOWED_CALLS, MAX_PENDING, digest
from worker_pool._ipc import protocol as m

REQUEST = m.ApprovalAsked("id", "Bash", '{"command": "ls"}', "")
QUESTION = replace(REQUEST, questions=[m.QuestionAsked("Which?")])
YES, NO = m.ApprovalAnswer("id", allow=True), m.ApprovalAnswer("id", allow=False)


def asked(request=REQUEST):
    s = Scenario.live("a")
    assert s.receive(request) == [do.AskApprover(request)]
    return s


def test_a_remembered_yes_answers_the_same_call_and_no_other():
    s = asked()
    assert s.receive(inputs.ApproverAnswered(YES, remember=True)) == [
        do.RecordAllowedCalls((digest(REQUEST),)),
        do.SendApprovalAnswer(YES),
    ]
    assert s.receive(REQUEST) == [do.SendApprovalAnswer(YES)]
    for other in (replace(REQUEST, input_json='"\ud800"'), replace(REQUEST, tool="Edit"), QUESTION):
        assert s.receive(other) == [do.AskApprover(other)]


@pytest.mark.parametrize(
    ("asking", "answer", "remember"),
    [(REQUEST, YES, False), (REQUEST, NO, True), (QUESTION, YES, True)],
)
def test_any_other_answer_is_not_remembered(asking, answer, remember):
    s = asked(asking)
    assert s.receive(inputs.ApproverAnswered(answer, remember)) == [do.SendApprovalAnswer(answer)]
    assert s.receive(REQUEST) == [do.AskApprover(REQUEST)]


def test_a_session_remembers_a_bounded_number_of_calls():
    s = Scenario.live("a")
    for number in range(MAX_ALLOWED_CALLS + 1):
        s.receive(replace(REQUEST, subject=str(number)), inputs.ApproverAnswered(YES, True))
    assert s.receive(replace(REQUEST, subject="1")) == [do.SendApprovalAnswer(YES)]
    assert only(s.receive(replace(REQUEST, subject="0")), do.AskApprover)


@pytest.mark.parametrize("event", [m.ApprovalWithdrawn("id"), inputs.WorkerGone()])
def test_a_withdrawn_request_gets_no_answer(event):
    s = asked()
    assert only(s.receive(event), do.WithdrawApprovals).ids == ("id",)
    assert s.receive(inputs.ApproverAnswered(YES, remember=True)) == []


@pytest.mark.parametrize(
    "stop", [lambda s: s.send(inputs.CancelAsked("a")), lambda s: s.suspend(force=True)]
)
def test_stopping_a_turn_denies_its_open_request_and_one_that_crosses_the_stop(stop):
    s = asked()
    assert only(stop(s), do.DenyApprovals).ids == ("id",)
    assert s.receive(inputs.ApproverAnswered(YES)) == []
    assert s.receive(replace(REQUEST, id="late")) == [do.DenyApprovals(("late",))]


def test_a_worker_that_was_forced_out_while_it_looked_idle_gets_a_no():
    s = Scenario.live()
    s.suspend(force=True)
    assert s.receive(REQUEST) == [do.DenyApprovals(("id",))]


def test_without_an_approver_or_past_the_limit_the_answer_is_no():
    alone, full = Scenario.live("a"), Scenario.live("a")
    alone.status.has_approver = False
    for number in range(MAX_PENDING):
        assert only(full.receive(replace(REQUEST, id=str(number))), do.AskApprover)
    assert alone.receive(REQUEST) == full.receive(REQUEST) == [do.DenyApprovals(("id",))]
