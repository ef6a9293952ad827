"""Codex obeys today's flags and configuration, in a new conversation and in a resumed one."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.codex import TRUST_HOOKS, write_hooks
from tests.support.contract import ManualApprover, said
from tests.support.real_clis import is_old_codex
from tests.support.waiting import until
from worker_pool import Sandbox

pytestmark = pytest.mark.parametrize("name", ["codex"])

FULL_ACCESS = ["-c", 'sandbox_mode="danger-full-access"']
MOCK_ONLY = [
    *("-c", 'model_provider="mock"', "-c", 'model_providers.mock.name="mock"'),
    *("-c", "analytics.enabled=false", "-c", "features.plugins=false", "-c", "features.apps=false"),
]
"""Without a valid config.toml, Codex runs on its defaults, which name its vendor's hosts."""


@pytest.fixture
def agent(name, make_agent):
    """A session's options are its CLI's arguments."""
    return make_agent(name, args=lambda start: start.options or [])


@pytest.fixture
def set_config(agent, home):
    path = home / ".codex/config.toml"
    original = path.read_text()
    return lambda lines: path.write_text(f"{lines}\n{original}")


async def can_write(chat, file):
    reply = await chat.ask(f"x {{{{tool:touch {file}}}}}")
    assert (*said(reply), reply.context_lost) == ("replied", "echo: x", False)
    return file.exists()


def model_and_effort(model):
    payload = model.requests[-1].payload
    return payload["model"], (payload.get("reasoning") or {}).get("effort")


async def test_a_changed_or_removed_argument_holds_after_a_resume(
    agent, set_config, make_pool, model, cwd
):
    set_config('model = "mock-model"')
    loose = [*FULL_ACCESS, "-c", 'model="big"', "-c", 'model_reasoning_effort="high"']
    tight = ["-c", 'sandbox_mode="read-only"', "-c", 'model_reasoning_effort="low"']
    async with make_pool(agent) as pool:
        chat = pool.session("chat", options=loose)
        assert await can_write(chat, cwd / "one")
        assert model_and_effort(model) == ("big", "high")
        await chat.configure(tight)
        assert not await can_write(chat, cwd / "two")
        assert model_and_effort(model) == ("mock-model", "low")
        await chat.configure(loose)
        assert await can_write(chat, cwd / "three")
        await chat.configure([])
        assert not await can_write(chat, cwd / "four")
        assert model_and_effort(model) == ("mock-model", None)
        assert len(model.requests[-1].prompts) == 4


async def test_a_change_to_the_config_file_holds_after_a_resume(
    agent, make_pool, set_config, cwd, tmp_path
):
    approver, outside = ManualApprover(), tmp_path / "outside"
    outside.mkdir()
    agent = replace(agent, sandbox=agent.sandbox and Sandbox(write=[outside]))
    workspace = 'sandbox_mode="workspace-write"\nsandbox_workspace_write.exclude_slash_tmp=true'
    workspace += "\nsandbox_workspace_write.exclude_tmpdir_env_var=true"
    set_config(
        f'{workspace}\napproval_policy="never"\n'
        f'sandbox_workspace_write.writable_roots=["{outside}"]'
    )
    async with make_pool(agent, approver=approver) as pool:
        chat = pool.session("chat")
        assert await can_write(chat, outside / "one")
        await chat.suspend()
        set_config(workspace)
        assert not await can_write(chat, outside / "two")
        assert await can_write(chat, cwd / "inside")
        turn = await chat.submit("go {{risky:true}}")
        (await approver.next_call())[1].set_result(False)
        assert said(await turn) == ("replied", "echo: go")


async def test_the_flags_of_the_terminal_ui_are_obeyed(agent, make_pool, model, set_config, cwd):
    set_config('sandbox_mode="danger-full-access"')
    async with make_pool(agent) as pool:
        chat = pool.session("chat", options=["--sandbox", "read-only", "--model", 'o"ther'])
        assert not await can_write(chat, cwd / "one")
        assert model_and_effort(model)[0] == 'o"ther'
        await chat.configure(["-sworkspace-write", "--model=third", "-a", "never"])
        assert await can_write(chat, cwd / "two")
        assert model_and_effort(model)[0] == "third"


@pytest.mark.parametrize("flag", ["--add-dir", "--cd", "--profile", "--no-such-flag"])
async def test_a_flag_that_can_not_be_obeyed_is_refused_by_name(agent, make_pool, model, flag):
    async with make_pool(agent) as pool:
        reply = await pool.session("chat", options=[flag, "work"]).ask("hello")
    assert said(reply) == ("failed", "start_failed")
    assert flag in reply.error.message
    assert not model.requests


async def test_new_instructions_reach_a_resumed_thread_once(agent, make_pool, model, cwd, caplog):
    def instructions(word):
        (cwd / "AGENTS.md").write_text(f"Project rule {word}.")
        (cwd / "base.md").write_text(f"Base rule {word}.")
        return [
            *("-c", f'developer_instructions="Custom rule {word}."'),
            *("-c", f'model_instructions_file="{cwd}/base.md"'),
        ]

    async with make_pool(agent) as pool:
        chat = pool.session("chat", options=instructions("old"))
        await chat.ask("one")
        await chat.configure(instructions("new"))
        await chat.ask("two")
        await chat.suspend()
        await chat.ask("three")
        sent = json.dumps(model.requests[-1].payload)
        assert [sent.count(f"{kind} rule new.") for kind in ("Base", "Custom", "Project")] == [
            1
        ] * 3
        await chat.configure([])
        await chat.ask("four")
        assert "kept the model_instructions_file" in caplog.text


async def test_what_codex_skips_is_logged_and_a_broken_config_keeps_the_conversation(
    agent, make_pool, model, set_config, home, caplog
):
    set_config('sandbox_mod="read-only"')
    write_hooks(home, Stop="exit 1")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        await chat.ask("one")
        assert "`sandbox_mod` is ignored" in caplog.text or is_old_codex("codex")
        assert "skips hooks that are not trusted (stop)" in caplog.text
        set_config("broken = [")
        address = f'model_providers.mock.base_url="{model.url}/v1"'
        await chat.configure([TRUST_HOOKS, *MOCK_ONLY, "-c", address])
        reply = await chat.ask("two")
        assert said(reply) == ("failed", "start_failed")
        assert "config.toml" in reply.error.message
        set_config("")
        assert said(await chat.ask("{{recall}}")) == ("replied", "one")
        assert "a stop hook failed" in caplog.text


async def test_the_check_of_the_settings_runs_no_login_shell(agent, make_pool, cwd):
    async with make_pool(agent) as pool:
        chat = pool.session("chat", options=FULL_ACCESS)
        await chat.ask("hello")
        await chat.suspend()
        own_home = Path((await chat.info()).transcript_path.partition("/.codex/")[0])
        for name in (".bashrc", ".zshrc"):
            (own_home / name).write_text(f"echo started >> {cwd}/shells\n")
        await chat.ask("again")
        await until(lambda: (cwd / "shells").exists())
        await chat.suspend()
    assert (cwd / "shells").read_text() == "started\n"
