"""A turn's steps while it runs, after any end, and in the commands that an operator reads."""

import os
import re
import signal
import struct

import click

from tests.support.delivery import files_with, hang
from tests.support.operating import COMMAND, Curl, environment, finished, in_terminal, run, started
from tests.support.processes import is_alive
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import PlanItem, ToolError, control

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


def commits(state_dir):
    """Count the commits in SQLite's log, each of which is synced. Its last frame has a size."""
    log = (state_dir / "pool.db-wal").read_bytes()
    frames = range(32, len(log), 24 + struct.unpack_from("!I", log, 8)[0])
    return sum(any(log[at + 4 : at + 8]) and log[at + 8 : at + 16] == log[16:24] for at in frames)


def call(cli, id, tool, **arguments):
    block = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
    cli.say("Let me check.", "tool_use", block)
    cli.emit("user", message={"content": [{"type": "tool_result", "tool_use_id": id}]})


async def test_steps_that_no_host_saw_are_kept(make_pool, cli):
    async with make_pool(cli.agent, on_exit="detach") as pool:
        await cli.start(chat := pool.session("chat"))
        turn, key = await chat.submit("go"), await cli.begin()
        worker = (await chat.info()).worker_pid
    call(cli, "1", "Read", file_path="notes.md")
    cli.answer("Done.", key)
    await until(lambda: not is_alive(worker))
    async with make_pool(cli.agent) as pool:
        await (turn := pool.session("chat").turn(turn.id))
        assert await summary(turn) == [("read", "notes.md", "done")]


async def test_steps_add_no_commit_to_a_turn(make_pool, cli, state_dir):
    async def commits_of_a_turn(calls):
        before, turn = commits(state_dir), await chat.submit("go")
        key = await cli.begin()
        for number in range(calls):
            call(cli, str(number), "Bash", command="true")
            await until(lambda count=number + 1: has_steps(turn, count))
        cli.answer("Done.", key)
        await turn.deliveries()
        assert await summary(turn) == [("execute", "true", "done")] * calls
        return commits(state_dir) - before

    async def has_steps(turn, count):
        return len(await turn.steps()) == count

    async with make_pool(cli.agent) as pool:
        await cli.start(chat := pool.session("chat"))
        await commits_of_a_turn(0)  # The start's own commit may fall into the first turn.
        assert await commits_of_a_turn(10) == await commits_of_a_turn(0) > 0


async def test_the_plan_reaches_the_sink_the_cost_is_counted_and_a_delete_erases_the_steps(
    make_pool, cli, state_dir
):
    previews, todos = [], [{"content": "Mend it", "status": "in_progress"}]

    class Chat(Recorder):
        async def preview(self, preview):
            previews.append(preview)

    async with make_pool(cli.agent, sink=Chat()) as pool, control.serve(pool):
        await cli.start(chat := pool.session("chat"))
        turn, key = await chat.submit("go"), await cli.begin()
        cli.emit("stream_event", event={"type": "message_start", "message": {"model": "large"}})
        call(cli, "1", "TodoWrite", todos=todos)
        call(cli, "2", "Bash", command="echo walnut")
        plan = (PlanItem(text="Mend it", status="in_progress"),)
        await until(lambda: previews and previews[-1].plan == plan)
        cli.say("Done.")
        usage = {"model_usage_since_last_result": {"large": {"outputTokens": 5, "costUSD": 0.25}}}
        cli.emit("result", result="Done.", user_message_uuids=[key], **usage)
        await turn.deliveries()
        _, metrics = await Curl.of(state_dir).get("/metrics")
        assert 'worker_pool_cost_usd_total{agent="claude",model="large"} 0.25' in metrics
        assert "walnut" not in metrics and "walnut" in (await turn.steps())[1].title
        assert "pool.db" in str(files_with("walnut", state_dir))
        await chat.delete()
        assert not files_with("walnut", state_dir)


async def test_each_id_on_the_screen_can_be_pasted_into_a_shell(make_pool, state_dir):
    ids = ["-1001234567890/f", "!room:example.org", "Ann's $HOME", "it's\\x9b\ntwo\x9b", "猫"]
    async with make_pool() as pool, control.serve(pool):
        for id in ids:
            await pool.session(id).send("hello")
        async with in_terminal("list", "--state-dir", state_dir, columns=200) as (
            process,
            terminal,
        ):
            await process.wait()
            printed = re.findall(r"\n(.+?) +demo ", terminal.shown)
        script = "; ".join(f"{COMMAND} history {one} --turns 1" for one in printed)
        env = environment({"WORKER_POOL_STATE_DIR": state_dir, "LC_ALL": "C.UTF-8"})
        async with started("bash", "-ec", script, env=env) as process:
            ran = await finished(process)
    assert (ran.err, ran.out) == ("", "It has had no turns.\n" * len(ids))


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
        async with in_terminal("why", expired.id, *here, columns=80) as (_, terminal):
            await terminal.shows("Cure: log the CLI in")
            assert max(map(len, click.unstyle(terminal.shown).splitlines())) <= 80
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


async def test_an_operator_sees_who_asked(make_pool, state_dir):
    here = "--state-dir", state_dir
    async with make_pool(approver=hang) as pool, control.serve(pool):
        await pool.session("team").submit("{{tool:rm -r build}}", author="Ann Lee")
        await until(pool.approvals)
        assert "\n  author: Ann Lee\n" in (await run("approvals", *here)).out
        for command in "why", "history":
            assert re.search(
                r"(?m)^turn .* ago, by Ann Lee$", (await run(command, "team", *here)).out
            )


async def test_a_host_tool_is_a_step_and_is_counted(make_pool, state_dir):
    async def check(fails: bool) -> str:
        if fails:
            raise ToolError("No.")
        return "Yes."

    async with make_pool(tools=[check]) as pool, control.serve(pool):
        for fails, status in [("false", "done"), ("true", "failed")]:
            turn = await pool.session("chat").submit(f'{{{{call:check {{"fails": {fails}}} }}}}')
            await turn
            assert await summary(turn) == [("other", "check", status)]
            _, metrics = await Curl.of(state_dir).get("/metrics")
            assert f'tool_calls_total{{status="{status}"}} 1.0' in metrics
