"""A backup is a state folder that opens by itself, however busy the pool was."""

import asyncio
import itertools
import shutil

import pytest

from tests.support.delivery import files_with, gated
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import Demo, InvalidRequest, Pool


async def test_a_backup_under_load_has_every_turn_that_ended_before_it(pool_at, tmp_path):
    ended, is_done = {f"chat-{number}": [] for number in range(3)}, asyncio.Event()

    async def talk(chat):
        while not is_done.is_set():
            prompt = f"prompt {len(ended[chat.id])}"
            await chat.ask(prompt, turn_id=prompt)
            ended[chat.id].append(prompt)

    async def churn(pool):
        for number in itertools.takewhile(lambda _: not is_done.is_set(), itertools.count()):
            await pool.session(f"brief-{number}").send("hello")
            await pool.session(f"brief-{number}").delete()

    async with pool_at("a", sink=Recorder()) as pool, asyncio.TaskGroup() as load:
        for work in (churn(pool), *(talk(pool.session(id)) for id in ended)):
            load.create_task(work)
        await until(lambda: all(len(prompts) > 2 for prompts in ended.values()))
        before = {id: list(prompts) for id, prompts in ended.items()}
        await pool.backup(tmp_path / "b/state")
        is_done.set()
    shutil.rmtree(tmp_path / "a")
    async with pool_at("b", sink=(sink := Recorder())) as pool:
        for id, prompts in before.items():
            chat = pool.session(id)
            reply = await chat.ask("{{recall}}")
            recalled = reply.text.splitlines()
            assert recalled[: len(prompts)] == prompts and not reply.context_lost
            replies = [await turn for turn in await chat.turns()]
            assert {one.turn_id for one in replies[: len(prompts)]} == set(prompts)
            assert {one.outcome for one in replies[: len(prompts)]} == {"replied"}
    assert len(sink.sent) == len({message.key for message in sink.sent})


async def test_what_was_unsent_is_offered_again_as_a_possible_repeat(pool_at, tmp_path):
    async with pool_at("a", sink=gated()) as pool:
        for prompt in ("one", "two"):
            await pool.session("chat").ask(prompt)
        await pool.backup(tmp_path / "b/state")
    async with pool_at("b", sink=(sink := Recorder())):
        await until(lambda: len(sink.ended) == 2)
    assert [(m.text, m.redelivered) for m in sink.sent] == [
        ("echo: one", True),
        ("echo: two", True),
    ]


async def test_a_backup_shares_no_file_with_its_source(pool, tmp_path):
    backup = tmp_path / "backup"
    backup.mkdir()
    await pool.session("chat").ask("walnut")
    await pool.backup(backup)
    assert backup.stat().st_mode & 0o777 == 0o700
    await pool.session("chat").ask("almond")
    assert files_with("almond", backup) == []
    async with Pool(Demo(), state_dir=backup) as restored:
        await restored.session("chat").delete()
    assert files_with("walnut", backup) == []
    assert (await pool.session("chat").ask("{{recall}}")).text == "walnut\nalmond"


async def test_a_backup_overwrites_nothing(pool, tmp_path):
    (tmp_path / "file").touch()
    for folder, cause in {
        tmp_path: "is no empty folder",
        tmp_path / "file": "is no empty folder",
        pool.state_dir / "backup": "which it copies",
    }.items():
        with pytest.raises(InvalidRequest, match=cause):
            await pool.backup(folder)
    both = (pool.backup(tmp_path / "backup") for _ in range(2))
    first, second = await asyncio.gather(*both, return_exceptions=True)
    assert first is None and isinstance(second, InvalidRequest)
