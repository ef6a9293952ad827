"""A turn's steps while it runs, after any end, and in the commands that an operator reads."""

import os
import signal

from tests.support.delivery import hang
from tests.support.operating import Curl, in_terminal, run
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import ToolError, control

HUNG = "{{work:600}}"
LONG_IDS = [f"telegram/-1001234567890/topic/4711/user/{number}" for number in range(3)]


async def running_step(session):
    async def step():
        return (await session.info()).step

    return await until(step)


async def summary(turn):
    return [(step.kind, step.title, step.status) for step in await turn.steps()]


async def test_a_step_shows_while_it_runs_and_a_kill_ends_it(make_pool):
    previews = []

    class Chat(Recorder):
        async def preview(self, preview):
            previews.append(preview)

    async with make_pool(sink=Chat()) as pool:
        chat = pool.session("chat")
        turn = await chat.submit(HUNG)
        step = await running_step(chat)
        await until(lambda: previews and previews[-1].steps == (step,))
        assert await summary(turn) == [("execute", "sleep 600", "running")]
        os.kill((await chat.info()).worker_pid, signal.SIGKILL)
        error = (await turn).error
    async with make_pool() as pool:
        chat = pool.session("chat")
        assert await summary(chat.turn(turn.id)) == [("execute", "sleep 600", "failed")]
        info = await chat.info()
        assert (info.step, info.last_error, error.code) == (None, error, "crashed")
        await chat.ask("fine")
        assert (await chat.info()).last_error is None


async def test_steps_go_on_through_a_redeploy_and_an_export(make_pool, tmp_path):
    async with make_pool(approver=hang, on_exit="detach") as pool:
        turn = await pool.session("chat").submit("{{tool:rm \x1b[2J\n" + "x" * 999 + "}}")
        step = await running_step(pool.session("chat"))
        assert step.title == "rm \ufffd[2J " + "x" * 191 + "…"
    async with make_pool(approver=hang) as pool:
        chat = pool.session("chat")
        assert await running_step(chat) == step
        (request,) = await until(pool.approvals)
        assert request.kind == "execute"
        await pool.answer(request.id, False)
        await chat.turn(turn.id)
        await chat.export(tmp_path / "chat.tar")
        copy = await pool.import_session(tmp_path / "chat.tar", id="copy")
        assert await summary(copy.turn(turn.id)) == [("execute", step.title, "denied")]


async def test_an_operator_sees_a_hung_tool_an_expired_login_and_a_request(make_pool, state_dir):
    here = "--state-dir", state_dir
    async with make_pool(approver=hang) as pool, control.serve(pool):
        hung, expired, asking = map(pool.session, LONG_IDS)
        await hung.submit(HUNG)
        await expired.ask("{{status:401}}")
        await expired.suspend()
        turn = await asking.submit("clean up {{tool:rm -r build}}")
        (request,) = await until(pool.approvals)
        await running_step(hung)

        async with in_terminal("top", *here, columns=80) as (_, terminal):
            notes = ["execute: sleep 600", "(auth)", "cure: log the CLI in", "Bash: rm -r build"]
            for text in [*LONG_IDS, *notes, request.id]:
                await terminal.shows(text)
        assert "Cure: log the CLI in" in (await run("why", expired.id, *here)).out
        listed = (await run("approvals", *here)).out
        assert request.id in listed and "command: rm -r build" in listed
        _, metrics = await Curl.of(state_dir).get("/metrics")
        assert "worker_pool_open_requests 1.0" in metrics

        async with in_terminal("history", asking.id, "--follow", *here) as (_, terminal):
            await terminal.shows("execute: rm -r build")
            assert (await run("answer", request.id, "deny", "Not now.", *here)).status == 0
            await terminal.shows("< echo: clean up")
            assert terminal.shown.count("> clean up") == terminal.shown.count("denied") == 1
        assert await summary(turn) == [("execute", "rm -r build", "denied")]
        assert "no open request" in (await run("answer", request.id, "allow", *here)).err

        _, metrics = await Curl.of(state_dir).get("/metrics")
        tokens = (await turn).usage.output_tokens
        assert f'tokens_total{{agent="demo",kind="output",model=""}} {tokens}.0' in metrics
        assert "worker_pool_prompt_wait_seconds_count 2.0" in metrics


async def test_a_host_tool_is_a_step_and_is_counted(make_pool, state_dir):
    async def check(fails: bool) -> str:
        if fails:
            raise ToolError("No.")
        return "Yes."

    async with make_pool(tools=[check]) as pool, control.serve(pool):
        for fails, status in [("false", "done"), ("true", "failed")]:
            turn = await pool.session("chat").submit(f'{{{{call:check {{"fails": {fails}}} }}}}')
            await turn
            assert await summary(turn) == [("other", "mcp__host__check", status)]
            _, metrics = await Curl.of(state_dir).get("/metrics")
            assert f'tool_calls_total{{status="{status}"}} 1.0' in metrics
