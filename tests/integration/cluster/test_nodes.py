"""Placement, draining, snapshots and eviction, with the nodes in this process."""

import asyncio
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nats
import pytest

from tests.support.backlog import leave_backlog
from tests.support.cluster import stored_bytes
from tests.support.delivery import files_with
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, speaking, until
from worker_pool import Demo, InvalidRequest, Limits, Pool, PoolError
from worker_pool.cluster import Cluster, NodeDown, NodeInfo


async def homes(cluster):
    return {info.id: info.node for info in await cluster.sessions(memory=False)}


async def test_a_new_session_goes_to_the_node_that_has_its_agent_and_the_most_room(
    make_node, make_cluster
):
    async with (
        make_node("a", {"demo": Demo(), "rare": Demo()}, max_live=2),
        make_node("b", max_live=3),
        make_cluster(node_timeout_s=1) as cluster,
    ):
        await cluster.session("roomy").wake()
        await cluster.session("special", agent="rare").configure(None)
        assert await homes(cluster) == {"roomy": "b", "special": "a"}
        assert (await cluster.session("roomy").info()).node == "b"
        assert await cluster.nodes() == [
            NodeInfo("a", up=True, draining=False, live=0, sessions=1),
            NodeInfo("b", up=True, draining=False, live=1, sessions=1),
        ]
        [first] = await cluster.sessions(limit=1)
        assert [info.id for info in await cluster.sessions(after=first.id)] == ["roomy"]
        with pytest.raises(InvalidRequest, match="there is no node 'c'"):
            await cluster.drain_node("c")
        with pytest.raises(InvalidRequest, match="is up"):
            await cluster.evict_node("a")
        with pytest.raises(PoolError, match="rare"):
            await cluster.drain_node("a")
        assert [node.draining for node in await cluster.nodes()] == [False, False]


async def test_a_compact_creates_its_session_as_any_prompt_does(make_node, make_cluster):
    async with (
        make_node("a", {"demo": Demo(), "rare": Demo()}, max_live=1),
        make_node("b"),
        make_cluster() as cluster,
    ):
        await (await cluster.session("chat", agent="rare", route="room").compact())
        [info] = await cluster.sessions(memory=False)
        assert (info.node, info.agent, info.route) == ("a", "rare", "room")
        assert (await cluster.session("chat").info()).node == "a"


async def test_a_sink_whose_wait_for_a_listener_fails_still_gets_replies(make_node, make_cluster):
    class Failing(Recorder):
        async def wait_for_listener(self):
            raise ConnectionError

    async with make_node("a"), make_cluster(sink=(sink := Failing())) as cluster:
        await cluster.session("chat").ask("one")
        await until(lambda: sink.texts == ["echo: one"])


async def test_a_drain_moves_every_kind_of_session_and_cuts_no_turn(
    make_node, make_cluster, tmp_path
):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    async with make_node("a", background_grace_s=0.1), make_cluster() as cluster:
        busy, closed, background = map(cluster.session, ["busy", "closed", "background"])
        await busy.ask("walnut", turn_id="first")
        (Path((await busy.info()).cwd) / "notes.txt").write_text("kept")
        later = await busy.submit("later", not_before=tomorrow)
        await closed.ask("almond")
        await closed.close()
        await background.ask("{{background:1000}}")
        with pytest.raises(InvalidRequest, match="no other node"):
            await cluster.drain_node("a")
        async with make_node("b"):
            await speaking(running := await busy.submit("running {{slow:0.5}}"))
            waiting_for_later = asyncio.ensure_future(later)
            await cluster.drain_node("a")
            assert await homes(cluster) == {"busy": "b", "background": "b"}
            assert (await running).text == "echo: running"
            assert (await busy.ask("again", turn_id="first")).text == "echo: walnut"
            reply = await busy.ask("{{recall}}")
            assert (reply.text, reply.context_lost) == ("walnut\nrunning {{slow:0.5}}", False)
            assert (Path((await busy.info()).cwd) / "notes.txt").read_text() == "kept"
            assert (await closed.history())[0].text == "almond"
            assert not waiting_for_later.done()
            await later.cancel()
            assert (await waiting_for_later).error.code == "stopped"
            await cluster.session("new").configure(None)
            assert (await cluster.nodes())[0] == NodeInfo("a", True, True, live=0, sessions=0)
            assert files_with("walnut", tmp_path / "a") == []

            # No bot had a sink so far, so the replies have waited, and moved with their sessions.
            async with make_cluster(sink=(sink := Recorder())):
                await until(lambda: len(sink.sent) == 5)
            assert len({message.key for message in sink.sent}) == 5


async def test_sessions_of_an_evicted_node_go_on_from_their_snapshots(
    make_node, make_cluster, tmp_path
):
    async with make_cluster(sink=Recorder(), node_timeout_s=10) as cluster:
        exact, behind, unsaved = map(cluster.session, ["exact", "behind", "unsaved"])
        async with make_node("a") as node:
            for chat in exact, behind:
                await (await chat.submit("walnut")).deliveries()
                await chat.suspend()
            for chat in behind, cluster.session("unsaved", route="room"):
                await chat.ask("almond")
            await cluster.session("deleted").send("hello")
            await cluster.session("deleted").delete()
            node.pool.on_exit = "detach"
        async with make_node("b"):
            async with make_cluster(node_timeout_s=0.1) as impatient:
                with pytest.raises(NodeDown, match="node 'a' is not connected"):
                    await impatient.session("exact").ask("Nobody takes over by a timer.")
            assert [node.up for node in await cluster.nodes()] == [False, True]
            await cluster.evict_node("a")
            assert await homes(cluster) == dict.fromkeys(["exact", "behind", "unsaved"], "b")
            assert (await unsaved.info()).route == "room"
            replies = [await chat.ask("{{recall}}") for chat in (exact, behind, unsaved)]
            assert [(reply.text, reply.context_lost) for reply in replies] == [
                *(("walnut", False), ("walnut", True), ("(nothing)", True))
            ]
            with pytest.raises(InvalidRequest, match="was evicted"):
                await make_node("a").__aenter__()


