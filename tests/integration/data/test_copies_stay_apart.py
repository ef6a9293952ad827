"""A rewind, a fork, an import and a backup carry nothing over that belongs to another history."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.faults import NEVER_ENDS
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Demo, Pool, Sink
from worker_pool._store import backup


async def test_a_rewound_reply_whose_send_then_fails_is_not_told_to_the_model(make_pool):
    rewound = asyncio.Event()

    class Refuses(Sink):
        async def send(self, message):
            if message.turn_id == "wrong":
                await rewound.wait()
                raise ValueError

    async with make_pool(sink=Refuses()) as pool:
        chat = pool.session("chat")
        await chat.ask("secret", turn_id="wrong")
        await chat.rewind("wrong")
        rewound.set()
        await chat.turn("wrong").deliveries()
        assert (await chat.ask("hello")).text == "echo: hello"


async def test_each_copy_is_told_only_of_its_own_inbox(make_pool, tmp_path, state_dir):
    (file := tmp_path / "file.txt").write_text("text")
    async with make_pool({"one": Demo(), "other": Demo()}) as pool:
        await pool.session("chat").ask("hello", files=[file])
        await pool.session("chat").export(tmp_path / "archive")
        fork = await pool.session("chat").fork("fork")
        second_fork = await fork.fork("second fork", agent="other")
        imported = await pool.import_session(tmp_path / "archive", id="imported")
        assert "sessions/2/inbox" not in (await second_fork.ask("hello")).text
        assert f"now in {state_dir}/sessions/4/inbox" in (await imported.ask("hello")).text


async def test_a_copy_on_another_route_can_not_recall_the_originals_messages(make_pool, tmp_path):
    recalled = []

    class Recalls(Recorder):
        async def recall(self, message):
            recalled.append((message.route, message.platform_id))

    async with make_pool(sink=Recalls()) as pool:
        [delivery] = await pool.session("chat").send("hello")
        await pool.session("chat").export(tmp_path / "archive")
        copy = await pool.import_session(tmp_path / "archive", id="copy")
        await asyncio.gather(copy.recall(delivery.handle), return_exceptions=True)
    assert ("chat", delivery.platform_id) not in recalled


async def test_a_stale_import_gives_out_no_handle_that_its_source_has_since(make_pool, tmp_path):
    async with make_pool(sink=Recorder()) as pool:
        await pool.session("chat").send("one")
        await pool.session("chat").export(tmp_path / "archive")
        [lost] = await pool.session("chat").send("two")
        await pool.session("chat").delete()
        restored = await pool.import_session(tmp_path / "archive", stale=True)
        assert (await restored.send("three"))[0].handle != lost.handle


@pytest.mark.parametrize("was", ["live", "dormant"])
async def test_a_backup_has_no_turn_from_after_its_moment(was, make_pool, tmp_path, monkeypatch):
    has_store, goes_on, copy_files = threading.Event(), threading.Event(), backup.copy_files

    def copy_files_later(*arguments):
        has_store.set()
        goes_on.wait(60)
        copy_files(*arguments)

    monkeypatch.setattr(backup, "copy_files", copy_files_later)
    async with make_pool(sink=Recorder()) as pool:
        chat = pool.session("chat")
        await (await chat.submit("before")).deliveries()
        if was == "dormant":
            await chat.suspend()
        backing_up = asyncio.create_task(pool.backup(tmp_path / "backup"))
        await until(has_store.is_set)
        await chat.ask("hidden", deliver=False)
        goes_on.set()
        await backing_up
    async with Pool(Demo(), state_dir=tmp_path / "backup", sink=(sink := Recorder())) as pool:
        for chat in (await pool.session("chat").fork("fork"), pool.session("chat")):
            await (await chat.submit("{{recall}}")).deliveries()
    assert sink.texts == ["before", "before"]


async def test_a_hand_over_has_the_turns_in_the_order_in_which_they_ran(make_pool):
    async with make_pool({"one": Demo(), "other": Demo()}) as pool:
        await (chat := pool.session("chat")).wake()
        later = await chat.submit("scheduled", not_before=datetime.now(UTC) + timedelta(seconds=1))
        await chat.ask("at once")
        await later
        own = await (await chat.fork("own")).ask("{{recall}}")
        handed_over = await (await chat.fork("handed over", agent="other")).ask("{{recall}}")
    assert handed_over.text == own.text


async def test_a_fork_lacks_a_later_prompt_that_was_cancelled_before_it_ran(make_pool):
    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.submit(NEVER_ENDS)
        await in_state(chat, "working")
        await chat.submit("queued", turn_id="fork point")
        await chat.submit("goes first", when_busy="steer")
        await chat.interrupt()
        await chat.turn("fork point")
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        await (await chat.submit("later", not_before=tomorrow)).cancel()
        fork = await chat.fork("fork", at="fork point")
        texts = [entry.text for entry in await fork.history()]
    assert "queued" in texts and "later" not in texts
