"""A state folder may be moved, or copied beside the original."""

import shutil

import pytest

from tests.support.delivery import files_with
from tests.support.processes import is_alive
from worker_pool import Demo, Pool


@pytest.fixture
def elsewhere(tmp_path):
    return tmp_path / 'a "[néw]" place'


async def test_a_moved_folder_keeps_its_context_and_can_forget_it(make_pool, state_dir, elsewhere):
    async with make_pool() as pool:
        await pool.session("chat").ask("walnut")
    for source, target in [(state_dir, elsewhere), (elsewhere, state_dir)]:
        source.rename(target)
        async with Pool(Demo(), state_dir=target) as pool:
            reply = await pool.session("chat").ask("{{recall}}")
            assert (reply.text.split()[0], reply.context_lost) == ("walnut", False)
    state_dir.rename(elsewhere)
    async with Pool(Demo(), state_dir=elsewhere) as pool:
        await pool.session("chat").delete()
    assert files_with("walnut", elsewhere) == []


async def test_a_copy_harms_nothing_of_the_original(pool, state_dir, elsewhere):
    chat = pool.session("chat")
    await chat.ask("walnut")
    shutil.copytree(state_dir, elsewhere, symlinks=True)
    before = await chat.info()
    async with Pool(Demo(), state_dir=elsewhere) as copy:
        await copy.session("chat").delete()
    assert files_with("walnut", elsewhere) == []
    assert files_with("walnut", state_dir / "sessions") and is_alive(before.cli_pid)
