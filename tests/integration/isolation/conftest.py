"""Fixtures for tests of what an agent can reach. The agent is a shell script before `Demo`."""

import os
from pathlib import Path

import pytest

from tests.support import confinement
from tests.support.faults import wrapped
from worker_pool import ClaudeCode, Limits, Pool, Sandbox

PROBE = 'if [ -e probe.sh ]; then sh probe.sh > probe.out 2> probe.err < /dev/null; fi; exec "$@"'


@pytest.fixture(params=confinement.KINDS)
def kind(request, monkeypatch, tmp_path):
    confinement.only(request.param, monkeypatch, tmp_path)
    return request.param


@pytest.fixture
def operator(home, cwd, monkeypatch):
    """The operator's home. The bot runs in `cwd`, with a token in its variables and its `.env`."""
    (home / ".claude").mkdir(parents=True)
    (cwd / ".env").write_text("secret of the bot")
    for name in os.environ.keys() - {"PATH", "STARTED_FOR_TEST", "CI", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("BOT_TOKEN", "secret token")
    return home


@pytest.fixture
def open_pool(operator, state_dir):
    """`open_pool(share=…)` is an unopened pool whose agent is set up as Claude Code is."""

    def make(kind=ClaudeCode, *, state=state_dir, work_dir=None, sink=None, **settings):
        agent = kind(**{"command": wrapped(PROBE), "sandbox": Sandbox()} | settings)
        limits = Limits(shutdown_grace_s=0)
        return Pool(agent, state_dir=state, work_dir=work_dir, sink=sink, limits=limits)

    return make


@pytest.fixture
def shell():
    """`await shell(chat, script)` runs the script as that session's agent, and gives its output."""
    if not (confinement.has_namespaces() or confinement.has_landlock()):
        pytest.skip("this machine has neither user namespaces nor Landlock")

    async def run(chat, script):
        await chat.wake()
        cwd = Path((await chat.info()).cwd)
        await chat.suspend()
        (cwd / "probe.sh").write_text(script)
        await chat.wake()
        (cwd / "probe.sh").unlink()
        return (cwd / "probe.out").read_text()

    return run
