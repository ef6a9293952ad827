"""The host is left alone, whatever kind of program it is."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import msgpack
import psutil
import pytest

CHAT = """
import asyncio
from worker_pool import Demo, Pool

async def chat():
    async with Pool(Demo(), state_dir="state") as pool:
        chat = pool.session("chat")
        await chat.ask("one")
        await chat.suspend()
        print((await chat.ask("{{recall}}")).text)
"""


@pytest.fixture
def run_host(cwd, state_dir):
    """Runs a script with no `__main__` guard, and gives all that it printed."""

    def run(script, before=CHAT):
        (cwd / "bot.py").write_text(before + dedent(script))
        command = [sys.executable, "-X", "dev", "bot.py"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        # Development mode reports slow callbacks, which say more of the machine than of us.
        errors = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
        assert (done.returncode, errors) == (0, [])
        return done.stdout.splitlines()

    return run


def test_a_script_with_no_main_guard_runs_once(run_host):
    assert run_host("print('started'); asyncio.run(chat())") == ["started", "one"]


def test_a_host_may_have_its_own_bridge_package(run_host, cwd, monkeypatch):
    (cwd / "bridge").mkdir()
    (cwd / "bridge/__init__.py").write_text("WHOSE = 'the bot'")
    monkeypatch.setenv("PYTHONPATH", str(cwd))
    script = "import bridge; asyncio.run(chat()); print(bridge.WHOSE)"
    assert run_host(script) == ["one", "the bot"]


def test_the_loop_may_be_on_another_thread(run_host):
    script = """
        import threading
        thread = threading.Thread(target=asyncio.run, args=[chat()])
        thread.start()
        thread.join()
    """
    assert run_host(script) == ["one"]


def test_the_hosts_signals_and_children_stay_its_own(run_host):
    script = """
        import os, signal

        def handlers():
            return [signal.getsignal(number) for number in signal.valid_signals()]

        async def main():
            child = os.posix_spawn("/bin/sh", ["sh", "-c", "exit 7"], {})
            before = handlers()
            async with Pool(Demo(), state_dir="other") as pool:
                await pool.session("chat").ask("hi")
                await pool.suspend_all()
                print(handlers() == before)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        asyncio.run(main())
    """
    assert run_host(script) == ["True", "7"]


def test_a_host_with_no_logging_has_nothing_printed(run_host):
    script = """
        async def main():
            async with Pool(Demo(command="false"), state_dir="state") as pool:
                print((await pool.session("chat").ask("hi")).outcome)

        asyncio.run(main())
    """
    assert run_host(script) == ["failed"]


LOAD_TEMPLATE = """
from worker_pool._agents import AGENTS
from worker_pool._worker import fork_server, loading, template
loading.load_modules(list(AGENTS))
"""


@pytest.mark.parametrize(
    ("use", "allowed"),
    [
        (CHAT + "asyncio.run(chat())", {"worker_pool"}),
        (LOAD_TEMPLATE, {"worker_pool", "bridge"}),
    ],
    ids=["host", "worker"],
)
def test_no_other_package_is_loaded(run_host, use, allowed):
    script = """
        tops = {name.partition(".")[0] for name in sys.modules.keys() - before}
        print(*{name for name in tops - sys.stdlib_module_names if not name.startswith("_")})
    """
    printed = run_host(script, before=f"import sys\nbefore = set(sys.modules)\n{use}")
    assert set(printed[-1].split()) - {"msgpack", "psutil", "cython_runtime"} == allowed


def test_an_old_backport_beside_our_packages_does_not_replace_the_real_module(run_host, cwd):
    for package in (msgpack, psutil):
        (cwd / package.__name__).symlink_to(Path(package.__file__).parent)
    (cwd / "dataclasses.py").write_text("raise SystemExit('the backport was loaded')")
    like_site_packages = (
        "import site, sys; here = sys.path.pop(0)\n"
        "sys.path.insert(sys.path.index(site.getsitepackages()[0]), here)"
    )
    assert run_host("asyncio.run(chat())", before=like_site_packages + CHAT) == ["one"]
