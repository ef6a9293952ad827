"""What Codex's model says while its turn goes on reaches the person at once, and once."""

import os
import signal

import pytest

from tests.support.abilities import OPTIONS, QUESTION, call
from tests.support.contract import ManualApprover, said
from tests.support.faults import submit_unread
from tests.support.mock_model import Answer
from tests.support.processes import thaw
from tests.support.real_clis import is_old_codex
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Allow

pytestmark = [
    pytest.mark.parametrize("name", ["codex"]),
    pytest.mark.skipif(is_old_codex("codex"), reason="older versions lack these tools"),
]

ASK = call("request_user_input_async", questions=[{"title": QUESTION, "options": OPTIONS}])
TELL = call("send_message_to_user_async", message="Look out.")
AS_TEXT = f"{QUESTION}\n- red\n- blue"


@pytest.fixture
def waits(model):
    """After its call, the model sleeps until it gets a new prompt."""
    respond, sleep = model.respond, Answer(tool="clock.sleep", arguments='{"duration_ms": 60000}')
    model.respond = lambda request: sleep if request.continues_turn else respond(request)


async def test_a_question_goes_to_the_approver_or_else_to_the_chat(
    name, make_agent, make_pool, waits
):
    sink, approver = Recorder(), ManualApprover()
    async with make_pool(make_agent(name), sink=sink, approver=approver) as pool:
        chat = pool.session("chat")
        turn = await chat.submit(ASK)
        request, answer = await approver.next_call()
        assert [(one.text, one.options) for one in request.questions] == [(QUESTION, OPTIONS)]
        answer.set_result(Allow(answers={QUESTION: "blue"}))
        await turn.deliveries()
        assert sink.texts == [f"echo: {QUESTION}\nblue"]

        turn = await chat.submit(ASK)
        (await approver.next_call())[1].set_result(False)
        await until(lambda: sink.texts[1:] == [AS_TEXT])
        await chat.submit("red", when_busy="steer")
        await turn.deliveries()
        assert sink.texts[1:] == [AS_TEXT, "echo: red"]


async def test_a_message_is_posted_at_once_and_not_again_after_a_kill(
    name, make_agent, make_pool, waits
):
    async with make_pool(make_agent(name), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        turn = await chat.submit(TELL, metadata="mine")
        await until(lambda: sink.sent)
        assert (sink.sent[0].kind, sink.sent[0].metadata) == ("interim", "mine")
        os.kill((await chat.info()).worker_pid, signal.SIGKILL)
        assert said(await turn) == ("interrupted", "crashed")
        await (await chat.submit("next")).deliveries()
        assert sink.texts == ["Look out.", "echo: next"]


async def test_a_turn_that_stays_out_of_the_chat_has_them_in_its_reply(name, make_agent, make_pool):
    async with make_pool(make_agent(name), sink=(sink := Recorder())) as pool:
        turn = await pool.session("chat").submit(f"go {TELL}", deliver=False)
        await turn.deliveries()
        assert (sink.texts, said(await turn)) == ([], ("replied", "Look out.\n\necho: go"))


async def test_with_no_sink_the_reply_has_them_and_a_subagents_tokens_count(
    name, make_agent, make_pool, model
):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        assert said(await chat.ask(f"go {ASK}")) == ("replied", f"{AS_TEXT}\n\necho: go")
        assert said(await chat.ask(f"go {TELL}")) == ("replied", "Look out.\n\necho: go")

        spawn = call("collaboration.spawn_agent", task_name="a", message="B", fork_turns="none")
        await chat.ask(spawn)
        await until(lambda: len(model.requests) == 7)
        await in_state(chat, "idle")
        await chat.suspend()
        await chat.ask("next")
        assert (await chat.info()).usage.input_tokens == 10 * len(model.requests)


async def test_a_message_that_met_no_host_is_posted_by_the_next_while_the_turn_goes_on(
    name, make_agent, make_pool, state_dir, model, waits
):
    agent, sink, requests, respond = make_agent(name), Recorder(), [], model.respond
    model.respond = lambda request: requests.append(request) or respond(request)
    async with make_pool(agent, sink=sink, on_exit="detach") as pool:
        info = await submit_unread(pool.session("chat"), state_dir, TELL)
    thaw(info.cli_pid)
    await until(lambda: any(request.continues_turn for request in requests))
    for on_exit in ("detach", "interrupt"):
        async with make_pool(agent, sink=sink, on_exit=on_exit) as pool:
            await until(lambda: sink.sent)
            await pool.session("chat").send("Still there?")
    assert sink.texts == ["Look out.", "Still there?", "Still there?"]
