"""The state folder has its own link or copy of each transcript that a CLI keeps elsewhere.

The demo program runs under Claude Code's driver here, so its transcript is outside that folder.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.delivery import files_with
from tests.support.faults import DEMO
from tests.support.waiting import until
from worker_pool import ClaudeCode


@pytest.fixture(params=["the same file system", "another file system"])
def config(request, tmp_path):
    """Claude Code's own folder. Only on the state folder's file system can the copy be a link."""
    if request.param == "the same file system":
        yield tmp_path / "config"
        return
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def agent(config):
    return ClaudeCode(command=DEMO, env={"CLAUDE_CONFIG_DIR": config, "TMPDIR": config})


async def test_a_lost_or_shortened_transcript_is_restored(agent, make_pool, config, state_dir):
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await until(lambda: files_with("echo: walnut", state_dir / "sessions"))
        transcript = Path((await chat.info()).transcript_path)
        await chat.ask("almond")
        await chat.suspend()
        transcript.unlink()
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("walnut\nalmond", False)
        await chat.suspend()
        first_row = transcript.read_bytes().splitlines(keepends=True)[0]
        transcript.unlink()
        transcript.write_bytes(first_row)
        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("walnut\nalmond\n{{recall}}", False)


async def test_delete_erases_the_copy_and_the_clis_other_files(agent, make_pool, config, state_dir):
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        for _ in range(2):
            await chat.ask("walnut")
            transcript = Path((await chat.info()).transcript_path)
            for folder in (transcript.with_suffix(""), config / "file-history" / transcript.stem):
                folder.mkdir(parents=True)
                (folder / "file").write_text("walnut")
            await chat.close()
        assert sorted(files_with("walnut", state_dir / "sessions")) == 2 * ["file"] + 2 * [
            "transcript"
        ]
        await chat.delete()
        assert files_with("walnut", state_dir) == files_with("walnut", config) == []


async def test_a_session_of_format_1_gets_its_copy_at_the_open(agent, make_pool, config, state_dir):
    async with make_pool(agent) as pool:
        await pool.session("chat").ask("walnut")
        transcript = Path((await pool.session("chat").info()).transcript_path)
    shutil.rmtree(state_dir / "sessions")
    with closing(sqlite3.connect(state_dir / "pool.db")) as db, db:
        db.execute("UPDATE sessions SET copy_due = 1")
    async with make_pool(agent) as pool:
        await until(lambda: files_with("echo: walnut", state_dir / "sessions"))
        transcript.unlink()
        assert (await pool.session("chat").ask("{{recall}}")).text == "walnut"
