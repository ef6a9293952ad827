"""Nothing that an agent leaves in its folders makes the pool touch another file, or hang."""

import asyncio
import gzip
import json
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import confinement
from tests.support.delivery import files_with
from tests.support.waiting import until
from worker_pool import Demo, Pool, PoolClosed, Sandbox, StoreError
from worker_pool._system.tree import Tree, remove

TERABYTE = 2**40


@pytest.fixture
def open_pool(open_pool):
    """These tests plant the files themselves, so the agent need not be confined."""
    return lambda **settings: open_pool(**{"sandbox": None} | settings)


@pytest.fixture
def foreign(tmp_path):
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/notes").write_text("a secret")
    return tmp_path / "foreign"


async def at_rest(chat):
    await chat.ask("walnut")
    info = await chat.info()
    await chat.suspend()
    return info


PLACES = [
    ".claude",
    ".claude/projects",
    ".claude/.claude.json",
    ".claude/settings.json",
    ".profile",
]


@pytest.mark.parametrize("thing", ["link", "pipe"])
async def test_a_link_or_a_pipe_in_the_home_leads_nowhere(
    thing, open_pool, foreign, operator, tmp_path, monkeypatch
):
    confinement.only("namespace", monkeypatch, tmp_path)
    (operator / ".claude/CLAUDE.md").write_text("rules")
    async with open_pool(sandbox=Sandbox()) as pool:
        hers = await at_rest(pool.session("ann"))
        await pool.session("ann").ask("a secret")
        for number, place in enumerate([*PLACES, "the transcript"]):
            info = await at_rest(chat := pool.session(f"bob-{number}"))
            path = Path(info.home, place) if place in PLACES else Path(info.transcript_path)
            remove(path)
            if thing == "pipe":
                os.mkfifo(path)
            else:
                path.symlink_to(foreign if place in PLACES else hers.transcript_path)
            reply = await chat.ask("{{recall}}")
            assert "secret" not in reply.text
            await chat.export(archive := tmp_path / "bob.tar.gz")
            assert b"a secret" not in gzip.decompress(archive.read_bytes())
        await pool.session("ann").delete()
        await pool.backup(tmp_path / "backup")
        assert files_with("echo: a secret", tmp_path / "backup") == []
        for info in await pool.sessions():
            await pool.session(info.id).delete()
    assert [(path.name, path.read_text()) for path in foreign.iterdir()] == [("notes", "a secret")]


async def test_a_transcript_that_becomes_a_link_under_a_live_cli_is_not_read(open_pool):
    async with open_pool() as pool:
        ann, bob = pool.session("ann"), pool.session("bob")
        await ann.ask("a secret {{background:0}}")
        await until(lambda: files_with("task-notification", pool.state_dir / "sessions/1"))
        await bob.ask("hello")
        (path := Path((await bob.info()).transcript_path)).unlink()
        path.symlink_to((await ann.info()).transcript_path)
        await bob.suspend()
        await bob.wake()
        assert [entry.text for entry in await bob.history()] == ["hello", "echo: hello"]


