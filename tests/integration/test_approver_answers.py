"""What an approver may answer, and what a session remembers of that."""

import pytest

from worker_pool import Allow, ApprovalRequest, Deny, Question


def answering(result, asked):
    async def approver(request):
        asked.append(request)
        return result

    return approver


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (Allow({"Which?": "tea"}), "answer: tea"),
        (Allow({"Which?": ["tea", "milk"]}, remember=True), "answer: tea, milk"),
        (Deny("Ask later."), "denied: Ask later."),
    ],
)
async def test_a_question_is_asked_every_time_and_gets_its_answer(make_pool, result, text):
    async with make_pool(approver=answering(result, asked := [])) as pool:
        for _ in range(2):
            assert (await pool.session("chat").ask("{{multi:Which?|tea|milk}}")).text == text
    assert [one.questions for one in asked] == [(Question("Which?", ("tea", "milk"), True),)] * 2


@pytest.mark.parametrize("result", [1, "yes", None, Allow])
async def test_any_other_result_denies(make_pool, result):
    async with make_pool(approver=answering(result, [])) as pool:
        assert (await pool.session("chat").ask("{{question:Which?|a}}")).text.startswith("denied")


async def test_an_answer_to_a_question_that_was_not_asked_denies_loudly(make_pool, caplog):
    async with make_pool(approver=answering(Allow({"Which": "tea"}), [])) as pool:
        reply = await pool.session("chat").ask("{{question:Which?|tea}}")
    assert reply.text.startswith("denied")
    assert "a key of the approver's answers is not the text of a question" in caplog.text


async def test_a_remembered_call_is_the_same_call_in_the_same_conversation(make_pool):
    approver = answering(Allow(remember=True), asked := [])
    async with make_pool(approver=approver) as pool:
        await pool.session("chat").ask("{{tool:ls}}")
    async with make_pool(approver=approver) as pool:
        chat = pool.session("chat")
        await chat.ask("{{tool:ls}}")
        await chat.ask("{{tool:rm}}")
        await pool.session("other").ask("{{tool:ls}}")
        await chat.close()
        await chat.ask("{{tool:ls}}")
    calls = [(one.session_id, one.input["command"]) for one in asked]
    assert calls == [("chat", "ls"), ("chat", "rm"), ("other", "ls"), ("chat", "ls")]


def test_a_requests_details_are_whole_and_hide_nothing():
    place = {"id": "1", "session_id": "s", "turn_id": None, "route": "r", "metadata": None}
    call = {"command": "a" * 300 + "\ncwd: /é\x1b[2K\u202e\r", "env": {"A": "猫"}, "cwd": None}
    request = ApprovalRequest(tool="Bash", input=call, summary="", **place)
    assert request.details.split("\n") == [
        "Bash",
        "command: " + "a" * 300,
        "  cwd: /é\\x1b[2K\\u202e\\r",
        'env: {"A": "猫"}',
    ]
