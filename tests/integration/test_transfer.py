"""Moving a session to another route."""

import asyncio
import signal
import sys

import pytest

from tests.support.gate import Gate
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import InvalidRequest

HOST_THAT_DIES = """
import asyncio, os, signal, sys
from worker_pool import Demo, Pool, Sink

class Silent(Sink):
    async def send(self, message):
        pass

async def main():
    async with Pool(Demo(), state_dir=sys.argv[1], sink=Silent()) as pool:
        chat = pool.session("chat", route="old")
        await chat.wake()
        async with chat.transfer("new"):
            await chat.ask("hello")
            os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


def routed(sink):
    return [(message.route, message.text) for message in sink.sent]


async def test_turns_go_on_while_their_replies_wait_for_the_new_route(make_pool):
    sink = Recorder()
    async with make_pool(sink=sink) as pool:
        chat = pool.session("chat", route="old")
        await (await chat.submit("before")).deliveries()
        async with chat.transfer("new"):
            await chat.ask("one")
            await chat.ask("two")
            await (await pool.session("other").submit("meanwhile")).deliveries()
            assert routed(sink) == [("old", "echo: before"), ("other", "echo: meanwhile")]
        await until(lambda: len(sink.sent) == 4)
        assert routed(sink)[2:] == [("new", "echo: one"), ("new", "echo: two")]
    async with make_pool() as pool:
        assert (await pool.session("chat").info()).route == "new"


async def test_suspends_sends_and_a_second_transfer_are_refused_meanwhile(pool):
    chat = pool.session("chat")
    await chat.wake()
    async with chat.transfer("new"):
        for way in ({}, {"force": True}, {"dry_run": True}):
            assert (await chat.suspend(**way)).outcome == "session_transferring"
        assert await pool.sweep() == []
        for call in (chat.send("hello"), chat.transfer("third").__aenter__()):
            with pytest.raises(InvalidRequest, match="being transferred"):
                await call
    info = await chat.info()
    assert (info.state, info.route, info.suspend_pending_since) == ("idle", "new", None)


async def test_a_claim_that_it_refused_fires_as_it_settles(make_pool):
    gate = Gate()
    async with make_pool(approver=gate.approve) as pool:
        chat = pool.session("chat")
        held = await gate.hold(chat)
        assert (await chat.suspend(reason="rotate")).outcome == "deferred"
        async with chat.transfer("new"):
            gate.open(chat)
            await held
            assert (await chat.info()).state == "idle"
        assert (await asyncio.wait_for(chat.wait_dormant(), 30)).reason == "rotate"


async def test_an_exception_in_the_block_keeps_the_old_route(make_pool):
    sink = Recorder()
    async with make_pool(sink=sink) as pool:
        chat = pool.session("chat", route="old")
        await chat.wake()
        with pytest.raises(ConnectionError):
            async with chat.transfer("new"):
                await chat.ask("hello")
                raise ConnectionError
        assert await until(lambda: routed(sink)) == [("old", "echo: hello")]
        assert (await chat.info()).route == "old"


async def test_a_host_that_is_killed_in_the_block_keeps_the_old_route(make_pool, state_dir):
    host = await asyncio.create_subprocess_exec(sys.executable, "-c", HOST_THAT_DIES, state_dir)
    assert await host.wait() == -signal.SIGKILL
    sink = Recorder()
    async with make_pool(sink=sink) as pool:
        assert await until(lambda: routed(sink)) == [("old", "echo: hello")]
        assert (await pool.session("chat").info()).route == "old"
