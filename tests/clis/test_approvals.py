"""Approvals, on each agent that asks for them."""

import asyncio

import pytest
import pytest_asyncio

from tests.support.contract import live_session, said
from tests.support.waiting import in_state, until

ASKING = ["demo", "claude", "codex"]
shares_a_session = pytest.mark.asyncio(loop_scope="module")


class Desk:
    """An approver whose every call the test answers, through a future."""

    def __init__(self):
        self.calls = asyncio.Queue()

    async def __call__(self, request):
        verdict = asyncio.get_running_loop().create_future()
        self.calls.put_nowait((request, verdict))
        return await verdict


def touch(name, file):
    return f"go {{{{{'risky' if name == 'codex' else 'tool'}:touch {file}}}}}"


def was_allowed(name, cwd, file, transcript):
    """Demo runs nothing, but writes the verdict down as the tool's result."""
    if name != "demo":
        return (cwd / file).exists()
    with open(transcript) as rows:
        return '"content": "allow"' in rows.read().partition(f"touch {file}")[2]


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=ASKING)
async def shared(request, tmp_path_factory):
    desk = Desk()
    folder = tmp_path_factory.mktemp("approvals")
    async with live_session(request.param, folder, approver=desk) as live:
        yield live, desk


async def ran(live, file):
    return was_allowed(live.name, live.cwd, file, (await live.chat.info()).transcript_path)


@shares_a_session
async def test_a_tool_waits_for_a_yes(shared):
    live, desk = shared
    turn = await live.chat.submit(touch(live.name, "allowed"), metadata={"to": 7})
    request, verdict = await desk.calls.get()
    assert (request.session_id, request.route) == ("chat", "chat")
    assert (request.turn_id, request.metadata) == (turn.id, {"to": 7})
    assert "touch allowed" in request.input["command"]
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
    live, desk = shared
    turn = await live.chat.submit(touch(live.name, "denied"))
    _, verdict = await desk.calls.get()
    (verdict.set_exception if isinstance(answer, Exception) else verdict.set_result)(answer)
    assert said(await turn) == ("replied", "echo: go")
    assert not await ran(live, "denied")


@shares_a_session
async def test_an_interrupt_cancels_the_approver(shared):
    live, desk = shared
    turn = await live.chat.submit(touch(live.name, "interrupted"))
    _, verdict = await desk.calls.get()
    await live.chat.interrupt()
    assert said(await turn) == ("interrupted", "stopped")
    await until(verdict.cancelled)
    await in_state(live.chat, "idle")
    assert not await ran(live, "interrupted")
    assert said(await live.chat.ask("next")) == ("replied", "echo: next")


@pytest.mark.parametrize("name", ASKING)
@pytest.mark.parametrize("approver", [None, Desk], ids=["no approver", "timeout"])
async def test_no_answer_denies(make_agent, make_pool, cwd, name, approver):
    desk = approver and approver()
    async with make_pool(make_agent(name), approver=desk, approval_timeout_s=0.1) as pool:
        chat = pool.session("chat")
        assert said(await chat.ask(touch(name, "file"))) == ("replied", "echo: go")
        assert not was_allowed(name, cwd, "file", (await chat.info()).transcript_path)
        if desk:
            await until(desk.calls.get_nowait()[1].cancelled)


@pytest.mark.parametrize("name", ASKING)
async def test_a_host_that_leaves_denies_and_the_next_gets_the_reply(
    make_agent, make_pool, cwd, name
):
    agent, desk = make_agent(name), Desk()
    async with make_pool(agent, approver=desk, on_exit="detach") as pool:
        turn = await pool.session("chat").submit(touch(name, "file"))
        await desk.calls.get()
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        assert said(await chat.turn(turn.id)) == ("replied", "echo: go")
        assert not was_allowed(name, cwd, "file", (await chat.info()).transcript_path)


async def test_codex_says_which_files_a_patch_would_change(make_agent, make_pool, cwd):
    desk = Desk()
    async with make_pool(make_agent("codex"), approver=desk) as pool:
        turn = await pool.session("chat").submit("{{patch:new.txt}}")
        request, verdict = await desk.calls.get()
        assert request.summary == f"fileChange: {cwd / 'new.txt'}"
        assert request.input["changes"][0]["diff"] == "new\n"
        verdict.set_result(True)
        await turn
    assert (cwd / "new.txt").read_text() == "new\n"
