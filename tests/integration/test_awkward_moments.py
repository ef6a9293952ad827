"""Calls that come while the pool opens or closes, or while their session is being deleted."""

import asyncio

import pytest

from tests.support.delivery import failing, gated, hang, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import PATIENCE_S, until
from worker_pool import HandleNotFound, InvalidRequest, PoolClosed, RetryLater


async def test_a_prompt_that_comes_while_the_pool_opens_waits_for_it(make_pool):
    ids, stuck = [f"chat-{number}" for number in range(200)], Recorder(hang)
    async with make_pool(sink=stuck) as pool:
        sends = asyncio.gather(*(pool.session(id).send("x") for id in ids), return_exceptions=True)
        await until(lambda: len(stuck.offered) == len(ids))
    await sends

    pool = make_pool()
    early = asyncio.create_task(pool.session(ids[-1]).ask("early"))
    async with pool:
        assert (await early).text == "echo: early"


async def test_a_sink_may_follow_a_moved_chat_while_the_pool_closes(make_pool):
    async def follow(message):
        if message.route == "old":
            await dormant.wait()
            async with chat.transfer("new"):
                moving.set()
                await until(lambda: is_closing(pool))
            raise RetryLater(0)

    sink, dormant, moving = Recorder(follow), asyncio.Event(), asyncio.Event()
    async with make_pool(sink=sink, shutdown_grace_s=60) as pool:
        chat = pool.session("chat", route="old")
        await chat.ask("hi")
        await chat.suspend()
        await chat.wait_dormant()  # The pool then has only the send to wait for.
        dormant.set()
        await moving.wait()
    assert [(message.route, message.text) for message in sink.sent] == [("new", "echo: hi")]


async def test_a_closing_pool_does_not_wait_for_messages_that_a_transfer_holds(make_pool):
    async def move_for_ever():
        async with chat.transfer("new"):
            await chat.ask("hi")
            held.set()
            await hang()

    held = asyncio.Event()
    async with (
        asyncio.timeout(PATIENCE_S),
        make_pool(sink=Recorder(), shutdown_grace_s=3600) as pool,
    ):
        chat = pool.session("chat", route="old")
        await chat.configure({})
        moving = asyncio.create_task(move_for_ever())
        await held.wait()
    moving.cancel()

    async with make_pool(sink=(sink := Recorder())):
        await until(lambda: sink.sent)
    assert [(message.route, message.text) for message in sink.sent] == [("old", "echo: hi")]


async def test_a_sink_that_the_closing_pool_refuses_is_called_again_by_the_next(make_pool):
    class FollowsUp(Recorder):
        async def turn_ended(self, reply, route):
            await closing.wait()
            await pool.session("admin").submit(f"{reply.turn_id} ended", turn_id="note")

    closing = asyncio.Event()
    async with make_pool(sink=FollowsUp(), shutdown_grace_s=60) as pool:
        await pool.session("chat").ask("hi", turn_id="t")
        closing.set()
    async with make_pool(sink=FollowsUp()) as pool:
        await until(pool.session("admin").turns)
        assert (await pool.session("admin").turn("note")).text == "echo: t ended"


async def test_events_of_a_closed_pool_end_at_once(make_pool):
    async with make_pool() as pool:
        pass
    assert [event async for event in pool.events()] == []


async def test_a_prompt_that_comes_during_a_delete_starts_afresh_after_it(make_pool):
    async with make_pool(sink=(sink := gated())) as pool:
        chat = pool.session("chat")
        await chat.ask("old")
        deleting = asyncio.create_task(chat.delete())
        await until(lambda: is_closed(chat))
        asking = asyncio.create_task(chat.ask("{{recall}}", turn_id="new"))
        await pool.session("other").ask("by now, that prompt has come")
        sink.gate.set()
        await deleting
        assert (await asking).text == (await chat.turn("new")).text == "(nothing)"


async def test_a_delete_waits_for_no_retry_and_outlasts_its_caller(make_pool):
    async with make_pool(sink=(sink := failing("old", error=RetryLater(600)))) as pool:
        chat = pool.session("chat")
        await chat.ask("old")
        await until(lambda: sink.offered)
        deleting = asyncio.create_task(chat.delete())
        await asyncio.sleep(0)
        deleting.cancel()

        async def is_erased():
            return not await chat.turns()

        await until(is_erased)


async def test_the_sink_that_a_delete_waits_for_is_refused_and_not_left_waiting(make_pool):
    async def submit_when_closed(_):
        await until(lambda: is_closed(chat))
        with pytest.raises(InvalidRequest, match="being deleted"):
            await chat.submit("more")

    async with make_pool(sink=(sink := Recorder(submit_when_closed)), send_timeout_s=600) as pool:
        chat = pool.session("chat")
        await chat.ask("hi")
        await chat.delete()
    assert sink.texts == ["echo: hi"]


async def test_a_closed_conversations_message_never_goes_to_the_next(make_pool):
    async with make_pool(sink=failing("secret")) as pool:
        assert statuses(await pool.session("chat", route="first").send("secret")) == ["failed"]
        await pool.session("chat").close()
        await pool.session("chat", route="second").send("hello")
        with pytest.raises(HandleNotFound, match="was closed"):
            await pool.session("chat").resend("m1")


async def is_closing(pool):
    try:
        await pool.session("probe").configure({})
    except PoolClosed:
        return True
    return False


async def is_closed(chat):
    return await chat.info() is None
