"""What is particular to one CLI."""

import psutil
import pytest

from tests.support.contract import said

on_codex = pytest.mark.parametrize("name", ["codex"])
on_pi = pytest.mark.parametrize("name", ["pi"])


@on_codex
async def test_codex_is_run_as_its_native_binary_with_no_node_wrapper(name, make_agent, make_pool):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        await chat.wake()
        info = await chat.info()
        cli = psutil.Process(info.cli_pid)
        assert cli.ppid() == info.worker_pid
        assert "/vendor/" in cli.exe()


@on_codex
async def test_a_prompt_above_the_limit_of_codex_fails_with_the_cause(name, make_agent, make_pool):
    async with make_pool(make_agent(name), max_prompt_chars=2**21) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("x" * (2**20 + 1))
        assert said(reply) == ("failed", "api")
        assert str(2**20) in reply.error.message
        assert said(await chat.ask("shorter")) == ("replied", "echo: shorter")


@on_pi
async def test_a_turn_of_pi_goes_on_through_an_overflow_that_it_recovers_from(
    name, make_agent, make_pool, model
):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        await chat.ask("before {{big:1}}")
        assert said(await chat.ask("long {{overflow}}")) == ("replied", "echo: long")
        assert sum("long" in request.prompts[-1] for request in model.requests) == 2


@on_codex
async def test_codex_with_full_access_works_in_its_folder_and_leaves_its_settings(
    name, make_agent, make_pool, home, cwd
):
    agent = make_agent(name, args=["-c", 'sandbox_mode="danger-full-access"'])
    before = (home / ".codex/config.toml").read_text()
    for marker in (".git", ".codex"):
        (cwd / "project" / marker).mkdir(parents=True)
    (cwd / "project/.git/HEAD").write_text("ref: refs/heads/main\n")
    async with make_pool(agent) as pool:
        chat = pool.session("chat", cwd="project")
        for file in ("first", "resumed"):
            await chat.ask(f"{{{{tool:touch {file}}}}}")
            assert (cwd / "project" / file).exists()
            await chat.suspend()
    assert (home / ".codex/config.toml").read_text() == before
