"""The main job, on the demo agent and on the real Claude Code."""

import asyncio
from pathlib import Path

import psutil
import pytest

from tests.support.processes import frozen, is_alive
from tests.support.waiting import in_state, speaking, until

both = pytest.mark.parametrize("name", ["demo", "claude"])
# These tests are about the order of things, which must hold on a machine of any speed.
UNHURRIED = {"flush_budget_s": 30, "sigterm_after_s": 40, "sigkill_after_s": 50}


@both
async def test_a_suspend_in_mid_reply_costs_nothing(make_pool, make_agent, model, name):
    async with make_pool(make_agent(name), **UNHURRIED) as pool:
        chat = pool.session("chat")
        await chat.wake()
        before = await chat.info()
        with frozen(before.cli_pid):
            turn = await chat.submit("first {{slow:0.2}}")
            assert (await chat.suspend()).outcome == "deferred"
            assert (await chat.info()).suspend_pending_since

        assert (await turn).text == "echo: first"
        retirement = await chat.wait_dormant()
        assert (retirement.reason, retirement.generation) == ("manual", 1)
        assert (retirement.barrier_confirmed, retirement.exit) == (True, "clean")
        assert not is_alive(before.worker_pid) and not is_alive(before.cli_pid)

        reply = await chat.ask("{{recall}}")
        remembered = reply.text if name == "demo" else model.requests[-1].prompts[0]
        assert (remembered, reply.context_lost) == ("first {{slow:0.2}}", False)
        after = await chat.info()
        assert (after.generation, after.suspend_pending_since) == (2, None)


@both
async def test_a_reply_still_in_the_bridge_passes_the_barrier(make_pool, make_agent, name):
    async with make_pool(make_agent(name), **UNHURRIED) as pool:
        chat = pool.session("chat")
        await chat.ask("so that there is a transcript")
        info = await chat.info()
        turn = await chat.submit("unread {{slow:1}}")
        await speaking(turn)
        with frozen(info.worker_pid):
            await until(lambda: "echo: unread" in Path(info.transcript_path).read_text())
            # The parent has not heard that the turn is over, so only force sends `suspend` now.
            suspending = asyncio.create_task(chat.suspend(force=True))
            await in_state(chat, "retiring")
            assert await chat.turns(open_only=True)

        retirement = (await suspending).retirement
        reply = await turn
        assert (reply.outcome, reply.text) == ("replied", "echo: unread")
        assert (retirement.barrier_confirmed, retirement.exit) == (True, "clean")


@both
async def test_a_prompt_during_a_deferral_runs_with_the_new_key(make_pool, make_agent, model, name):
    vault = {"ANTHROPIC_API_KEY": "old-key"}
    async with make_pool(make_agent(name, env=lambda start: vault)) as pool:
        chat = pool.session("chat")
        await chat.wake()
        with frozen((await chat.info()).cli_pid):
            first = await chat.submit("one")
            vault["ANTHROPIC_API_KEY"] = "new-key"
            assert (await chat.suspend(reason="rotation")).outcome == "deferred"
            second = await chat.submit("two")

        assert [(await turn).text for turn in (first, second)] == ["echo: one", "echo: two"]
        info = await chat.info()
        assert (info.generation, info.state) == (2, "idle")
        assert psutil.Process(info.cli_pid).environ()["ANTHROPIC_API_KEY"] == "new-key"
        if name == "claude":
            calls = [(request.prompts, request.api_key) for request in model.requests]
            assert calls == [(["one"], "old-key"), (["one", "two"], "new-key")]
