"""Nothing that a worker started outlives it, and a session never has two CLIs."""

import asyncio
import json
import subprocess

import pytest

from tests.support import faults
from tests.support.faults import HASTY, PATIENT, gone, kill, pids_in, template_of, wrapped
from tests.support.host import hosted
from tests.support.processes import freeze, is_alive
from tests.support.waiting import in_state, until
from worker_pool import Demo
from worker_pool._system.processes import Process

pytestmark = pytest.mark.usefixtures("system")

OWN_SESSION = (
    "import os; os.setsid(); print(os.getpid(), flush=True); os.execlp('sleep', 's', '600')"
)
LEAVES_CHILDREN = f"""
mkdir once 2>/dev/null || exec "$@"
(trap '' TERM; sleep 600 & echo $! >>pids)
("$1" -S -c "{OWN_SESSION}" >>pids &)
exec "$@"
"""
"""One child ignores SIGTERM, the other is in a session of its own, and both lose their parent."""


def wrapped_demo(script=LEAVES_CHILDREN):
    return Demo(command=wrapped(script))


async def start_tree(chat, cwd, children=2):
    """Run a turn. Return the session's info, and the pids of the CLI and its children."""
    await chat.ask("hello")
    info = await chat.info()
    return info, [info.cli_pid, *await pids_in(cwd / "pids", children)]


async def test_no_process_is_alive_when_suspend_returns(make_pool, cwd):
    async with make_pool(wrapped_demo(), **PATIENT) as pool:
        chat = pool.session("chat")
        info, started = await start_tree(chat, cwd)
        assert all(map(is_alive, started))
        retirement = (await chat.suspend()).retirement
        assert not any(map(is_alive, [info.worker_pid, *started]))
        assert (retirement.exit, retirement.barrier_confirmed) == ("clean", True)


@pytest.mark.parametrize("victims", ["cli", "worker", "template worker cli"])
async def test_no_process_is_alive_when_a_crashed_session_is_dormant(victims, make_pool, cwd):
    async with make_pool(wrapped_demo()) as pool:
        chat = pool.session("chat")
        info, started = await start_tree(chat, cwd)
        pids = {"cli": info.cli_pid, "worker": info.worker_pid}
        pids["template"] = template_of(info.worker_pid)
        await kill(*(pids[victim] for victim in victims.split()))
        assert (await chat.wait_dormant()).exit == "crashed"
        assert not any(map(is_alive, started))


@pytest.mark.parametrize("can_recover", [True, False])
async def test_no_process_is_alive_when_a_frozen_worker_has_been_killed(
    can_recover, make_pool, cwd
):
    async with make_pool(wrapped_demo(), **HASTY) as pool:
        info, started = await start_tree(pool.session("chat"), cwd)
        freeze(info.worker_pid)
        if not can_recover:
            freeze(template_of(info.worker_pid))
    assert not any(map(is_alive, [info.worker_pid, *started]))


async def test_an_idle_worker_ends_all_that_it_started_when_its_host_is_killed(state_dir, cwd):
    async with hosted(state_dir, wrapped_demo()) as host:
        info, started = await start_tree(host.session("chat"), cwd)
        template = template_of(info.worker_pid)
        await host.kill()
    await gone(template, info.worker_pid, *started)


@pytest.mark.parametrize("notes", ["kept", "garbled"])
async def test_the_next_pool_ends_the_processes_of_a_killed_worker(
    notes, state_dir, cwd, make_pool
):
    async with hosted(state_dir, wrapped_demo()) as host:
        info, (_, *children) = await start_tree(host.session("chat"), cwd)
        await kill(host.pid, template_of(info.worker_pid), info.worker_pid)
    assert all(map(is_alive, children))
    if notes == "garbled":
        (state_dir / "locks/1.lock").write_text("?")
    async with make_pool(wrapped_demo()) as pool:
        await pool.session("chat").wait_dormant()
        assert not any(map(is_alive, children))


async def test_a_reused_pid_is_not_signalled(state_dir, cwd, make_pool):
    async with hosted(state_dir) as host:
        await host.session("chat").ask("hello")
        info = await host.session("chat").info()
        await kill(host.pid, template_of(info.worker_pid), info.worker_pid, info.cli_pid)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unrelated:
        earlier = [unrelated.pid, Process.find(unrelated.pid).started - 1]
        notes = faults.notes(state_dir) | {"worker": earlier, "cli": earlier}
        assert notes["tree_alive"]
        (state_dir / "locks/1.lock").write_text(json.dumps(notes))
        async with make_pool() as pool:
            assert (await pool.session("chat").ask("{{recall}}")).text == "hello"
        assert unrelated.poll() is None


async def test_a_prompt_waits_for_a_cli_that_is_slow_to_exit(make_pool, cwd):
    script = """
    mkdir running || echo twice >overlap
    trap ': >stopping; until [ -e released ]; do sleep 0.01; done; rmdir running; exit' TERM
    exec 3<&0; "$@" <&3 & wait
    """
    async with make_pool(wrapped_demo(script), **PATIENT) as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        suspending = asyncio.create_task(chat.suspend())
        await until((cwd / "stopping").exists)
        turn = await chat.submit("{{recall}}")
        await pool.session("other", cwd=cwd.parent).ask("time passes")
        assert (await in_state(chat, "retiring")).queued == 1
        for folder in (cwd, cwd.parent):
            (folder / "released").touch()
        assert (await suspending).retirement.exit == "clean"
        assert (await turn).text == "first"
    assert not (cwd / "overlap").exists()


async def test_a_cli_that_ignores_sigterm_is_killed(make_pool):
    async with make_pool(wrapped_demo("trap '' TERM; exec \"$@\""), **HASTY) as pool:
        chat = pool.session("chat")
        await chat.wake()
        info = await chat.info()
        await chat.suspend()
        assert not is_alive(info.cli_pid)


async def test_only_linux_finds_an_orphan_that_has_cleared_its_environment(system, make_pool, cwd):
    script = '(env -i /bin/sleep 600 & echo $! >pids); exec "$@"'
    async with make_pool(wrapped_demo(script), **PATIENT) as pool:
        chat = pool.session("chat")
        _, (_, hidden) = await start_tree(chat, cwd, children=1)
        await chat.suspend()
        survived = is_alive(hidden)
        if survived:
            await kill(hidden)
        assert survived == (system == "portable")
