"""What is left of a session after `close`, and that nothing is after `delete`."""

import asyncio
from pathlib import Path

import pytest

from tests.support.delivery import delivered, failing, files_with, gated, lines
from tests.support.faults import undeletable
from tests.support.processes import is_alive
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import InvalidRequest, StoreError


async def test_close_interrupts_the_turns_ends_the_worker_and_finishes_the_sends(make_pool):
    async with make_pool(sink=(sink := gated())) as pool:
        chat = pool.session("chat")
        await chat.ask("done")
        turns = [await chat.submit(prompt) for prompt in ("{{slow:60}}", "queued")]
        info = await in_state(chat, "working")
        closing = asyncio.create_task(chat.close())
        assert [(await turn).error.code for turn in turns] == ["stopped", "stopped"]
        await until(lambda: not is_alive(info.worker_pid))
        assert not closing.done()
        sink.gate.set()
        await closing
        assert (sink.texts, len(sink.ended)) == (["echo: done"], 3)
        assert not is_alive(info.cli_pid)
        assert await pool.sessions() == []
        assert len(await chat.history()) == 4


async def test_a_closed_id_starts_afresh_but_keeps_its_turn_ids_and_its_numbering(make_pool):
    async with make_pool(sink=(sink := failing("old"))) as pool:
        chat = pool.session("chat")
        assert await delivered(chat, "old", turn_id="seen") == ["failed"]
        await chat.close()
        assert (await chat.ask("repeated", turn_id="seen")).text == "echo: old"
        assert await chat.info() is None
        chat = pool.session("chat", route="elsewhere")
        await delivered(chat, "new")
        assert await lines(chat) == [("user", "new"), ("agent", "echo: new")]
        assert [(m.handle, m.route) for m in sink.sent] == [("m2", "elsewhere")]
        assert (await chat.ask("{{recall}}")).text == "new"


async def test_delete_leaves_the_text_in_no_file_and_spares_other_sessions(make_pool, state_dir):
    async with make_pool(sink=failing("fails")) as pool:
        doomed = pool.session("zebra id", route="zebra route", options="zebra options")
        await delivered(doomed, "zebra " * 5000, turn_id="zebra turn", metadata="zebra")
        earlier = Path((await doomed.info()).transcript_path)
        await doomed.close()
        await delivered(doomed, "zebra fails")
        for number in range(40):  # Rows of both then share pages, which split and move.
            await doomed.send(f"zebra {number} " * 20)
            await pool.session("other").send(f"okapi {number} " * 20)
        assert {"pool.db-wal", earlier.name} < set(files_with("zebra", state_dir))
        await doomed.delete()
        assert files_with("zebra", state_dir) == []
        assert (await doomed.info(), await doomed.history()) == (None, [])
        with pytest.raises(InvalidRequest):
            await doomed.turn("zebra turn")
        assert len(await pool.session("other").history()) == 40
        assert (await doomed.ask("{{recall}}", turn_id="zebra turn")).text == "(nothing)"


async def test_delete_ends_a_running_turn_and_may_be_repeated(make_pool, state_dir):
    async with make_pool(sink=Recorder()) as pool:
        chat = pool.session("chat")
        turn = await chat.submit("zebra {{slow:60}}")
        await in_state(chat, "working")
        await asyncio.gather(chat.delete(), chat.delete(), pool.session("unknown").delete())
        assert (await turn).outcome == "interrupted"
        assert files_with("zebra", state_dir) == []


async def test_a_file_that_cannot_be_removed_is_named_and_not_forgotten(pool, state_dir):
    chat = pool.session("chat")
    await chat.ask("zebra")
    await chat.close()
    with undeletable(state_dir / "locks/1.lock"), pytest.raises(StoreError, match=r"1\.lock"):
        await chat.delete()
    await chat.delete()
    assert files_with("zebra", state_dir) == []
