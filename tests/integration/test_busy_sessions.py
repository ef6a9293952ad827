"""Prompts for a session that is busy, or for later: merge, steer, cancel, not_before and drain."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.gate import Gate
from tests.support.host import hosted
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import InvalidRequest, QueueFull, StartFailed, Usage


def after(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def error_of(reply):
    return reply.outcome, reply.error.code


async def test_a_burst_runs_as_one_turn_and_gets_one_message(make_pool):
    async with make_pool(sink=(sink := Recorder()), approver=(gate := Gate()).approve) as pool:
        await gate.hold(chat := pool.session("chat"))
        burst = [await chat.submit(word, when_busy="merge") for word in ("one", "two", "three")]
        gate.open(chat)
        *merged, last = [await turn for turn in burst]
        assert last.text == "echo: one\n\ntwo\n\nthree"
        assert [(r.outcome, r.merged_into, r.text) for r in merged] == [
            ("merged", last.turn_id, "")
        ] * 2
        await until(lambda: len(sink.ended) == 4)
        assert sink.texts == ["echo: held", last.text]
        assert await chat.turn(burst[0].id) == merged[0]
        assert [entry.text for entry in await chat.history(limit=4)][:3] == ["one", "two", "three"]


async def test_a_merged_turn_survives_its_host(make_pool, state_dir):
    async with hosted(state_dir) as host:
        chat = host.session("chat")
        await chat.submit("{{tool:wait}}", turn_id="first")
        await in_state(chat, "waiting")
        await chat.submit("one", turn_id="a", when_busy="merge")
        await chat.submit("two {{tool:wait}}", turn_id="b", when_busy="merge")
        await chat.interrupt()

        async def merged_turn_waits():
            info = await chat.info()
            return (info.state, info.queued) == ("waiting", 0)

        await until(merged_turn_waits)
        await host.kill()
    async with make_pool() as pool:
        chat = pool.session("chat")
        assert (await chat.turn("a")).merged_into == "b"
        assert (await chat.turn("b")).text == "echo: one\n\ntwo"
        assert (await chat.ask("{{recall}}")).text.count("one") == 1


async def test_a_steer_that_finds_no_running_turn_is_a_turn_of_its_own(pool):
    assert (await pool.session("chat").ask("hi", when_busy="steer")).text == "echo: hi"


async def test_cancel_ends_its_own_turn_and_no_other(make_pool):
    async with make_pool(approver=(gate := Gate()).approve) as pool:
        running = await gate.hold(chat := pool.session("chat"))
        waiting, kept = await chat.submit("no"), await chat.submit("yes")
        await waiting.cancel()
        assert error_of(await waiting) == ("interrupted", "stopped")
        assert (await chat.info()).state == "waiting"
        await chat.turn(running.id).cancel()
        assert error_of(await running) == ("interrupted", "stopped")
        reply = await kept
        await kept.cancel()
        await chat.turn(kept.id).cancel()
        assert reply.text == "echo: yes" and await chat.turn(kept.id) == reply
        with pytest.raises(InvalidRequest, match="no turn"):
            await chat.turn("unknown").cancel()


async def test_a_scheduled_prompt_holds_no_worker_and_blocks_no_other_prompt(pool):
    chat = pool.session("chat")
    far = await chat.submit("far", not_before=after(3600))
    assert (await chat.info()).state == "dormant"
    near = await chat.submit("near", not_before=(when := after(0.3)))
    assert (await near).text == "echo: near" and datetime.now(UTC) >= when
    assert (await chat.ask("past", not_before=after(-60))).text == "echo: past"
    await chat.interrupt(queued=True)
    assert [turn.id for turn in await chat.turns(open_only=True)] == [far.id]
    await chat.close()
    assert error_of(await far) == ("interrupted", "stopped")


async def test_scheduled_prompts_survive_a_restart_and_are_bounded(make_pool):
    async with make_pool(max_queued=2) as pool:
        chat = pool.session("chat")
        await chat.submit("far", turn_id="far", not_before=after(3600))
        await pool.drain()
        await chat.submit("near", turn_id="near", not_before=after(3))
        with pytest.raises(QueueFull, match="scheduled"):
            await chat.submit("more", not_before=after(3600))
    async with make_pool() as pool:
        chat = pool.session("chat")
        assert (await chat.turn("near")).text == "echo: near"
        await chat.turn("far").cancel()
        assert error_of(await chat.turn("far")) == ("interrupted", "stopped")


@pytest.mark.parametrize(
    "wrong",
    [
        {"when_busy": "now"},
        {"when_busy": []},
        {"not_before": datetime(2030, 1, 1)},
        {"not_before": 5},
    ],
)
async def test_a_wrong_way_to_wait_is_refused_by_name(pool, wrong):
    with pytest.raises(InvalidRequest, match=next(iter(wrong))):
        await pool.session("chat").submit("hi", **wrong)


async def test_drain_finishes_turns_and_sends_and_leaves_prompts_to_the_next_pool(make_pool):
    may_send = asyncio.Event()
    sink, gate = Recorder(lambda _: may_send.wait()), Gate()
    async with make_pool(sink=sink, approver=gate.approve) as pool:
        chat, idle = pool.session("chat"), pool.session("idle")
        await idle.wake()
        await gate.hold(chat)
        await chat.submit("queued", turn_id="t")
        draining = asyncio.create_task(pool.drain())
        await pool.session("new").submit("new", turn_id="t")
        await idle.submit("idle", turn_id="t")
        gate.open(chat)
        await until(lambda: sink.offered)
        assert not draining.done()
        may_send.set()
        await draining
        assert sink.texts == ["echo: held"]
        for info in await pool.sessions():
            assert info.queued == 1 and "draining" in info.delayed_by
        with pytest.raises(StartFailed, match="draining"):
            await pool.session("new").wake()
    async with make_pool() as pool:
        replies = [await pool.session(id).turn("t") for id in ("chat", "new", "idle")]
        assert [reply.text for reply in replies] == ["echo: queued", "echo: new", "echo: idle"]


async def test_compact_is_a_silent_turn_and_usage_adds_up(pool):
    chat = pool.session("chat", options={"model": "small"})
    replies = [await chat.ask("one"), await (await chat.compact("keep one")), await chat.ask("two")]
    assert [reply.outcome for reply in replies] == ["replied", "silent", "replied"]
    assert len(await chat.history()) == 4
    await chat.suspend()
    info, used = await chat.info(), [reply.usage or Usage() for reply in replies]
    assert info.usage.input_tokens == sum(usage.input_tokens for usage in used) > 0
    assert info.options == {"model": "small"}
