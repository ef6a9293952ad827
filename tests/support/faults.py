"""Causes failures from outside, and looks at what they leave behind."""

import _imp
import asyncio
import json
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.processes import freeze, is_alive, is_template, thaw
from tests.support.waiting import until
from worker_pool import Demo
from worker_pool._system import processes

DEMO = list(Demo._kind.program)
NEVER_ENDS = "{{slow:600}}"
PATIENT = {"flush_budget_s": 40, "sigterm_after_s": 50, "sigkill_after_s": 60}
"""With these limits no worker is terminated or killed, however slow the machine is."""
HASTY = {"flush_budget_s": 0.05, "sigterm_after_s": 0.2, "sigkill_after_s": 0.4}
MOCK_THREAD = re.compile("serve_forever|process_request")
"""A mock model's threads, like its TCP sockets, come and go by themselves."""
ON_DEMAND_THREAD = re.compile("worker-pool-(system|files)")
"""An open pool starts each of these threads at its first use, and keeps it until it closes."""

WITHOUT_LINUX = """#!/bin/sh
while [ "$1" != -m ]; do flags="$flags $1"; shift; done; shift
exec {python} $flags -c '
import runpy, sys
from worker_pool import _agents  # Before the swap, so that Demo keeps the real Python.
from worker_pool._system import processes
processes.LINUX = False
sys.executable = sys.argv.pop(1)
runpy.run_module(sys.argv.pop(1), run_name="__main__")' "$0" "$@"
"""


def hide_linux(monkeypatch, folder):
    """Make this process, and each host, template and worker it starts, behave as on macOS."""
    python = folder / "python"
    python.write_text(WITHOUT_LINUX.format(python=shlex.quote(sys.executable)))
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(processes, "LINUX", False)


def wrapped(script, command=DEMO):
    """Return a `command` that runs this script in the session's folder, with the CLI as "$@"."""
    return ["/bin/sh", "-c", script, "sh", *command]


async def pids_in(path, count=1):
    """Wait for a script to write its pids to this file, one to a line, and return them."""
    await until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [int(line) for line in path.read_text().split()]


def template_of(worker_pid):
    assert worker_pid, "there is no worker"  # psutil would take None for this process.
    return psutil.Process(worker_pid).ppid()


async def template_started():
    """Wait for a new pool's template, so that its start uses none of a short `start_timeout_s`."""

    def is_idle(child):
        with suppress(psutil.Error):
            return is_template(child) and child.status() == psutil.STATUS_SLEEPING

    await until(lambda: any(map(is_idle, psutil.Process().children())))


def tree(pid):
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


async def kill(*pids):
    """Stop all the processes before killing any, so that none reacts to another's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    await gone(*pids)


async def gone(*pids):
    await until(lambda: not any(map(is_alive, pids)))


@contextmanager
def undeletable(path):
    """Only a flag stops root, and only the folder's mode can be set by another user."""
    is_root = os.geteuid() == 0
    lock, unlock = (["chattr", flag, path] for flag in ("+i", "-i"))
    if not is_root:
        lock, unlock = (["chmod", mode, path.parent] for mode in ("500", "700"))
    if not shutil.which(lock[0]) or subprocess.call(lock, stderr=subprocess.DEVNULL):
        pytest.skip("this file system lets root delete any file")
    try:
        yield
    finally:
        subprocess.check_call(unlock)


def files_under(folder):
    """Unlike `rglob`, this function tolerates a folder that vanishes, as Claude Code's locks do."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def rows(folder):
    """Return every whole row of the transcripts under this folder."""
    paths = [path for path in files_under(folder) if path.suffix == ".jsonl"]
    lines = [line for path in paths for line in path.read_bytes().split(b"\n")]
    found = []
    for line in lines:
        with suppress(ValueError):
            found.append(json.loads(line))
    return found


def runs(folder, prompt):
    """Count how often the transcripts show that a CLI took this prompt."""
    return sum(row["type"] == "user" and prompt in str(row["message"]) for row in rows(folder))


def has_answered(folder, prompt):
    said = [row["message"] for row in rows(folder) if row["type"] == "assistant"]
    return any(
        one.get("stop_reason") == "end_turn" and f"echo: {prompt}" in str(one) for one in said
    )


def notes(state_dir):
    """Return what the first session's worker has noted in its lock file."""
    with suppress(ValueError):
        return json.loads((state_dir / "locks/1.lock").read_text().partition("\n")[0])
    return {}


def logged_results(state_dir):
    """Return the entries of the first session's result log."""
    with suppress(OSError, ValueError):
        lines = (state_dir / "locks/1.results").read_text().partition("\0")[0].splitlines()
        return [json.loads(line) for line in lines]
    return []


async def submit_unread(session, state_dir, prompt, **settings):
    """Leave the turn `t` in the input of a frozen CLI, and return the session's info."""
    await session.wake()
    info, earlier = await session.info(), notes(state_dir)["written"]
    freeze(info.cli_pid)
    await session.submit(prompt, turn_id="t", **settings)
    await until(lambda: notes(state_dir).get("written", earlier) != earlier)
    await until(lambda: psutil.Process(info.worker_pid).status() == psutil.STATUS_SLEEPING)
    return info


async def submit_unheard(session, state_dir, prompt):
    """Leave the turn `t` answered in the transcript, with its worker frozen before reading it."""
    info = await submit_unread(session, state_dir, prompt)
    freeze(info.worker_pid)
    thaw(info.cli_pid)
    await until(lambda: has_answered(state_dir.parent, prompt))
    return info


async def orphan_found(chat, orphan):
    """Wait until the pool knows the CLI that an earlier one left, and return the session's info."""

    async def is_known():
        info = await chat.info()
        return info if info.cli_pid == orphan.cli_pid else None

    return await until(is_known)


def fork_a_sleeper():
    """Fork as `multiprocessing` does, so that the child has a copy of every descriptor."""
    if pid := os.fork():
        return pid
    time.sleep(600)
    os._exit(0)


def start_a_noisy_thread():
    """Start a thread that nearly always holds the locks of logging, importing and a file."""

    def make_noise():
        with open(os.devnull, "w") as file:
            while True:
                with logging._lock:
                    _imp.acquire_lock()
                    print("noise", file=file, flush=True)
                    time.sleep(0.002)
                    _imp.release_lock()
                time.sleep(0.0001)

    threading.Thread(target=make_noise, daemon=True).start()


def count_resources():
    """Count the resources that this process holds."""
    me = psutil.Process()
    children = me.children(recursive=True)
    zombies = [child for child in children if not is_alive(child.pid)]
    threads = [thread for thread in threading.enumerate() if not MOCK_THREAD.search(thread.name)]
    on_demand = [thread for thread in threads if ON_DEMAND_THREAD.match(thread.name)]
    return {
        "descriptors": me.num_fds() - len(me.net_connections("tcp")),
        "threads": len(threads) - len(on_demand),
        "threads on demand": len(on_demand),
        "tasks": len(asyncio.all_tasks()),
        "children": len(children),
        "zombies": len(zombies),
    }


async def wait_for_release(before, count):
    """Wait until the async function `count` gives no more of anything than `before`."""

    async def excess():
        return {what: n - before[what] for what, n in (await count()).items() if n > before[what]}

    async def none():
        return not await excess()

    # One sample decides. A later one could meet a task that is still finishing the last send.
    try:
        await until(none, 10)
    except AssertionError:
        raise AssertionError(f"leaked: {await excess()}") from None


@asynccontextmanager
async def no_leaks():
    async def count():
        return count_resources()

    before = count_resources()
    yield
    await wait_for_release(before, count)
