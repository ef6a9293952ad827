"""A node that restarts during a call, or just after it, neither repeats nor forgets the call."""

import asyncio
import signal

import pytest

from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool.cluster import NodeDown
from worker_pool.cluster._peers import NoResponse


async def test_a_close_is_not_repeated_on_the_next_conversation(node_process, make_cluster):
    is_sending, may_send = asyncio.Event(), asyncio.Event()

    class Slow(Recorder):
        async def send(self, message):
            is_sending.set()
            await may_send.wait()

    async with node_process("a") as node, make_cluster(sink=Slow()) as cluster:
        chat = cluster.session("chat")
        await chat.ask("old")
        await is_sending.wait()
        closing = asyncio.create_task(chat.close())

        async def is_closed():
            return await chat.info() is None

        await until(is_closed)
        await chat.ask("new")
        await node.stop()
        may_send.set()
        await node.start()
        with pytest.raises(NodeDown, match="may have done"):
            await closing
        assert (await chat.ask("{{recall}}")).text == "new"


async def test_a_transfer_reaches_the_snapshot_though_its_node_restarts(
    node_process, make_node, make_cluster
):
    async with node_process("a") as node, make_cluster(sink=(sink := Recorder())) as cluster:
        chat = cluster.session("chat", route="old")
        await (await chat.submit("hello")).deliveries()
        await chat.suspend()
        async with chat.transfer("new"):
            pass
        await node.stop()
        await node.start()

        async def owes_no_snapshot():
            home, _ = await cluster._link().directory.home("chat")
            return not home.stale

        await until(owes_no_snapshot)
        await node.stop()
        async with make_node("b"):
            await cluster.evict_node("a")
            await (await cluster.session("chat").submit("private")).deliveries()
    assert sink.sent[-1].route == "new"


async def test_a_transfer_whose_answer_is_lost_is_not_called_undone(node_process, make_cluster):
    async with node_process("a") as node, make_cluster() as cluster:
        await (chat := cluster.session("chat", route="old")).ask("hello")
        peers = cluster._link().peers
        request = peers.request

        async def lose_the_commits_answer(name, head, body):
            response = await request(name, head, body)
            if b'"commit"' not in body:
                return response
            peers.request = request
            await node.stop(signal.SIGKILL)
            await node.start()
            raise NoResponse("the answer was lost")

        peers.request = lose_the_commits_answer
        async with chat.transfer("new"):
            pass
        assert (await chat.info()).route == "new"
