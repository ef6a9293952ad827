"""What a pool with a sink left waits for a sink, and is split for the sink that comes."""

import asyncio

from tests.support.delivery import delivered, failing, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import speaking, until
from worker_pool import RetryLater


async def test_a_pool_with_no_sink_keeps_the_replies_of_a_pool_with_one(make_pool, caplog):
    flooded = failing("echo", error=RetryLater(600))
    async with make_pool(sink=flooded, on_exit="detach") as pool:
        chat = pool.session("chat")
        await chat.ask("one", turn_id="1")
        await speaking(await chat.submit("two {{slow:1}}"))
        await chat.submit("three and four", turn_id="3")
        await until(lambda: flooded.offered)
        assert (await chat.info()).unsent >= 1

    async with make_pool() as pool:
        chat = pool.session("chat")
        assert (await chat.turn("3")).text == "echo: three and four"
        assert await chat.turn("1").deliveries() == []
        assert await delivered(chat, "the operator's own") == ["sent"]
        await chat.suspend()
        assert [info.unsent for info in (await chat.info(), *await pool.sessions())] == [3, 3]
    assert "they wait until a pool has one" in caplog.text

    sink = Recorder()
    sink.max_chars = 12
    async with make_pool(sink=sink) as pool:
        await until(lambda: len(sink.ended) == 3)
        assert statuses(await pool.session("chat").turn("3").deliveries()) == ["sent", "sent"]
        assert (await pool.session("chat").info()).unsent == 0
    assert sink.texts == ["echo: one", "echo: two", "echo: three ", "and four"]


async def test_a_text_is_split_for_the_listener_that_takes_it(make_pool):
    class Remote(Recorder):
        async def wait_for_listener(self):
            await connected.wait()

    sink, connected = Remote(), asyncio.Event()
    async with make_pool(sink=sink) as pool:
        chat = pool.session("chat")
        turn = await chat.submit("one two")
        await turn
        sending = asyncio.create_task(chat.send("three four"))

        async def both_wait():
            return (await chat.info()).unsent == 2

        await until(both_wait)
        sink.max_chars = 6
        connected.set()
        assert (len(await turn.deliveries()), len(await sending)) == (3, 2)
    assert sink.texts == ["echo: ", "one ", "two", "three ", "four"]
    assert [(one.part, one.parts) for one in sink.sent[2:]] == [(3, 3), (1, 2), (2, 2)]
