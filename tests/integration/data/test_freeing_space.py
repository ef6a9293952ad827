"""`delete` and `purge` work on a disk that is full, and give its space back."""

import random
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.delivery import files_with
from tests.support.small_disk import fill, run_on_small_disk
from tests.support.waiting import until
from worker_pool import Demo, Limits, Pool, StoreError

MB = 1024 * 1024


def pool_on(disk):
    limits = Limits(shutdown_grace_s=0)
    return Pool(Demo(), state_dir=disk / "state", work_dir=disk / "work", limits=limits)


async def check_that_space_is_back(pool, disk):
    assert (disk / "state/pool.db").stat().st_size < MB
    assert files_with("walnut", disk / "state") == []
    assert (await pool.session("new").ask("hello")).text == "echo: hello"


async def replies_fill_the_disk(disk, _):
    async with pool_on(disk) as pool:
        with suppress(StoreError):
            while True:
                await pool.session("big").ask("walnut {{big:500}}")
        fill(disk / "filler")
        assert await pool.purge(inactive_for=timedelta(0)) == ["big"]
        await check_that_space_is_back(pool, disk)


async def rows_are_larger_than_the_reserve_and_the_pool_restarts(disk, _):
    async with pool_on(disk) as pool:
        await pool.session("big").send("walnut" + "猫" * 3_000_000)
        await pool.session("kept").send("almond " * 100_000)
    fill(disk / "filler")
    async with pool_on(disk) as pool:
        fill(disk / "filler")
        await pool.session("big").delete()
        await check_that_space_is_back(pool, disk)
        assert (await pool.session("kept").history())[0].text == "almond " * 100_000


async def an_agent_fills_its_folder_and_its_reply_cannot_be_stored(disk, _):
    async with pool_on(disk) as pool:
        chat = pool.session("big")
        await chat.wake()
        filler = Path((await chat.info()).cwd, "filler")
        filler.write_bytes(bytes(shutil.disk_usage(disk).free - 14 * MB))
        turn = await chat.submit("walnut {{big:6000}}")

        async def is_stalled():
            return "store" in ((await chat.info()).delayed_by or "")

        await until(is_stalled)
        fill(filler)
        await chat.delete()
        assert (await turn).outcome == "failed"
        await check_that_space_is_back(pool, disk)


async def the_store_of_an_earlier_release_has_filled_the_disk(disk, _):
    (disk / "state").mkdir()
    with closing(sqlite3.connect(disk / "state/pool.db")) as db, db:
        db.executescript((Path(__file__).parents[1] / "format_1.sql").read_text(encoding="utf-8"))
        db.execute(
            "UPDATE turns SET text = replace(hex(zeroblob(600000)), '00', 'walnut ')"
            " WHERE session = (SELECT number FROM sessions WHERE id = 'ended')"
        )
    (disk / "its-reserve").write_bytes(bytes(6 * MB))
    fill(disk / "filler")
    (disk / "its-reserve").unlink()
    async with pool_on(disk) as pool:
        await pool.session("ended").delete()
        await check_that_space_is_back(pool, disk)


@pytest.mark.parametrize(
    "scenario",
    [
        replies_fill_the_disk,
        rows_are_larger_than_the_reserve_and_the_pool_restarts,
        an_agent_fills_its_folder_and_its_reply_cannot_be_stored,
        the_store_of_an_earlier_release_has_filled_the_disk,
    ],
)
def test_space_is_freed_when(scenario, tmp_path, state_dir):
    run_on_small_disk(scenario, tmp_path, megabytes=64)


async def test_shrinking_the_store_harms_no_other_session(make_pool, state_dir):
    chance, sent = random.Random(1), {f"<chat {n}>": [] for n in range(6)}
    async with make_pool() as pool:
        for _ in range(300):
            id = chance.choice([*sent])
            sent[id].append(id * chance.choice([1, 50, 400, 15_000]))
            await pool.session(id).send(sent[id][-1])
        for id in [*sent][:-1]:
            size = (state_dir / "pool.db").stat().st_size
            await pool.session(id).delete()
            del sent[id]
            assert (state_dir / "pool.db").stat().st_size < size
            assert files_with(id, state_dir) == []
            for other, texts in sent.items():
                assert [entry.text for entry in await pool.session(other).history()] == texts
    with closing(sqlite3.connect(state_dir / "pool.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
