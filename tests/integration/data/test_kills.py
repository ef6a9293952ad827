"""A host that is killed during an export, import, backup, delete or purge leaves no half of it."""

from pathlib import Path

import pytest

from tests.support.delivery import files_with
from tests.support.killed_call import kill_during
from tests.support.sinks import Recorder
from worker_pool import Demo, Pool


@pytest.fixture
async def source(pool_at, archive):
    """A closed pool whose session has had a turn, has a file, and was exported."""
    async with pool_at("a") as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        Path((await chat.info()).cwd, "notes").write_text("walnut")
        await chat.export(archive)
    return pool


async def recall(session):
    return (await session.ask("{{recall}}")).text


async def test_a_killed_export_keeps_the_earlier_archive_and_the_session(source, archive):
    earlier = archive.read_bytes()
    for moment in [("open", "notes"), ("os.rename", archive.name)]:
        await kill_during(source, "export", archive, at=moment)
        assert archive.read_bytes() == earlier
    async with source as pool:
        assert await recall(pool.session("chat")) == "walnut"
        await pool.session("chat").export(archive)
    assert list(archive.parent.glob("*.partial")) == []


async def test_a_killed_import_is_undone_by_the_next_open(source, pool_at, archive, tmp_path):
    target = pool_at("b")
    for moment in [("open", "notes"), ("os.remove", "rows.jsonl")]:
        await kill_during(target, "import", archive, at=moment)
        assert files_with("walnut", tmp_path / "b")
        async with target as pool:
            assert await pool.sessions() == await pool.sessions(closed=True) == []
            assert files_with("walnut", tmp_path / "b") == list(pool.work_dir.iterdir()) == []
    async with target as pool:
        assert await recall(await pool.import_session(archive)) == "walnut"


async def test_the_prompts_of_a_killed_import_run_only_when_it_is_repeated(pool_at, archive):
    async with pool_at("a") as pool:
        await pool.drain()
        await pool.session("chat").submit("walnut", turn_id="waiting")
        await pool.session("chat").export(archive)
    target = pool_at("b", sink=(sink := Recorder()))
    await kill_during(target, "import", archive, at=("os.remove", "rows.jsonl"))
    async with target as pool:
        assert await pool.count_sessions() == 0
        await (await pool.import_session(archive)).turn("waiting").deliveries()
    assert [message.text for message in sink.offered] == ["echo: walnut"]


async def test_a_killed_backup_leaves_no_folder_that_could_pass_for_one(source, tmp_path):
    backup = tmp_path / "backup"
    for moment in [("open", ".jsonl"), ("os.rename", "backup")]:
        await kill_during(source, "backup", backup, at=moment)
        assert not backup.exists()
    async with source as pool:
        await pool.backup(backup)
    assert list(tmp_path.glob("*.partial")) == []
    async with Pool(Demo(), state_dir=backup) as pool:
        assert await recall(pool.session("chat")) == "walnut"


@pytest.mark.parametrize("moment", [("os.remove", ".jsonl"), ("os.remove", "1.lock")])
async def test_a_killed_delete_is_finished_by_the_next_open(moment, source, tmp_path):
    await kill_during(source, "delete", at=moment)
    assert files_with("walnut", tmp_path / "a")
    async with source as pool:
        assert await pool.sessions() == await pool.sessions(closed=True) == []
        assert files_with("walnut", tmp_path / "a") == []


async def test_a_killed_purge_leaves_each_session_whole_or_gone(pool_at, tmp_path):
    ids = [f"chat-{number:02}" for number in range(40)]
    async with pool_at("a") as pool:
        for id in ids:
            await pool.session(id).send(f"text of {id}")
            Path((await pool.session(id).info()).cwd, "notes").write_text(f"text of {id}")
    await kill_during(pool, "purge", at=("os.rmdir", "chat-20"))
    async with pool:
        left = [info.id for info in await pool.sessions()]
        assert {"chat-00", "chat-20", "chat-39"} & set(left) == {"chat-39"}
        assert await pool.sessions(closed=True) == []
        for id in ids:
            found = set(files_with(f"text of {id}", tmp_path / "a"))
            assert found == ({"notes", "pool.db"} if id in left else set())
