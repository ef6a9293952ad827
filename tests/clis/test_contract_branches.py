"""After a fork, a rewind or a take-over, each real CLI's model sees just the turns it should."""

import asyncio
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import real_clis
from tests.support.abilities import ABILITIES
from tests.support.delivery import files_with
from tests.support.sinks import Recorder
from worker_pool import Demo, Limits, Pool

WORDS = ("walnut", "pecan", "almond", "cashew", "hazel")
WITH_TOOL = "walnut {{tool:echo $((4100 + 42))}}"
TOOL_RESULT = re.compile(r"(?<![\w-])4142\b(?!-)|\\n4142\b")
CUTS = ("claude", "codex", "pi", "grok")
"""The CLIs whose own files the pool can cut at an earlier turn, and take over."""
ALONE = {
    "claude": ["-p", "--allowedTools=Bash"],
    "codex": ["exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"],
    "pi": ["-p"],
    "grok": ["--always-approve", "-p"],
}
CONTINUING = {
    "claude": ["-p", "--continue"],
    "codex": ["exec", "--skip-git-repo-check", "resume", "--last"],
    "pi": ["-p", "--continue"],
    "grok": ["--continue", "-p"],
}


async def allow(request):
    return True


@pytest.fixture
def open_pool(make_agent, state_dir):
    def make(name, **settings):
        agents, limits = {name: make_agent(name), "demo": Demo()}, Limits(shutdown_grace_s=0)
        return Pool(agents, state_dir=state_dir, approver=allow, limits=limits, **settings)

    return make


async def seen(session, model, prompt="go", **how):
    """Return the words that the model is sent with this prompt, and `tool` for a tool's result."""
    reply = await session.ask(prompt, **how)
    assert (reply.text, reply.context_lost) == (f"echo: {prompt}", False), reply
    body = model.requests[-1].body
    return [word for word in WORDS if word in body] + ["tool"] * bool(TOOL_RESULT.search(body))


@pytest.mark.parametrize("name", real_clis.AGENTS)
async def test_forks_and_a_rewind(name, open_pool, model):
    tool = ["tool"] * (name in CUTS)
    async with open_pool(name) as pool:
        chat = pool.session("chat")
        await chat.ask(WITH_TOOL, turn_id="1")
        await chat.ask("pecan", turn_id="2")
        calls = len(model.requests)
        early, whole = await chat.fork("early", at="1"), await chat.fork("whole")
        assert len(model.requests) == calls
        assert files_with("pecan", Path((await early.info()).home).parent) == []

        await chat.rewind("2")
        assert await seen(chat, model, "almond") == ["walnut", "almond", *tool]
        await chat.delete()
        assert await seen(whole, model) == ["walnut", "pecan", "tool"]
        await whole.delete()

        assert await seen(early, model, "cashew") == ["walnut", "cashew", *tool]
        await early.suspend()
        assert await seen(early, model, "hazel", turn_id="3") == [
            *("walnut", "cashew", "hazel", *tool)
        ]
        if name in CUTS:  # A CLI that is started and gets no prompt must not bring the turn back.
            await early.rewind("3")
            await early.wake()
            await early.suspend()
            assert await seen(early, model) == ["walnut", "cashew", *tool]


@pytest.mark.parametrize("name", [one for one in real_clis.AGENTS if one in CUTS])
async def test_a_fork_and_a_rewind_on_both_sides_of_a_compaction(name, open_pool, model):
    async with open_pool(name) as pool:
        chat = pool.session("chat")
        await chat.ask("walnut", turn_id="1")
        await chat.ask("pecan {{big:1}}", turn_id="2")
        assert (await (await chat.compact())).error is None
        await chat.ask("almond", turn_id="3")
        compacted = [word for word in WORDS if word in model.requests[-1].body]
        await chat.ask("cashew", turn_id="4")

        assert await seen(await chat.fork("after", at="3"), model) == compacted
        assert "echo: walnut" not in model.requests[-1].body  # A summary stands for it.
        await chat.rewind("2")
        assert await seen(chat, model) == ["walnut"]
        assert "echo: walnut" in model.requests[-1].body


@pytest.mark.parametrize("name", [one for one in real_clis.AGENTS if one in CUTS])
async def test_a_conversation_of_the_cli_alone_is_taken_over(name, open_pool, model, home, cwd):
    env = real_clis.scratch_env(model, home)
    env = {key: env[key] for key in env.keys() - real_clis.keys_to_withhold(name)}
    for words in ([*ALONE[name], WITH_TOOL], [*CONTINUING[name], "pecan"]):
        how = {"env": env, "stdin": subprocess.DEVNULL, "check": True, "timeout": 60}
        await asyncio.to_thread(subprocess.run, [real_clis.BIN / name, *words], **how)
    before = {path: path.read_bytes() for path in home.rglob("*.jsonl")}
    (id,) = {
        found[0]
        for path, data in before.items()
        if b"echo: pecan" in data
        and (found := re.search(r"[0-9a-f-]{36}(?=\.jsonl|/\w+\.jsonl)", str(path)))
    }

    calls = len(model.requests)
    async with open_pool(name, sink=(sink := Recorder())) as pool:
        chat = await pool.take_over("chat", conversation=id)
        history = await chat.history()
        assert [one.text for one in history] == [WITH_TOOL, "echo: walnut", "pecan", "echo: pecan"]
        assert len(model.requests) == calls

        assert await seen(chat, model, "almond") == ["walnut", "pecan", "almond", "tool"]
        await chat.ask(ABILITIES[name].create("here"))
        assert Path((await chat.info()).cwd, "here").exists()

        # By now pi's first row names another folder, which has moved all the others.
        early = await chat.fork("early", at=history[0].turn_id)
        assert files_with("pecan", Path((await early.info()).home).parent) == []
        assert await seen(early, model) == ["walnut", "tool"]
        await chat.delete()
    assert not any("walnut" in text or "pecan" in text for text in sink.texts)
    assert {path: path.read_bytes() for path in home.rglob("*.jsonl")} == before


@pytest.mark.parametrize("name", [one for one in real_clis.AGENTS if one == "codex"])
async def test_new_instructions_outlast_the_turn_that_brought_them(name, open_pool, model):
    async with open_pool(name) as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await chat.suspend()
        await chat.configure(instructions="Speak of hazel.")
        await chat.ask("pecan", turn_id="2")
        await chat.rewind("2")
        assert await seen(chat, model) == ["walnut", "hazel"]
