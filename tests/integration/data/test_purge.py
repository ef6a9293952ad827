"""`purge` deletes the sessions that are at rest and inactive, and no other."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from tests.support.delivery import files_with, gated
from tests.support.faults import undeletable
from tests.support.waiting import in_state
from worker_pool import InvalidRequest, StoreError
from worker_pool._host.data.purging import PAGE_SIZE

MONTH = timedelta(days=30)


def let_pass(pool, time):
    with closing(sqlite3.connect(pool.state_dir / "pool.db")) as db, db:
        db.execute("UPDATE sessions SET last_active = last_active - ?", [time.total_seconds()])
        db.execute("UPDATE messages SET settled_at = settled_at - ?", [time.total_seconds()])


async def test_purge_deletes_the_old_sessions_whether_open_or_closed(pool_at, tmp_path):
    old = [f"old-{number}" for number in range(40)]
    async with pool_at("a") as pool:
        await asyncio.gather(*(pool.session(id).send("zebra") for id in old))
        await pool.session(old[0]).ask("zebra")
        await pool.session(old[1]).close()
        for id in ("asked", "told"):
            await pool.session(id).send("okapi")
    let_pass(pool, 2 * MONTH)
    async with pool:
        await pool.session("asked").ask("okapi")
        await pool.session("told").send("okapi")
        assert await pool.purge(inactive_for=3 * MONTH) == []
        assert await pool.purge(inactive_for=timedelta.max) == []
        assert sorted(await pool.purge(inactive_for=MONTH, dry_run=True)) == sorted(old)
        assert await pool.count_sessions() == 41
        assert sorted(await pool.purge(inactive_for=MONTH)) == sorted(old)
        assert [info.id for info in await pool.sessions()] == ["asked", "told"]
        assert files_with("zebra", tmp_path) == []
        assert len(list(pool.work_dir.iterdir())) == 2


async def test_purge_looks_past_a_whole_page_of_recent_sessions(make_pool):
    async with make_pool() as pool:
        await pool.session("first").send("hello")
    with closing(sqlite3.connect(pool.state_dir / "pool.db")) as db, db:
        db.executemany(
            "INSERT INTO sessions (id, agent, cwd, route, options, last_active)"
            " SELECT ?, agent, cwd, route, options, last_active * ? FROM sessions WHERE number = 1",
            [*((f"recent-{number}", 1) for number in range(2 * PAGE_SIZE)), ("old", 0)],
        )
    async with pool:
        assert await pool.purge(inactive_for=MONTH) == ["old"]


async def test_purge_spares_a_running_turn_and_an_unsent_reply(make_pool):
    async with make_pool(sink=gated()) as pool:
        await pool.session("working").submit("{{slow:600}}")
        await pool.session("unsent").ask("hello")
        await pool.session("idle").wake()
        await in_state(pool.session("working"), "working")
        assert await pool.purge(inactive_for=timedelta(0)) == ["idle"]


async def test_a_prompt_that_races_a_purge_is_never_lost(pool):
    chat = pool.session("chat")
    await chat.send("hello")
    _, reply = await asyncio.gather(pool.purge(inactive_for=timedelta(0)), chat.ask("late"))
    assert (await chat.turn(reply.turn_id)).text == "echo: late"


async def test_a_session_that_cannot_be_erased_is_named_and_holds_up_no_other(pool):
    await pool.session("stuck").ask("hello")
    await pool.session("stuck").suspend()
    await pool.session("other").send("hello")
    with (
        undeletable(pool.state_dir / "locks/1.lock"),
        pytest.raises(StoreError, match="1 were deleted and 1 were not: session 'stuck'"),
    ):
        await pool.purge(inactive_for=timedelta(0))
    assert await pool.purge(inactive_for=timedelta(0)) == ["stuck"]


@pytest.mark.parametrize("wrong", [30, None, timedelta(days=-1)])
async def test_purge_takes_only_a_timedelta_of_zero_or_more(wrong, pool):
    with pytest.raises(InvalidRequest, match="inactive_for"):
        await pool.purge(inactive_for=wrong)
