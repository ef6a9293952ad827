"""The pool loses nothing when its store is full, damaged, too new or in use."""

import asyncio
import resource
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from tests.support import faults
from tests.support.faults import submit_unread
from tests.support.host import hosted
from tests.support.processes import is_alive, thaw
from tests.support.waiting import until
from worker_pool import InvalidRequest, PoolLocked, StoreError


async def fill_disk(host):
    """Make every file write of the host fail. Its workers can still write."""
    await host.apply(resource.setrlimit, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


@asynccontextmanager
async def full_disk(host):
    await fill_disk(host)
    yield
    await host.apply(resource.setrlimit, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


async def answer_on_a_full_disk(host, state_dir):
    info = await submit_unread(host.session("chat"), state_dir, "hello")
    await fill_disk(host)
    thaw(info.cli_pid)
    await until(lambda: faults.logged_results(state_dir))
    return info


async def test_a_full_disk_refuses_a_prompt_until_there_is_room(state_dir, cwd):
    async with hosted(state_dir) as host:
        chat = host.session("chat")
        await chat.ask("first")
        async with full_disk(host):
            for session in (chat, host.session("new")):
                with pytest.raises(StoreError, match=r"pool\.db"):
                    await session.submit("refused", turn_id="t")
            assert [entry.text for entry in await chat.history()] == ["first", "echo: first"]
        assert (await chat.ask("{{recall}}", turn_id="t")).text == "first"


async def test_a_reply_is_neither_returned_nor_sent_until_it_can_be_stored(state_dir, cwd):
    async with hosted(state_dir, sink="records") as host:
        chat = host.session("chat")
        await answer_on_a_full_disk(host, state_dir)
        async with full_disk(host):
            waiting = asyncio.create_task(chat.ask("hello", turn_id="t"))
            with pytest.raises(StoreError):
                await chat.suspend(force=True)
            assert not (waiting.done() or host.offered or host.ended)
        assert (await waiting).text == "echo: hello"
        await until(lambda: host.ended)
        assert [message.text for message in host.offered] == ["echo: hello"]
        assert (await chat.ask("{{recall}}")).text == "hello"


async def test_a_prompt_is_not_run_until_its_dispatch_can_be_stored(state_dir, cwd):
    async with hosted(state_dir) as host:
        chat = host.session("chat")
        info = await submit_unread(chat, state_dir, "first")
        await chat.submit("second", turn_id="queued")
        async with full_disk(host):
            thaw(info.cli_pid)
            await until(lambda: faults.logged_results(state_dir))
            with pytest.raises(StoreError):
                await chat.submit("third")
            assert faults.runs(state_dir, "second") == 0
        assert (await chat.ask("second", turn_id="queued")).text == "echo: second"


async def test_a_pool_closes_on_a_full_disk_and_the_next_recovers(state_dir, make_pool):
    async with hosted(state_dir, shutdown_grace_s=600) as host:
        info = await answer_on_a_full_disk(host, state_dir)
    assert not (is_alive(info.worker_pid) or is_alive(info.cli_pid))
    async with make_pool() as pool:
        assert (await pool.session("chat").turn("t")).text == "echo: hello"


async def test_a_store_that_another_program_has_locked_refuses_a_prompt(pool, state_dir):
    chat = pool.session("chat")
    await chat.ask("first")
    with closing(sqlite3.connect(state_dir / "pool.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            await chat.submit("refused", turn_id="t")
    with pytest.raises(InvalidRequest):
        await chat.turn("t")


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


def garble_schema(path):
    """Damage every copy of the statement, since unused pages may hold a stale one."""
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE turns", b"\xff\xfeEATE TABLE turns"))


DAMAGE = {
    "not a database": (lambda path: path.write_text("my notes\n" * 999), "damaged"),
    "emptied": (lambda path: path.write_bytes(b""), "damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
    "a page overwritten": (lambda path: overwrite(path, 4096, b"\xff" * 4096), "damaged"),
    "its schema garbled": (garble_schema, "damaged"),
    "another program's": (lambda path: execute(path, "PRAGMA application_id = 7"), "another"),
    "a negative version": (lambda path: execute(path, "PRAGMA user_version = -1"), "damaged"),
    "newer": (lambda path: execute(path, "PRAGMA user_version = 999"), "newer format"),
}


def contents(state_dir):
    return {path.name: path.read_bytes() for path in state_dir.glob("pool.db*")}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_bad_store_is_refused_by_name_and_left_untouched(damage, make_pool, state_dir):
    async with make_pool() as pool:
        await pool.session("chat").send("hello")
    corrupt, expected = DAMAGE[damage]
    corrupt(state_dir / "pool.db")
    before = contents(state_dir)
    for _ in range(2):
        with pytest.raises(StoreError, match=rf"pool\.db is .*{expected}"):
            await make_pool().__aenter__()
    assert contents(state_dir) == before
    (state_dir / "pool.db").unlink()
    async with make_pool() as pool:
        assert await pool.sessions() == []


async def test_a_damaged_store_with_a_write_ahead_log_is_left_untouched(make_pool, state_dir):
    async with make_pool():
        pass
    async with hosted(state_dir) as host:
        await host.session("chat").send("hello")
        await host.kill()
    size = (state_dir / "pool.db").stat().st_size
    overwrite(state_dir / "pool.db", 4096, b"\xff" * (size - 4096))
    before = contents(state_dir)
    with pytest.raises(StoreError, match="damaged"):
        await make_pool().__aenter__()
    after = contents(state_dir)
    assert all(after[name] == before[name] for name in ("pool.db", "pool.db-wal"))


async def test_a_second_pool_is_refused_and_disturbs_nothing(make_pool, state_dir):
    async with hosted(state_dir) as host:
        info = await submit_unread(host.session("chat"), state_dir, "hello")
        with pytest.raises(PoolLocked):
            await make_pool().__aenter__()
        thaw(info.cli_pid)
        assert (await host.session("chat").ask("hello", turn_id="t")).text == "echo: hello"


async def test_a_sqlite_that_is_too_old_is_refused_by_its_version(make_pool, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(StoreError, match=r"has SQLite 3\.31\.1, and the store needs 3\.35"):
        await make_pool().__aenter__()
