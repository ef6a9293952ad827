"""What a CLI is started with, and what the bot learns when it does not start."""

import sys

import pytest

from tests.support.contract import said
from tests.support.faults import wrapped
from worker_pool import Demo


@pytest.mark.parametrize("script", ["echo 'Please log in'; exit 1", "printf 'Please log in? '"])
async def test_plain_text_on_standard_output_explains_a_failed_start(make_pool, script):
    agent = Demo(command=wrapped(f"""echo '{{"private": '; {script}"""))
    async with make_pool(agent) as pool:
        reply = await pool.session("chat").ask("hello")
    assert said(reply) == ("failed", "start_failed")
    assert "Please log in" in reply.error.message and "private" not in reply.error.message


async def test_pwd_names_the_sessions_folder_as_it_is_now(make_pool, cwd, monkeypatch):
    monkeypatch.setenv("PWD", str(cwd))
    (cwd / "first").mkdir()
    (cwd / "link").symlink_to("first")
    record = "import os, sys; open('pwd', 'w').write(os.environ['PWD']); "
    command = [sys.executable, "-ISc", record + "os.execv(sys.argv[1], sys.argv[1:])"]
    async with make_pool(Demo(command=[*command, *Demo._kind.program])) as pool:
        await (chat := pool.session("chat", cwd=cwd / "link")).ask("remember me")
        await chat.suspend()
        moved = (cwd / "first").rename(cwd / "second")
        assert said(await chat.ask("nowhere")) == ("failed", "start_failed")
        (cwd / "link").unlink()
        (cwd / "link").symlink_to("second")
        assert (await chat.ask("{{recall}}")).text == "remember me"
    assert (moved / "pwd").read_text() == str(moved.resolve())
