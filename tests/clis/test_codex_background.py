"""Codex's subagents and long commands, which go on after their turn."""

import os
import signal

import pytest

from tests.support.abilities import call
from tests.support.codex import TRUST_HOOKS, write_hooks
from tests.support.contract import said
from tests.support.delivery import files_with
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until

pytestmark = pytest.mark.parametrize("name", ["codex"])

FULL_ACCESS = ["--sandbox", "danger-full-access", "--model", "mock-model"]
"""A model that Codex does not know gets the first version of its tools for subagents."""
UNTIL_LET_GO = "touch started; until [ -e let-go ]; do sleep 0.05; done; touch finished"


def spawn(task):
    """The braces of the subagent's own directive are escaped, so that they don't end the call."""
    directive = call("multi_agent_v1.spawn_agent", message="TASK")
    return directive.replace("TASK", task.replace("{", r"\u007b").replace("}", r"\u007d"))


def rollouts(state_dir):
    return set(state_dir.rglob("rollout-*"))


async def test_a_subagent_is_background_work_and_is_erased_with_its_session(
    name, make_agent, make_pool, state_dir, cwd
):
    sink = Recorder()
    async with make_pool(make_agent(name, args=FULL_ACCESS), sink=sink) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("go " + spawn(f"child {{{{tool:{UNTIL_LET_GO}}}}}"))
        assert said(reply) == ("replied", "echo: go")
        assert (await chat.suspend(dry_run=True)).outcome == "deferred"
        await in_state(chat, "background")
        assert said(await chat.ask("meanwhile")) == ("replied", "echo: meanwhile")
        (cwd / "let-go").touch()
        await in_state(chat, "idle")
        assert (cwd / "finished").exists()
        assert len(rollouts(state_dir)) == 2
        await chat.suspend()
        await chat.delete()
    assert [message.text for message in sink.sent] == ["echo: go", "echo: meanwhile"]
    assert not rollouts(state_dir)
    assert files_with("let-go", state_dir) == files_with("meanwhile", state_dir) == []


async def test_delete_finds_a_subagent_that_a_killed_worker_never_reported(
    name, make_agent, make_pool, home, state_dir, cwd
):
    agent = make_agent(name, args=[*FULL_ACCESS, TRUST_HOOKS])
    write_hooks(home, PostToolUse="if grep -q spawn_agent; then touch spawned; sleep 60; fi")
    async with make_pool(agent) as pool:
        other, chat = pool.session("other"), pool.session("chat")
        await other.ask("hello")
        (kept,) = rollouts(state_dir)
        await chat.ask(call("multi_agent_v1.close_agent", target=kept.stem[-36:]))
        worker = (await chat.info()).worker_pid
        turn = await chat.submit("go " + spawn("child {{tool:touch started}}"))
        await until((cwd / "spawned").exists)
        await until((cwd / "started").exists)
        os.kill(worker, signal.SIGKILL)
        assert (await turn).outcome == "interrupted"
        assert len(rollouts(state_dir)) == 3
        await chat.delete()
        assert rollouts(state_dir) == {kept}
        assert said(await other.ask("still here")) == ("replied", "echo: still here")
        await other.suspend()
        assert (await other.ask("{{recall}}")).text == "hello\nstill here"


async def test_a_command_that_outlives_its_turn_is_background_work(
    name, make_agent, make_pool, cwd
):
    async with make_pool(make_agent(name, args=FULL_ACCESS)) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("go " + call("exec_command", cmd=UNTIL_LET_GO, yield_time_ms=1))
        assert said(reply) == ("replied", "echo: go")
        assert (await chat.suspend(dry_run=True)).outcome == "deferred"
        (cwd / "let-go").touch()
        await in_state(chat, "idle")
        assert (cwd / "finished").exists()


async def test_the_turns_of_a_goal_are_delivered_and_take_no_prompts_reply(
    name, make_agent, make_pool
):
    sink = Recorder()
    async with make_pool(make_agent(name), sink=sink) as pool:
        chat = pool.session("chat")
        for tool in ("goals.create_goal", "create_goal"):  # Older versions have the second name.
            await chat.ask("go " + call(tool, objective="Win."))
        await until(lambda: len(sink.sent) > 2)
        reply = await chat.ask("mine")
        assert (reply.outcome, reply.text.split("\n\n")[-1]) == ("replied", "echo: mine")
        await chat.suspend()
        await chat.wait_dormant()
    assert sum(text.endswith("echo: mine") for text in sink.texts) == 1
