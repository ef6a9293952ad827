"""Bots, nodes and servers are killed, frozen and cut off, and nothing is lost or run again."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from tests.support import nats_servers
from tests.support.cluster import ROOT, Proxy, hanging_bot
from tests.support.processes import frozen
from tests.support.sinks import Recorder
from tests.support.waiting import speaking, until
from worker_pool.cluster import Cluster, NodeDown


async def prompts_run(chat):
    """Return the prompts that have reached the session's CLI, as its transcript has them."""
    reply = await chat.ask("{{recall}}")
    assert not reply.context_lost
    return [line.split(" {{")[0] for line in reply.text.splitlines() if line != "{{recall}}"]


def posted(sink):
    """Return the texts that a platform shows if it drops repeats by key. Each must be marked."""
    first = {}
    for message in sink.sent:
        assert message.key not in first or message.redelivered
        first.setdefault(message.key, message.text)
    return [text for text in first.values() if text.startswith("echo")]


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


async def test_a_node_is_killed_upgraded_and_frozen(node_process, make_cluster):
    async with node_process("a") as node, make_cluster(sink=(sink := Recorder())) as cluster:
        chat, turns = cluster.session("chat"), []
        for number in signal.SIGKILL, signal.SIGTERM:
            await speaking(running := await chat.submit(f"{number.name} {{{{slow:0.5}}}}"))
            turns += [running, await chat.submit("queued")]
            reply = asyncio.ensure_future(running)
            await node.stop(number)
            meanwhile = asyncio.create_task(chat.submit("meanwhile"))
            await node.start()
            turns.append(await meanwhile)
            assert (await reply).text == f"echo: {number.name}"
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


async def test_the_server_is_killed_and_then_loses_its_disk(node_process, name, tmp_path):
    with nats_servers.running(tmp_path) as [server]:
        async with (
            node_process("a", server.url),
            node_process("b", server.url) as b,
            Cluster(server.url, name=name, sink=(sink := Recorder())) as cluster,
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


UPLOAD, OFFER = rb"PUB \$O\.\S+-snapshots\.C\.", rb'"operation":"arrive"'
DOWNLOAD, WRITE = rb"CONSUMER\.CREATE\.OBJ_", rb"HPUB \$KV\.\S+\.home\."
STEPS = {
    "the source uploads": ("source", "source", UPLOAD, 1),
    "the source offers": ("source", "source", OFFER, 1),
    "the target downloads": ("target", "target", DOWNLOAD, 1),
    "the target claims": ("target", "target", WRITE, 1),
    "the target has claimed": ("target", "target", WRITE, 2),
    "the source has lost the session": ("source", "target", WRITE, 2),
}
"""Each step has its victim, the node to watch, and a message with the count at which to kill."""


async def test_a_kill_at_each_step_of_a_move_leaves_one_home(
    node_process, make_cluster, shared_server
):
    def kill_at(victim, watched, pattern, count):
        def on_sent(data):
            nonlocal count
            if count > 0 and (count := count - len(re.findall(pattern, data))) <= 0:
                nodes[victim].process.kill()
                nodes[victim].process.wait()
                proxies[victim].cut()

        proxies[watched].on_sent = on_sent

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        proxies = {name: await enter(Proxy(shared_server)) for name in "ab"}
        nodes = {name: await enter(node_process(name, proxies[name].url)) for name in "ab"}
        cluster = await enter(make_cluster(sink=(sink := Recorder())))
        chat, words = cluster.session("chat"), []
        for step, (victim, watched, pattern, count) in STEPS.items():
            words.append(step)
            await chat.ask(step)
            await until(lambda: len(sink.ended) >= len(words))
            await chat.suspend()
            source = (await chat.info()).node
            roles = {"source": source, "target": "b" if source == "a" else "a"}
            if (await cluster.nodes())["ab".index(roles["target"])].draining:
                await nodes[roles["target"]].stop()  # A restart ends its drain.
                await nodes[roles["target"]].start()
            kill_at(victim := roles[victim], roles[watched], pattern, count)
            draining = asyncio.create_task(cluster.drain_node(source))
            assert await nodes[victim].exit_code() == -signal.SIGKILL
            proxies[victim].mend()
            await nodes[victim].start()
            await draining
            assert {one.name: one.sessions for one in await cluster.nodes()} == {
                source: 0,
                roles["target"]: 1,
            }, step
        assert await prompts_run(chat) == words
        assert posted(sink) == [f"echo: {word}" for word in words]


def test_a_short_storm_with_moves_finds_no_fault(tmp_path, state_dir):
    command = [sys.executable, "-P", "-m", "scripts.experiments.chaos", "--cluster"]
    command += ["--turns=30", "--kills=6", "--sessions=4"]
    env = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) moves", done.stdout)[1]) > 0
