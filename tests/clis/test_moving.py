"""A real CLI's context survives an export and a backup."""

import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support import real_clis
from tests.support.abilities import ABILITIES
from tests.support.contract import mocked_agent
from tests.support.delivery import files_with
from worker_pool import Limits, Pool


@asynccontextmanager
async def machine(name, folder):
    """Open a pool whose state folder, work folders and HOME are all under this folder."""
    folder.mkdir(exist_ok=True)
    places = {"state_dir": folder / "state", "work_dir": folder / "work"}
    with mocked_agent(name, folder) as (agent, _):
        async with Pool(agent, **places, approver=allow, limits=Limits(shutdown_grace_s=0)) as pool:
            yield pool


async def allow(request):
    return True


async def recalls(chat):
    """Return the earlier prompts, or None if the reply says that the context is lost."""
    reply = await chat.ask("{{recall}}")
    return None if reply.context_lost else reply.text


@pytest.mark.parametrize("name", real_clis.AGENTS)
async def test_a_session_goes_on_under_another_home(name, tmp_path):
    archive = tmp_path / "chat.tar.gz"
    async with machine(name, tmp_path / "first") as pool:
        await pool.session("chat").ask("walnut")
        await pool.backup(tmp_path / "restored/state")
        await pool.session("chat").export(archive)
    shutil.rmtree(tmp_path / "first")

    async with machine(name, tmp_path / "imported") as pool:
        chat = await pool.import_session(archive)
        assert await recalls(chat) == "walnut"
        await chat.ask(ABILITIES[name].create("here"))
        assert Path((await chat.info()).cwd, "here").exists()
        transcript = Path((await chat.info()).transcript_path)
        await chat.delete()
        assert not transcript.exists() and files_with("walnut", pool.state_dir) == []

    async with machine(name, tmp_path / "restored") as pool:
        assert await recalls(pool.session("chat")) == "walnut"
    assert not (tmp_path / "first").exists()
