"""Bots, nodes and servers are killed, frozen and cut off, and nothing is lost or run again."""

import asyncio
import shutil
import signal
from functools import partial

import pytest

from tests.support import nats_servers
from tests.support.cluster import Proxy, hanging_bot, posted, prompts_run
from tests.support.processes import frozen
from tests.support.sinks import Recorder
from tests.support.waiting import PATIENCE_S, speaking, until
from worker_pool.cluster import Cluster, NodeDown


async def streamed(turn):
    text = ""
    async for step in turn.stream():
        text = "" if step.kind == "reset" else text + step.text
    return text


async def test_a_bot_is_killed_in_mid_send_and_in_mid_approval(
    make_node, make_cluster, shared_server, name
):
    async with make_node("a"), make_cluster() as operator:
        sending, asking = operator.session("sending"), operator.session("asking")
        async with hanging_bot(shared_server.url, name) as next_line:
            await sending.submit("one")
            key = (await next_line())["key"]
            turn = await asking.submit("two {{tool:ls}}")
            approval = (await next_line())["approval"]
        asked = []

        async def approver(request):
            asked.append(request.id)
            return True

        async with make_cluster(sink=(sink := Recorder()), approver=approver):
            await turn.deliveries()
            await until(lambda: len(sink.sent) == 2)
        assert asked == [approval]
        assert sorted((m.text, m.redelivered, m.key == key) for m in sink.sent) == [
            *(("echo: one", True, True), ("echo: two", False, False))
        ]
        assert (await prompts_run(sending), await prompts_run(asking)) == (["one"], ["two"])


async def test_two_bots_create_one_session_at_once_and_share_its_replies(make_node, make_cluster):
    sink = Recorder()
    async with (
        make_node("a"),
        make_node("b"),
        make_cluster(sink=sink) as one,
        make_cluster(sink=sink) as other,
    ):
        # The first bot now sees less room on `a`, so the two choose different nodes.
        await other.session("unknown").info()
        await one.session("first").configure(None)
        for id in "xyz":
            asks = [one.session(id).ask("one"), other.session(id).ask("other")]
            repeats = [bot.session(id).ask("both", turn_id="t") for bot in (one, other)]
            await asyncio.gather(*asks, *repeats)
            assert sorted(await prompts_run(one.session(id))) == ["both", "one", "other"]
        assert sum(node.sessions for node in await one.nodes()) == 4
        await until(lambda: len(sink.ended) == 12)
        assert len(sink.sent) == 12


async def has_unsent(cluster):
    return any(info.unsent for info in await cluster.sessions())


async def test_a_node_is_killed_upgraded_and_frozen(node_process, make_cluster):
    async with node_process("a") as node, make_cluster(sink=(sink := Recorder())) as cluster:
        chat, turns = cluster.session("chat"), []
        for number in signal.SIGKILL, signal.SIGTERM:
            await speaking(running := await chat.submit(f"{number.name} {{{{slow:0.5}}}}"))
            turns += [running, await chat.submit("queued")]
            reply, shown = asyncio.ensure_future(running), asyncio.create_task(streamed(running))
            await node.stop(number)
            meanwhile = asyncio.create_task(chat.submit("meanwhile"))
            await node.start()
            turns.append(await meanwhile)
            assert (await reply).text == await shown == f"echo: {number.name}"
            await turns[-1]

        with frozen(node.process.pid):
            async with make_cluster(node_timeout_s=0.1) as impatient:
                with pytest.raises(NodeDown, match=r"may have got the call.*'frozen'"):
                    await impatient.session("chat").submit("frozen", turn_id="frozen")
        turns.append(await chat.submit("frozen", turn_id="frozen"))

        words = ["SIGKILL", "queued", "meanwhile", "SIGTERM", "queued", "meanwhile", "frozen"]
        await turns[-1].deliveries()
        assert posted(sink) == [f"echo: {word}" for word in words]
        assert await prompts_run(chat) == words


async def test_a_node_attaches_to_the_turn_that_it_left_running(make_node, make_cluster):
    async with make_cluster() as cluster:
        chat = cluster.session("chat")
        async with make_node("a") as node:
            node.pool.on_exit = "detach"
            await speaking(turn := await chat.submit("{{work:600}}"))
            before = await chat.info()
        async with make_node("a"):
            await speaking(turn)
            assert (await chat.info()).cli_pid == before.cli_pid
            await turn.cancel()
            assert (await turn).error.code == "stopped"


