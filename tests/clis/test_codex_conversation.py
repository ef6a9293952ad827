"""Codex's conversation survives what real installations have: MCP servers, hooks and skills."""

import asyncio
import os
import signal
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import mcp_server, real_clis
from tests.support.codex import TRUST_HOOKS, write_hooks
from tests.support.contract import said
from tests.support.processes import freeze
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("name", ["codex"])


async def test_a_start_that_ends_while_the_index_is_built_holds_up_no_other(
    name, make_agent, make_pool
):
    agent = make_agent(name, args=lambda start: ["--no-such-flag"] * (start.generation == 2))
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        await chat.suspend()
        (index,) = Path((await chat.info()).home).glob(".codex/state_*.sqlite")
        with closing(sqlite3.connect(index)) as db, db:
            query = "UPDATE backfill_state SET status = 'running', updated_at = ?"
            assert db.execute(query, (int(time.time()),)).rowcount == 1
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("first", False)


async def test_a_required_server_that_is_down_fails_a_turn_and_keeps_the_conversation(
    name, make_agent, make_pool, cwd
):
    agent = make_agent(name, args=mcp_server.codex_arguments(cwd, required=True))
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        await chat.suspend()
        # Codex tries the server twice. It then works again, so a new thread could be started.
        failures = [cwd / "broken-1", cwd / "broken-2"]
        for failure in failures:
            failure.touch()
        reply = await chat.ask("second")
        assert said(reply) == ("failed", "start_failed")
        assert "required MCP server" in reply.error.message
        for path in (*failures, cwd / "starts"):
            path.unlink(missing_ok=True)
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("first", False)
        assert (cwd / "starts").read_text() == "started\n"


async def test_a_rollout_that_was_archived_is_resumed(name, make_agent, make_pool):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        info = await chat.info()
        thread_id, home = Path(info.transcript_path).stem[-36:], Path(info.home)
        await chat.suspend()
        command, env = real_clis.BIN / name, {"HOME": home, "PATH": real_clis.path_with_node()}
        archiving = await asyncio.create_subprocess_exec(command, "archive", thread_id, env=env)
        assert await archiving.wait() == 0
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("first", False)
        assert (await chat.ask("again")).text == "echo: again"
        assert "echo: again" in Path((await chat.info()).transcript_path).read_text()
        await chat.delete()
        assert not list(home.rglob("rollout-*"))


async def test_a_hook_may_refuse_a_prompt_or_ask_for_a_second_answer(
    name, make_agent, make_pool, home, cwd
):
    refuse = "if grep -q forbidden; then echo 'not here' >&2; exit 2; fi"
    again = "if rm again 2>/dev/null; then echo 'once more' >&2; exit 2; fi"
    agent = make_agent(name, args=[TRUST_HOOKS])
    write_hooks(home, UserPromptSubmit=refuse, Stop=again)
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        for _ in ("new", "resumed"):
            reply = await chat.ask("forbidden")
            assert (*said(reply), reply.text) == ("failed", "rejected", "")
            assert "not here" in reply.error.message
            (cwd / "again").touch()
            first, second = (await chat.ask("hello")).text.split("\n\n")
            assert first == "echo: hello"
            assert "once more" in second
            await chat.suspend()


async def test_an_answer_outlives_a_kill_before_the_turns_last_row(
    name, make_agent, make_pool, home, cwd
):
    agent = make_agent(name, args=[TRUST_HOOKS])
    write_hooks(home, Stop="touch stopping; sleep 60")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        for victims in (["cli_pid"], ["worker_pid", "cli_pid"]):
            turn = await chat.submit("two {{twice:one}}")
            await until((cwd / "stopping").exists)
            (cwd / "stopping").unlink()
            info = await chat.info()
            assert "task_complete" not in Path(info.transcript_path).read_text()
            freeze(info.cli_pid)
            for victim in victims:
                os.kill(getattr(info, victim), signal.SIGKILL)
            assert said(await turn) == ("replied", "one\n\necho: two")


async def test_a_prompt_that_names_a_skill_is_only_text(name, make_agent, make_pool, model, home):
    agent, skill = make_agent(name), home / ".codex/skills/deploy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: deploy\ndescription: Ships it.\n---\nThe body of the skill.\n")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        for prompt in ("$deploy", "run $deploy, then $deploy: for $5", f"[$deploy]({skill})"):
            reply = await chat.ask(prompt)
            assert reply.text.replace("\u2060", "") == f"echo: {prompt}"
            assert ("\u2060" in reply.text) == prompt.startswith("[")
            assert "The body of the skill." not in model.requests[-1].body


async def test_a_provider_that_can_not_be_reached_shows_as_retries(
    name, make_agent, make_pool, caplog
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        agent = make_agent(name, args=["-c", f'model_providers.mock.base_url="{address}"'])
        async with make_pool(agent) as pool:
            chat = pool.session("chat")
            turn = await chat.submit("hello")
            async for progress in turn.stream():
                assert progress.kind == "retry"
                break
            assert "connect" in progress.text.lower()
            assert "retrying its provider" in (await chat.info()).delayed_by
            assert "retrying its provider" in caplog.text
            await chat.interrupt()
            assert said(await turn) == ("interrupted", "stopped")