async def test_deep_huge_and_locked_files_move_with_their_session(open_pool, tmp_path, state_dir):
    deep = "/".join(["deep"] * 1100)
    async with open_pool() as pool:
        info = await at_rest(chat := pool.session("chat"))
        for root in (info.home, info.cwd):
            with Tree(root) as tree:
                with tree.create(f"{deep}/file") as file:
                    file.write(b"bottom")
                with tree.create("locked/sparse") as file:
                    file.seek(TERABYTE // 2)
                    file.write(b"middle")
                    file.truncate(TERABYTE)
            os.chmod(f"{root}/locked/sparse", 0)
            os.chmod(f"{root}/locked", 0)
        await pool.backup(tmp_path / "restored")
        await chat.export(tmp_path / "chat.tar.gz")
        await chat.delete()
        assert list((state_dir / "sessions").iterdir()) == []
    async with open_pool(state=tmp_path / "restored") as pool:
        for chat in (
            pool.session("chat"),
            await pool.import_session(tmp_path / "chat.tar.gz", id="b"),
        ):
            assert (await chat.ask("{{recall}}")).text == "walnut"
            info = await chat.info()
            for root in (info.home, info.cwd):
                with Tree(root) as tree, tree.open("locked/sparse") as sparse:
                    assert tree.read(f"{deep}/file", 100) == b"bottom"
                    assert os.pread(sparse.fileno(), 6, TERABYTE // 2) == b"middle"
                    assert sparse.seek(0, os.SEEK_END) == TERABYTE
            await chat.delete()


async def test_a_hole_in_the_transcript_does_not_hang_a_start(open_pool):
    async with open_pool(kind=Demo) as pool:
        info = await at_rest(chat := pool.session("chat"))
        os.truncate(info.transcript_path, TERABYTE)
        (Path(info.cwd) / "probe.sh").write_text(f"rm {info.transcript_path}")
        assert (await chat.ask("hello")).text == "echo: hello"


async def test_no_export_or_backup_carries_what_is_the_operators(open_pool, operator, tmp_path):
    (operator / ".claude/settings.json").write_text(json.dumps({"env": {"KEY": "a secret"}}))
    (operator / ".claude.json").write_text(json.dumps({"primaryApiKey": "a secret"}))
    (operator / ".npmrc").write_text("a secret")
    async with open_pool(share=[".npmrc"]) as pool:
        home = Path((await at_rest(chat := pool.session("chat"))).home)
        (home / ".npmrc").unlink()  # As a CLI does that replaces a link when it writes.
        for place in (".npmrc", ".claude/shell-snapshots/1.sh", ".cache/1", "../tmp/1.sh"):
            (home / place).parent.mkdir(exist_ok=True)
            (home / place).write_text("a secret")
        (home / "notes").write_text("almond")
        await pool.backup(tmp_path / "backup")
        await chat.export(tmp_path / "chat.tar.gz")
    exported = gzip.decompress((tmp_path / "chat.tar.gz").read_bytes())
    assert (b"a secret" in exported, b"almond" in exported) == (False, True)
    assert files_with("a secret", tmp_path / "backup") == []
    assert files_with("almond", tmp_path / "backup") == ["notes"]


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
async def test_a_backup_has_a_sound_copy_of_a_database_in_use(journal, open_pool, tmp_path):
    stop = threading.Event()

    def transfer(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = OFF")
            db.executescript(
                "PRAGMA wal_autocheckpoint = 200; CREATE TABLE accounts (amount, padding)"
            )
            with db:
                db.executemany("INSERT INTO accounts VALUES (0, zeroblob(4000))", [()] * 500)
            while not stop.wait(0.002):
                with db:
                    db.execute("UPDATE accounts SET amount = amount + 1 WHERE rowid = 1")
                    db.execute("UPDATE accounts SET amount = amount - 1 WHERE rowid = 500")
                began.set()

    began = threading.Event()
    async with open_pool() as pool:
        home = Path((await at_rest(pool.session("chat"))).home)
        writing = asyncio.create_task(asyncio.to_thread(transfer, home / "state.db"))
        await until(began.is_set)
        for number in range(8):
            await pool.backup(tmp_path / f"backup-{number}")
        stop.set()
        await writing
    for number in range(8):
        with closing(sqlite3.connect(tmp_path / f"backup-{number}/sessions/1/home/state.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert db.execute("SELECT count(*), sum(amount) FROM accounts").fetchall() == [(500, 0)]


async def test_a_backup_beside_its_original_has_work_folders_of_its_own(open_pool, tmp_path):
    async with open_pool(work_dir=tmp_path / "works") as pool:
        original = Path((await at_rest(pool.session("chat"))).cwd, "notes")
        original.write_text("almond")
        await pool.backup(tmp_path / "restored")
    async with open_pool(state=tmp_path / "restored", work_dir=tmp_path / "works") as pool:
        chat = pool.session("chat")
        assert (await chat.ask("{{recall}}")).text == "walnut"
        assert Path((await chat.info()).cwd, "notes").read_text() == "almond"
        await chat.delete()
    assert original.exists() and files_with("almond", tmp_path / "restored") == []


async def test_a_pool_that_closes_during_a_backup_leaves_no_copy(open_pool, tmp_path):
    async with open_pool() as pool:
        cwd = Path((await at_rest(pool.session("chat"))).cwd)
        for number in range(3000):
            (cwd / str(number)).touch()
        backing_up = asyncio.create_task(pool.backup(tmp_path / "backups/monday"))
        await until((tmp_path / "backups/.monday.partial/pool.db").exists)
    with pytest.raises(PoolClosed):
        await backing_up
    assert os.listdir(tmp_path / "backups") == []


async def test_a_new_session_never_gets_anothers_files(open_pool, state_dir, tmp_path):
    async with open_pool() as pool:
        await pool.session("first").send("hello")
    shutil.copy(state_dir / "pool.db", tmp_path / "older.db")
    async with open_pool() as pool:
        await pool.session("ann").ask("walnut", files=[("photo.txt", b"walnut")])
    (state_dir / "pool.db").unlink()
    with pytest.raises(StoreError, match=r"is missing or empty, but .* has sessions' files"):
        async with Pool(Demo(), state_dir=state_dir):
            pass
    shutil.copy(tmp_path / "older.db", state_dir / "pool.db")
    async with open_pool() as pool:
        await pool.session("bob").ask("hello")
        await pool.session("bob").export(tmp_path / "bob.tar.gz")
    assert b"walnut" not in gzip.decompress((tmp_path / "bob.tar.gz").read_bytes())
