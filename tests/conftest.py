"""Fixtures for all tests. Any test that opens a pool also checks that it leaves no process."""

import gc
import os
import signal
import time
from contextlib import suppress

import psutil
import pytest
from hypothesis import settings

from tests.support import confinement, real_clis, slow
from tests.support.mock_model import MockModel
from tests.support.pools import PoolInOneFolder
from tests.support.processes import started_for
from tests.support.puppet import Puppet
from worker_pool import Agent, Demo, Limits

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job has SIGINT ignored, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

if not confinement.has_namespaces():
    # Codex can't run under Landlock alone. The tests of confinement name their sandbox themselves.
    Agent.__init__.__kwdefaults__["sandbox"] = None

LEAK_PATIENCE_S = 10


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a case that tests/slow.txt lists")


@pytest.hookimpl(tryfirst=True)  # The marks must be there when `-m` selects by them.
def pytest_collection_modifyitems(config, items):
    config.stash[slow.COLLECTED] = [item.nodeid for item in items]
    for item in items:
        if slow.is_slow(item.nodeid):
            item.add_marker("slow")
    if real_clis.ONLY:  # `scripts/compat` wants only the cases that have its CLI as a parameter.
        cases = [item for item in items if hasattr(item, "callspec")]
        items[:] = [case for case in cases if real_clis.ONLY in case.callspec.params.values()]


def pytest_collection_finish():
    gc.freeze()  # Later collections would walk every collected test, again and again.


@pytest.fixture
def state_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("STARTED_FOR_TEST", str(tmp_path))
    yield tmp_path / "state"
    deadline = time.monotonic() + LEAK_PATIENCE_S
    while (left := started_for(tmp_path)) and time.monotonic() < deadline:
        time.sleep(0.01)
    described = []
    for process in left:
        with suppress(psutil.Error):
            described.append(process.cmdline())
            process.kill()
    assert not described, "these processes were left behind"


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    """An empty folder, which is the current one, and where the sessions of `make_pool` work."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def make_pool(state_dir, cwd):
    """`make_pool(agents, sink=…, max_live=…)`: an unopened pool on the test's state folder."""

    def make(agents=None, *, sink=None, approver=None, tools=(), on_exit="interrupt", **limits):
        return PoolInOneFolder(
            agents or Demo(),
            state_dir=state_dir,
            sink=sink,
            approver=approver,
            tools=tools,
            on_exit=on_exit,
            limits=Limits(**{"shutdown_grace_s": 0} | limits),
        )

    return make


@pytest.fixture
async def pool(make_pool):
    async with make_pool() as pool:
        yield pool


@pytest.fixture
def model():
    model = MockModel()
    yield model
    model.shutdown()
    model.server_close()


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def cli(cwd, home):
    puppet = Puppet(home)
    yield puppet
    puppet.close()


@pytest.fixture
def make_agent(request, home):
    """`make_agent(name, env=…, args=…)`: the demo agent, or a real CLI on the `model` fixture."""

    def make(name, **settings):
        if name == "demo":
            return Demo(**settings)
        if not real_clis.is_installed(name):
            missing = pytest.fail if os.environ.get("CI") else pytest.skip
            missing(f"{name} is not installed: scripts/test installs it, which needs npm")
        return real_clis.real_agent(name, request.getfixturevalue("model"), home, **settings)

    return make
