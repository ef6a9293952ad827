"""Approvals, on each agent that asks for them."""

import pytest
import pytest_asyncio

from tests.support.abilities import ABILITIES
from tests.support.contract import ManualApprover, agents_with, live_session, said
from tests.support.waiting import in_state, until

ASKING = agents_with("asking_directive")
shares_a_session = pytest.mark.asyncio(loop_scope="module")


def was_allowed(name, cwd, file, transcript):
    """The demo agent runs nothing, but it records the verdict as the tool's result."""
    if ABILITIES[name].has_model:
        return (cwd / file).exists()
    with open(transcript) as rows:
        return '"content": "allow"' in rows.read().partition(f"touch {file}")[2]


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=ASKING)
async def shared(request, tmp_path_factory):
    approver = ManualApprover()
    folder = tmp_path_factory.mktemp("approvals")
    args = ABILITIES[request.param].args
    async with live_session(request.param, folder, args=args, approver=approver) as live:
        yield live, approver


async def ran(live, file):
    return was_allowed(live.name, live.cwd, file, (await live.chat.info()).transcript_path)


@shares_a_session
async def test_a_tool_waits_for_a_yes(shared):
    live, approver = shared
    turn = await live.chat.submit(live.can.create("allowed"), metadata={"to": 7})
    request, verdict = await approver.next_call()
    assert (request.session_id, request.route) == ("chat", "chat")
    assert (request.turn_id, request.metadata) == (turn.id, {"to": 7})
    command = live.can.asking_command.format(file="allowed")
    assert command in str(request.input) and command in request.summary
    assert request.questions == ()
    if "command" in request.input:
        assert request.summary == f"{request.tool}: {request.input['command']}"
    await in_state(live.chat, "waiting")
    assert (await live.chat.suspend(dry_run=True)).outcome == "deferred"
    assert not (live.cwd / "allowed").exists()
    verdict.set_result(True)
    assert said(await turn) == ("replied", "echo: go")
    assert await ran(live, "allowed")


@shares_a_session
@pytest.mark.parametrize("answer", [False, "yes", RuntimeError("no")], ids=["no", "text", "error"])
async def test_anything_but_true_denies_and_the_turn_goes_on(shared, answer):
    live, approver = shared
    turn = await live.chat.submit(live.can.create("denied"))
    _, verdict = await approver.next_call()
    (verdict.set_exception if isinstance(answer, Exception) else verdict.set_result)(answer)
    assert said(await turn) == live.can.after_denial
    assert not await ran(live, "denied")


@shares_a_session
async def test_an_interrupt_cancels_the_approver(shared):
    live, approver = shared
    turn = await live.chat.submit(live.can.create("interrupted"))
    _, verdict = await approver.next_call()
    await live.chat.interrupt()
    assert said(await turn) == ("interrupted", "stopped")
    await until(verdict.cancelled)
    await in_state(live.chat, "dormant" if "interrupt" in live.can.restarts_after else "idle")
    assert not await ran(live, "interrupted")
    assert said(await live.chat.ask("next")) == ("replied", "echo: next")


@pytest.mark.parametrize("name", ASKING)
@pytest.mark.parametrize("kind", [None, ManualApprover], ids=["no approver", "timeout"])
async def test_no_answer_denies(make_agent, make_pool, model, cwd, name, kind):
    approver = kind and kind()
    async with make_pool(
        make_agent(name, args=ABILITIES[name].args), approver=approver, approval_timeout_s=0.5
    ) as pool:
        chat = pool.session("chat")
        can, reply = ABILITIES[name], await chat.ask(ABILITIES[name].create("file"))
        if approver and can.passes_reason and can.has_model:
            assert reply.outcome == can.after_denial[0]
            assert any("Nobody answered" in request.body for request in model.requests)
        else:
            assert said(reply) == can.after_denial
        assert not was_allowed(name, cwd, "file", (await chat.info()).transcript_path)
        if approver:
            await until(approver.calls.get_nowait()[1].cancelled)


@pytest.mark.parametrize("name", ASKING)
async def test_a_next_host_with_nobody_to_ask_denies_and_gets_the_reply(
    make_agent, make_pool, cwd, name
):
    agent, approver = make_agent(name, args=ABILITIES[name].args), ManualApprover()
    async with make_pool(agent, approver=approver, on_exit="detach") as pool:
        turn = await pool.session("chat").submit(ABILITIES[name].create("file"))
        await approver.next_call()
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        assert said(await chat.turn(turn.id)) == ABILITIES[name].after_denial
        assert not was_allowed(name, cwd, "file", (await chat.info()).transcript_path)


async def test_codex_says_which_files_a_patch_would_change(make_agent, make_pool, cwd):
    approver = ManualApprover()
    async with make_pool(make_agent("codex"), approver=approver) as pool:
        turn = await pool.session("chat").submit("{{patch:new.txt}}")
        request, verdict = await approver.next_call()
        assert request.summary == f"fileChange: {cwd / 'new.txt'}"
        assert request.input["changes"][0]["diff"] == "new\n"
        verdict.set_result(True)
        await turn
    assert (cwd / "new.txt").read_text() == "new\n"
