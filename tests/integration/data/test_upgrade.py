"""A state folder that the first release's own code left in mid-work is migrated, and goes on."""

import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.delivery import files_with
from tests.support.sinks import Recorder
from tests.support.waiting import until

FIRST_RELEASE = "4f6d3ef"
OLD_HOST = """
import asyncio, os, sys
from worker_pool import Demo, Pool, Sink

class Stuck(Sink):
    async def send(self, message):
        offered.set()
        await asyncio.Event().wait()

async def main():
    async with Pool(Demo(), state_dir=sys.argv[1], sink=Stuck()) as pool:
        await pool.session("unsent").ask("walnut")
        await pool.session("unsent").suspend()
        await offered.wait()
        running = await pool.session("busy").submit("almond {{slow:1}}", turn_id="running")
        await pool.session("busy").submit("{{recall}}", turn_id="queued")
        await anext(running.stream())
        os._exit(0)

offered = asyncio.Event()
asyncio.run(main())
"""


@pytest.fixture
def released_code(tmp_path):
    command = ["git", "archive", FIRST_RELEASE, "worker_pool", "bridge"]
    packed = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    if packed.returncode:
        pytest.skip("this checkout lacks the first release's commit")
    (folder := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x"], input=packed.stdout, cwd=folder, check=True)
    return folder


async def test_open_turns_and_a_waiting_outbox_survive(released_code, make_pool, state_dir):
    env = os.environ | {"PYTHONPATH": str(released_code)}
    old = await asyncio.create_subprocess_exec(sys.executable, "-c", OLD_HOST, state_dir, env=env)
    assert await old.wait() == 0
    with closing(sqlite3.connect(f"file:{state_dir}/pool.db?mode=ro", uri=True)) as db:
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)]
    async with make_pool(sink=(sink := Recorder())) as pool:
        await until(lambda: len(sink.ended) == 3)
        assert sorted((m.session_id, m.handle, m.text, m.redelivered) for m in sink.offered) == [
            ("busy", "m1", "echo: almond", False),
            ("busy", "m2", "almond {{slow:1}}", False),
            ("unsent", "m1", "echo: walnut", True),
        ]
        assert await pool.count_sessions() == 2
        reply = await pool.session("unsent").ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("walnut", False)
        await pool.session("unsent").delete()
        assert files_with("walnut", state_dir) == []