async def test_suspend_waits_for_a_snapshot_that_a_call_of_the_sink_delays(
    make_node, make_cluster, shared_server, name
):
    entered, released = asyncio.Event(), asyncio.Event()

    class SlowToEnd(Recorder):
        async def turn_ended(self, reply, route):
            entered.set()
            await released.wait()

    async def snapshots_after_suspend():
        await chat.suspend()
        return await snapshots.list()

    async with make_node("a"), make_cluster(sink=SlowToEnd()) as cluster:
        chat, client = cluster.session("chat"), await nats.connect(shared_server.url)
        snapshots = await client.jetstream().object_store(f"{name}-snapshots")
        await chat.ask("walnut")
        await until(entered.is_set)
        suspending = asyncio.create_task(snapshots_after_suspend())
        await in_state(chat, "dormant")
        await chat.history()  # A suspend that did not wait would be answered before this call.
        released.set()
        assert len(await suspending) == 1
        await client.close()


async def test_a_name_belongs_to_one_state_folder(make_node, tmp_path):
    async with make_node("a"):
        with pytest.raises(InvalidRequest, match="belongs to another state folder"):
            await make_node("a", folder="empty").__aenter__()
        shutil.copytree(tmp_path / "a/state/cluster", tmp_path / "copy/state/cluster")
        with pytest.raises(InvalidRequest, match="running already"):
            await make_node("a", folder="copy").__aenter__()
    with pytest.raises(InvalidRequest, match="belongs to node 'a'"):
        await make_node("b", folder="a").__aenter__()
    async with make_node("b", folder="empty"):
        pass


async def test_a_plain_pool_becomes_a_node_and_delete_removes_the_snapshot(
    make_node, make_cluster, shared_server, name, tmp_path
):
    async with Pool(Demo(), state_dir=tmp_path / "a/state", limits=Limits()) as pool:
        await pool.session("chat").ask("walnut")
    async with make_node("a"), make_node("b"), make_cluster(sink=Recorder()) as cluster:
        chat, client = cluster.session("chat"), await nats.connect(shared_server.url)
        snapshots = await client.jetstream().object_store(f"{name}-snapshots")
        assert (await chat.ask("{{recall}}")).text == "walnut"
        await chat.suspend()
        await in_state(chat, "dormant")
        [snapshot] = await snapshots.list()
        await chat.delete()
        assert snapshot.size and await stored_bytes(shared_server.url, name) == 0
        await client.close()


async def test_a_bot_that_reaches_no_node_says_why(make_cluster):
    async with make_cluster(node_timeout_s=0.1) as cluster:
        assert await cluster.nodes() == []
        with pytest.raises(NodeDown, match="has no nodes"):
            await cluster.session("chat").ask("hello")
        burst = [cluster.session("chat").submit("hello") for _ in range(3)]
        *_, last = await asyncio.gather(*burst, return_exceptions=True)
        assert isinstance(last, NodeDown) and "was not sent" in str(last)


def test_settings_that_a_cluster_can_not_honour_are_refused():
    class OwnSplit(Recorder):
        def split(self, text, route):
            return [text]

    for servers, settings in [
        ("", {}),
        ("nats://127.0.0.1:1", {"name": "a.b"}),
        ("nats://127.0.0.1:1", {"sink": OwnSplit()}),
        ("nats://127.0.0.1:1", {"pasword": "misspelt"}),
    ]:
        with pytest.raises(InvalidRequest):
            Cluster(servers, **settings)


def test_a_plain_install_needs_no_nats():
    code = (
        "import sys; sys.modules['nats'] = None\n"
        "import worker_pool._cli.serve; from worker_pool import Pool, NodeDown; print('loaded')\n"
        "import worker_pool.cluster"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "loaded\n"
    assert 'pip install "agent-worker-pool[cluster]"' in done.stderr


async def test_replies_go_on_after_an_unforeseen_error_in_taking_them(
    make_node, make_cluster, caplog
):
    class Moody(Recorder):
        is_broken = False

        def length(self, text):
            if self.is_broken:
                raise ZeroDivisionError
            return len(text)

    async with make_node("a"), make_cluster(sink=(sink := Moody())) as cluster:
        sink.is_broken = True
        turn = await cluster.session("chat").submit("hello")
        await until(lambda: "ZeroDivisionError" in caplog.text)
        sink.is_broken = False
        await turn.deliveries()
        await cluster.session("chat").ask("again")
        await until(lambda: sink.texts == ["echo: hello", "echo: again"])


async def test_a_long_listing_comes_in_pages(make_node, make_cluster, tmp_path, monkeypatch):
    async def sessions(self, **fields):
        sizes.append(len(page := await list_sessions(self, **fields)))
        return page

    leave_backlog(tmp_path / "a/state", 5)
    sizes, list_sessions = [], Pool.sessions
    async with make_node("a"), make_cluster() as cluster:
        monkeypatch.setattr("worker_pool.cluster._client.cluster.PAGE_SIZE", 2)
        monkeypatch.setattr(Pool, "sessions", sessions)
        for limit in (None, 0, 3, 4):
            listed = [one.id for one in await cluster.sessions(limit=limit)]
            assert listed == [f"old-{index}" for index in range(5)][:limit]
    assert max(sizes) == 2