async def test_a_send_that_a_restart_of_its_node_cuts_is_posted_once(make_node, make_cluster):
    async with make_cluster() as cluster:
        async with make_node("a"):
            sending = asyncio.create_task(cluster.session("chat").send("once"))
            await until(lambda: has_unsent(cluster))
        async with make_node("a"), make_cluster(sink=(sink := Recorder())):
            assert [one.status for one in await sending] == ["sent"]
    assert sink.texts == ["once"]


async def test_the_server_is_killed_and_then_loses_its_disk(node_process, name, tmp_path):
    sink = Recorder()
    with nats_servers.running(tmp_path) as [server]:
        async with (
            node_process("a", server.url),
            node_process("b", server.url) as b,
            Cluster(server.url, name=name, sink=sink, node_timeout_s=PATIENCE_S) as cluster,
        ):
            chats = [cluster.session(id) for id in ("x", "y")]
            turns = [await chat.submit("before {{slow:0.3}}") for chat in chats]
            assert [(await chat.info()).node for chat in chats] == ["a", "b"]
            server.kill()
            during = [asyncio.create_task(chat.ask("during")) for chat in chats]
            server.start()
            replies = await asyncio.gather(*turns, *during)
            assert [reply.text for reply in replies] == ["echo: before"] * 2 + ["echo: during"] * 2

            await b.stop()
            server.kill()
            shutil.rmtree(server.store)
            server.start()
            assert (await chats[0].ask("after")).text == "echo: after"
            # Node `a` can't know that `y` exists, so it must not start it afresh.
            async with Cluster(server.url, name=name, node_timeout_s=0.5) as newcomer:
                with pytest.raises(NodeDown, match="waits for node 'b'"):
                    await newcomer.session("y").ask("too early")
            await b.start()
            assert await prompts_run(chats[1]) == ["before", "during"]
            await until(lambda: len(posted(sink)) == 5)


async def test_the_server_forgets_a_move_that_it_had_acknowledged(make_node, name, tmp_path):
    with nats_servers.running(tmp_path) as [server]:
        bot = partial(Cluster, server.url, name=name, sink=Recorder())
        async with make_node("a", url=server.url):
            async with bot() as cluster:
                await cluster.session("chat").ask("before")
                async with make_node("b", url=server.url):
                    with frozen(server.process.pid):
                        shutil.copytree(server.store, tmp_path / "earlier")
                    await cluster.drain_node("a")
                    await cluster.session("chat").ask("after", turn_id="t")
            server.kill()
            shutil.rmtree(server.store)
            shutil.move(tmp_path / "earlier", server.store)
            server.start()
            async with bot(node_timeout_s=2) as cluster:
                with pytest.raises(NodeDown, match="out of date"):
                    await cluster.session("chat").ask("after", turn_id="t")
            async with make_node("b", url=server.url), bot() as cluster:
                await cluster.session("chat").ask("after", turn_id="t")
                assert await prompts_run(cluster.session("chat")) == ["before", "after"]


async def test_a_node_is_cut_off_and_comes_back_unless_it_was_evicted(
    node_process, make_node, make_cluster, shared_server
):
    async with (
        Proxy(shared_server) as proxy,
        node_process("a", proxy.url) as node,
        make_cluster(sink=(sink := Recorder())) as cluster,
    ):
        chat = cluster.session("chat")
        await speaking(running := await chat.submit("running {{slow:0.3}}"))
        async with make_node("b"):
            proxy.cut()
            meanwhile = asyncio.create_task(chat.ask("meanwhile"))
            assert [one.up for one in await cluster.nodes()] == [False, True]
            proxy.mend()
            assert (await running).text == "echo: running"
            await chat.turn((await meanwhile).turn_id).deliveries()
            assert posted(sink) == ["echo: running", "echo: meanwhile"]

            await until(lambda: len(sink.ended) == 2)
            await chat.suspend()
            proxy.cut()
            await cluster.evict_node("a")
            proxy.mend()
            assert await node.exit_code() == 1 and "was evicted" in node.log
            assert await prompts_run(chat) == ["running", "meanwhile"]
