"""The first open after an upgrade keeps the old store, until a delete or for a week."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.delivery import files_with
from tests.support.waiting import until

WEEK_S = 7 * 24 * 3600


def contents(path):
    with closing(sqlite3.connect(path)) as db:
        return [
            *db.execute("PRAGMA user_version"),
            *db.execute("PRAGMA application_id"),
            *db.iterdump(),
        ]


@pytest.fixture
def old_contents(state_dir):
    state_dir.mkdir()
    with closing(sqlite3.connect(state_dir / "pool.db")) as db:
        db.executescript((Path(__file__).parents[1] / "format_1.sql").read_text(encoding="utf-8"))
    return contents(state_dir / "pool.db")


async def test_the_old_store_is_kept_until_a_delete(old_contents, make_pool, state_dir):
    for _ in range(2):
        async with make_pool() as pool:
            await pool.session("new").send("hello")
        assert contents(state_dir / "before-upgrade.db") == old_contents
    async with make_pool() as pool:
        await pool.session("ended").delete()
        assert files_with("héllo", state_dir) == []


async def test_the_old_store_goes_after_a_week(old_contents, make_pool, state_dir):
    async with make_pool():
        pass
    copy, nearly_a_week_ago = state_dir / "before-upgrade.db", time.time() - WEEK_S + 0.5
    os.utime(copy, (nearly_a_week_ago, nearly_a_week_ago))
    async with make_pool():
        await until(lambda: not copy.exists())
