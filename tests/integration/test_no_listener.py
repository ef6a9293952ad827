"""A sink that nobody is listening to loses nothing, and holds up no close."""

import asyncio

import pytest

from tests.support.delivery import failing, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import PATIENCE_S, until
from worker_pool import NoListener


class Relay(Recorder):
    """Has a listener only while `connected` is set."""

    def __init__(self, on_send=None):
        super().__init__(on_send)
        self.connected, self.waits = asyncio.Event(), 0

    async def wait_for_listener(self):
        self.waits += 1
        await self.connected.wait()


async def test_items_wait_untimed_and_outlast_a_close_and_the_pool(make_pool):
    first, second = Relay(), Recorder()
    async with make_pool(sink=first, send_timeout_s=0.01, shutdown_grace_s=600) as pool:
        await pool.session("chat").ask("hi")
        await pool.session("chat").close()
    assert (first.offered, first.ended) == ([], [])
    async with make_pool(sink=second):
        await until(lambda: second.ended)
    assert [(m.text, m.redelivered) for m in second.offered] == [("echo: hi", False)]


@pytest.mark.parametrize("call", ["drain", "export"])
async def test_a_drain_or_an_export_does_not_wait_for_a_listener(make_pool, tmp_path, call):
    async with make_pool(sink=Relay(), send_timeout_s=600) as pool:
        chat = pool.session("chat")
        await chat.ask("hi")
        async with asyncio.timeout(PATIENCE_S):
            await (pool.drain() if call == "drain" else chat.export(tmp_path / "archive"))
        assert (await chat.info()).unsent == 1


async def test_a_refusal_is_no_try_and_only_a_possible_receipt_marks_a_repeat(make_pool):
    async def on_send(_):
        if len(sink.offered) < 8:
            raise NoListener(maybe_received=len(sink.offered) == 6)

    sink = Relay(on_send)
    sink.connected.set()
    async with make_pool(sink=sink) as pool:
        assert statuses(await pool.session("chat").send("a")) == ["sent"]
    assert [m.redelivered for m in sink.offered] == [False] * 6 + [True] * 2
    assert len({m.key for m in sink.offered}) == 1


@pytest.mark.parametrize("make_sink", [Relay, lambda: failing("a", error=NoListener())])
async def test_a_delete_fails_what_nobody_takes(make_pool, make_sink):
    async with make_pool(sink=make_sink()) as pool:
        chat = pool.session("chat")
        sending = asyncio.create_task(chat.send("a"))
        await until(chat.info)
        await chat.ask("hi")
        await chat.delete()
        assert statuses(await sending) == ["failed"]
        assert await chat.history() == []


async def test_a_transfer_does_not_wait_for_a_listener(make_pool):
    async with make_pool(sink=(sink := Relay())) as pool:
        chat = pool.session("chat", route="old")
        sending = asyncio.create_task(chat.send("a"))
        await until(lambda: sink.waits)
        async with chat.transfer("new"):
            pass
        sink.connected.set()
        await sending
    assert [message.route for message in sink.offered] == ["new"]


async def test_a_sink_may_set_its_own_timeout(make_pool):
    sink = Recorder(lambda _: asyncio.sleep(0.05))
    sink.call_timeout_s = 600
    async with make_pool(sink=sink, send_timeout_s=0.001) as pool:
        assert statuses(await pool.session("chat").send("a")) == ["sent"]
