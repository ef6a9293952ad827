"""Whatever is wrong with one session's rows, the pool opens, serves the others, and deletes it."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api_client import served
from tests.support.delivery import files_with
from worker_pool import StoreError, control

BAD_VALUES = ["x'ff00'", "CAST(x'7bff' AS TEXT)", "'[1]'", "1e999"]
KEYS = {"number", "session", "id"}


def execute(state_dir, query, *values):
    with closing(sqlite3.connect(state_dir / "pool.db")) as db, db:
        return db.execute(query, values).fetchall()


def damage(state_dir, id, table, column, value):
    key = "number" if table == "sessions" else "session"
    owner = f"{key} = (SELECT number FROM sessions WHERE id = ?)"
    with suppress(sqlite3.IntegrityError):  # Some values can't be in some columns.
        execute(state_dir, f"UPDATE {table} SET {column} = {value} WHERE {owner}", id)


async def take_reply_of(api, id):
    """Take items as a bot does. A batch that could not be encoded would fail this."""
    while True:
        async with api.http.post("/api/outbox/take", json={"limit": 100}) as response:
            assert response.status == 200
            items = (await response.json())["items"]
        for item in items:
            await api.ack(item)
        for item in items:
            if item["call"] == "send" and item["message"]["session_id"] == id:
                return item["message"]


@pytest.mark.parametrize("table", ["sessions", "turns", "messages", "outbox", "requests"])
async def test_a_bad_value_in_any_column_harms_only_its_session(table, make_pool, state_dir):
    later = datetime.now(UTC) + timedelta(days=1)
    async with make_pool(sink=control.Outbox()) as pool:
        columns = execute(state_dir, "SELECT name FROM pragma_table_info(?)", table)
        cases = [(name, value) for (name,) in columns if name not in KEYS for value in BAD_VALUES]
        victims = {f"{name} = {value}": (name, value) for name, value in cases}

        async def leave_work(chat):
            await (await chat.submit("walnut", not_before=later)).cancel()
            await chat.submit("walnut", not_before=later)
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await chat.send("walnut")

        await asyncio.gather(*(leave_work(pool.session(id)) for id in victims))
    if table == "requests":
        content = {"tool": "T", "input": "{}", "summary": "walnut", "questions": []}
        query = "INSERT INTO requests (session, id, asked_at, expires_at, content)"
        query += " SELECT number, number, 1, ?, ? FROM sessions"
        execute(state_dir, query, later.timestamp(), json.dumps(content))
    for id, (column, value) in victims.items():
        damage(state_dir, id, table, column, value)
    if table == "turns":  # These prompts now compete for the only slot.
        execute(state_dir, "UPDATE turns SET not_before = NULL WHERE not_before < 1e12")
    pool = make_pool(sink=(outbox := control.Outbox()), max_live=1)
    async with pool, served(pool, outbox=outbox) as api:
        await pool.session("healthy").submit("hello")
        assert (await take_reply_of(api, "healthy"))["text"] == "echo: hello"
        async with api.http.get("/api/sessions") as response:
            assert "healthy" in [one["id"] for one in (await response.json())["sessions"]]
        await pool.approvals()
        await pool.suspend_all()
        await pool.backup(state_dir.with_name("backup"))
        await pool.purge(inactive_for=timedelta(hours=1))
    async with make_pool() as pool:
        await asyncio.gather(*(pool.session(id).delete() for id in victims))
        assert files_with("walnut", state_dir) == []


async def test_a_damaged_session_says_so_and_keeps_its_history(make_pool, state_dir, tmp_path):
    async with make_pool() as pool:
        await pool.session("chat").ask("walnut")
    damage(state_dir, "chat", "sessions", "bookmark", "'{'")
    async with make_pool() as pool:
        chat = pool.session("chat")
        for call in chat.ask("hi"), chat.send("hi"), chat.close(), chat.export(tmp_path / "a"):
            with pytest.raises(StoreError, match=r"'chat' is damaged.*delete it"):
                await call
        assert "is damaged" in (await chat.info()).delayed_by
        assert [entry.text for entry in await chat.history()] == ["walnut", "echo: walnut"]
        assert await pool.purge(inactive_for=timedelta(0)) == ["chat"]
        assert files_with("walnut", state_dir) == []
        assert (await chat.ask("hi")).text == "echo: hi"


@pytest.mark.parametrize(("depth", "is_kept"), [(400, True), (967, False)])
async def test_deep_metadata_of_an_earlier_release_stops_no_reply(
    depth, is_kept, make_pool, state_dir
):
    async with make_pool(sink=control.Outbox()) as pool:
        await pool.session("chat").ask("hello")
    damage(state_dir, "chat", "turns", "metadata", f"'{'[' * depth}{']' * depth}'")
    pool = make_pool(sink=(outbox := control.Outbox()))
    async with pool, served(pool, outbox=outbox) as api, asyncio.timeout(10):
        message = await take_reply_of(api, "chat")
        async with api.http.post("/api/outbox/take", json={}) as response:
            [ended] = (await response.json())["items"]
    assert ended["reply"]["metadata"] == message["metadata"]
    assert message["text"] == "echo: hello" and (message["metadata"] is not None) == is_kept


async def test_a_damaged_path_does_not_make_a_delete_erase_another_folder(pool_at):
    async with pool_at("a") as pool:
        for id in ("chat", "other"):
            await pool.session(id).send("hello")
    damage(pool.state_dir, "chat", "sessions", "own_folder", f"'{pool.work_dir}'")
    async with pool:
        await pool.session("chat").delete()
    assert list(pool.work_dir.glob("other-*"))
