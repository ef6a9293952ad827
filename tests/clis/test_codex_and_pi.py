"""What Codex and pi must both do when a folder, a login or their own version changes."""

import json

import pytest

from tests.support import real_clis
from tests.support.contract import said
from tests.support.waiting import in_state

pytestmark = pytest.mark.parametrize("name", ["codex", "pi"])

ARGS = {"codex": ["-c", 'sandbox_mode="danger-full-access"'], "pi": []}


async def test_tools_run_in_the_folder_that_a_link_now_points_to(name, make_agent, make_pool, cwd):
    link, old, new = cwd / "link", cwd / "old", cwd / "new"
    old.mkdir()
    link.symlink_to(old)
    async with make_pool(make_agent(name, args=ARGS[name])) as pool:
        chat = pool.session("chat", cwd=link)
        await chat.ask("one")
        await chat.suspend()
        old.rename(new)
        link.unlink()
        link.symlink_to(new)
        assert not (await chat.ask("two {{tool:touch here}}")).context_lost
        assert (new / "here").exists()
        assert (await chat.ask("{{recall}}")).text.startswith("one\ntwo")


def log_in(name, home, key):
    if name == "codex":
        config = home / ".codex/config.toml"
        text = config.read_text().replace('env_key = "MOCK_KEY"', "requires_openai_auth = true")
        config.write_text(text)
        (home / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": key}))
    else:
        login = {"mock": {"type": "api_key", "key": key}}
        (home / ".pi/agent/auth.json").write_text(json.dumps(login))


async def test_after_a_401_the_next_prompt_reads_the_new_login(
    name, make_agent, make_pool, model, home
):
    agent = make_agent(name)
    log_in(name, home, "old-key")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        assert said(await chat.ask("{{status:401}}")) == ("failed", "auth")
        assert model.requests[-1].api_key == "old-key"
        log_in(name, home, "new-key")
        assert said(await chat.ask("again")) == ("replied", "echo: again")
        assert model.requests[-1].api_key == "new-key"


async def test_every_finished_answer_is_in_the_reply(name, make_agent, make_pool):
    async with make_pool(make_agent(name, args=ARGS[name])) as pool:
        chat = pool.session("chat")
        assert said(await chat.ask("last {{lastword:true}}")) == ("replied", "echo: last")
        assert said(await chat.ask("two {{twice:one}}")) == ("replied", "one\n\necho: two")
        if not real_clis.is_old_codex(name):  # It discards a message whose phase it doesn't know.
            reply = await chat.ask("rest {{partial:part}}")
            assert said(reply) == ("replied", "part\n\necho: rest")


async def test_a_conversation_that_the_provider_refuses_is_rejected(name, make_agent, make_pool):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        for _ in range(2):
            assert said(await chat.ask("{{status:400}}")) == ("failed", "rejected")
            await in_state(chat, "idle")


def command_with_version(name, version, folder):
    """Return a wrapper that makes the real CLI seem to be of this version."""
    program = folder / "wrapper"
    if name == "codex":
        edit = f"s|agent-worker-pool/[0-9.]*|agent-worker-pool/{version}|"
        redirect = f"> >(sed -u '{edit}')"
    else:
        package = {"name": "@earendil-works/pi-coding-agent", "version": version}
        (folder / "package.json").write_text(json.dumps(package))
        redirect = ""
    program.write_text(f'#!/bin/bash\nexec {real_clis.BIN / name} "$@" {redirect}\n')
    program.chmod(0o755)
    return program


async def test_an_old_version_is_refused_by_name_and_a_new_one_runs(
    name, make_agent, make_pool, model, tmp_path
):
    (folder := tmp_path / "node_modules/cli").mkdir(parents=True)
    agent = make_agent(name, command=command_with_version(name, "0.9.1", folder))
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("hello")
        assert said(reply) == ("failed", "start_failed")
        assert f"0.9.1 is too old: install {agent.oldest_version} or newer" in reply.error.message
        assert not model.requests
        command_with_version(name, "100.0.0", folder)
        assert said(await chat.ask("hello")) == ("replied", "echo: hello")
