"""Snapshots survive what they should, leave nothing after a delete, and stop no turn."""

import asyncio
import hashlib
import os
import re
import signal
import threading
from pathlib import Path

import nats
import pytest

from tests.support import nats_servers
from tests.support.cluster import Proxy, prompts_run, stored_bytes
from tests.support.sinks import Recorder
from tests.support.waiting import PATIENCE_S, until
from worker_pool._store import archive
from worker_pool.cluster import Cluster, NodeDown

MB = 1024 * 1024
CHUNK = re.compile(rb"PUB \$O\.\S+-snapshots\.C\.")


async def with_file(chat, size):
    await chat.ask("walnut")
    Path((await chat.info()).cwd, "file").write_bytes(os.urandom(size))
    return chat


def after_chunks(proxy, count, act):
    def on_sent(data):
        nonlocal count
        if count > 0 and (count := count - len(CHUNK.findall(data))) <= 0:
            act()

    proxy.on_sent = on_sent


@pytest.mark.parametrize("blow", ["sigterm", "partition"])
async def test_a_delete_leaves_nothing_of_an_upload_that_was_cut_short(
    blow, node_process, make_node, make_cluster, shared_server, name
):
    async with (
        Proxy(shared_server, 4 * MB) as proxy,
        node_process("a", proxy.url) as node,
        make_cluster(sink=Recorder()) as cluster,
    ):
        chat = await with_file(cluster.session("chat"), 8 * MB)
        sample = Path((await chat.info()).cwd, "file").read_bytes()[100_000:100_016]
        after_chunks(proxy, 5, node.process.terminate if blow == "sigterm" else proxy.cut)
        suspending = asyncio.create_task(chat.suspend())
        await until(lambda: proxy.is_cut or node.process.poll() is not None)
        suspending.cancel()
        await node.stop(signal.SIGKILL)
        assert await stored_bytes(shared_server.url, name) > 100_000
        async with make_node("b"):
            await cluster.evict_node("a")
            await chat.delete()
            assert await stored_bytes(shared_server.url, name) == 0
    blocks = shared_server.store.glob(f"**/OBJ_{name}-*/msgs/*.blk")
    assert not any(sample in block.read_bytes() for block in blocks)


async def test_a_killed_node_leaves_no_prompt_or_file_in_nats(
    node_process, make_cluster, shared_server, name
):
    async with (
        Proxy(shared_server) as proxy,
        node_process("a", proxy.url) as node,
        make_cluster(sink=Recorder()) as cluster,
    ):
        chat = await with_file(cluster.session("chat"), 2 * MB)
        proxy.bytes_per_s, sent = 4 * MB, []
        proxy.on_sent = sent.append
        exporting = asyncio.create_task(chat.export(node.folder / "archive"))
        await until(lambda: sum(map(len, sent)) > MB)
        exporting.cancel()
        await node.stop()
        proxy.bytes_per_s = 1000 * MB
        await node.start()
        await chat.delete()
        assert await stored_bytes(shared_server.url, name) == 0


async def test_the_buckets_of_the_last_release_are_read_and_cleaned(
    make_node, make_cluster, shared_server, name, tmp_path
):
    """That release stored a snapshot with the client's own object store, as this test does."""
    async with await nats.connect(shared_server.url) as client, make_cluster() as cluster:
        async with make_node("a"):
            await (chat := cluster.session("chat")).ask("walnut")
            await chat.suspend()
        bucket, key = f"{name}-snapshots", hashlib.sha256(b"chat").hexdigest()[:32]
        objects = await (js := client.jetstream()).object_store(bucket)
        await objects.put(key, (await objects.get(key)).data)
        whole = await stored_bytes(shared_server.url, name)
        await js.publish(f"$O.{bucket}.C.{'X' * 22}", b"the start of an upload that was cut short")
        async with make_node("b"):

            async def is_cleaned():
                return await stored_bytes(shared_server.url, name) == whole

            await until(is_cleaned)
            await cluster.evict_node("a")
            assert (await chat.ask("{{recall}}")).text == "walnut"
            await chat.delete()
            assert await stored_bytes(shared_server.url, name) == 0


async def test_a_large_work_folder_is_left_out_and_the_conversation_is_kept(
    make_node, make_cluster
):
    async with make_cluster(sink=(sink := Recorder())) as cluster:
        async with make_node("a"):
            await (chat := await with_file(cluster.session("chat"), 10)).suspend()
            assert (await chat.info()).snapshot == "whole"
            os.truncate(Path((await chat.info()).cwd, "file"), 65 * MB)
            await chat.ask("almond")
            await until(lambda: len(sink.ended) == 2)
            await chat.suspend()
            assert [one.snapshot for one in await cluster.sessions()] == ["conversation"]
        async with make_node("b"):
            await cluster.evict_node("a")
            assert await prompts_run(chat) == ["walnut", "almond"]
            assert os.listdir((await chat.info()).cwd) == []


@pytest.mark.parametrize(
    "limit",
    [
        "jetstream { max_file_store: 3MB }",
        "accounts { A { jetstream { max_file: 3MB }, users [{user: u}] } }\nno_auth_user: u",
    ],
    ids=["server", "account"],
)
async def test_a_full_jetstream_stops_no_turn(limit, make_node, name, tmp_path):
    (config := tmp_path / "nats.conf").write_text(limit)
    with nats_servers.running(tmp_path, config=config) as [server]:
        async with (
            make_node("a", url=server.url),
            Cluster(server.url, name=name, sink=(sink := Recorder()), node_timeout_s=10) as cluster,
            await nats.connect(server.url) as client,
        ):
            chats = [await with_file(cluster.session(id), MB) for id in ("first", "second")]
            # A delivery after a snapshot would have it taken again, for which there is no room.
            await until(lambda: len(sink.ended) == 2)
            await cluster.suspend_all()
            await (await with_file(chats[0], 2 * MB)).suspend()
            assert [(await chat.info()).snapshot for chat in chats] == ["outdated", "whole"]

            js = client.jetstream()
            await js.add_stream(name="other", subjects=["other"])

            async def fill():
                for size in 100_000, 1000, 1:
                    with pytest.raises(nats.js.errors.APIError):
                        while True:
                            await js.publish("other", bytes(size))

            await fill()
            files = [("photo", bytes(3 * MB))]
            reply = await cluster.session("new").ask("{{files}}", files=files)
            assert str(3 * MB) in reply.text
            assert len((await chats[1].ask("{{big:1500}}")).text) > MB
            assert None in [(await chat.info()).snapshot for chat in chats]
            await fill()
            for chat in chats:
                await chat.delete()
            assert await stored_bytes(server.url, name) < 100_000
            await (chat := cluster.session("new")).suspend()
            assert (await chat.info()).snapshot == "whole"


async def test_a_drain_over_a_slow_link_ends(make_node, make_cluster, shared_server):
    """The link is too slow for any fixed deadline that assumes a megabyte a second."""
    size, speed = 800_000, 70_000
    async with (
        Proxy(shared_server) as proxy,
        make_node("a"),
        make_cluster(sink=Recorder()) as cluster,
    ):
        chat = await with_file(cluster.session("chat"), size)
        async with make_node("b", url=proxy.url):
            proxy.bytes_per_s = speed
            await cluster.drain_node("a")
            proxy.bytes_per_s = 1000 * MB
            assert Path((await chat.info()).cwd, "file").stat().st_size == size
            assert await prompts_run(chat) == ["walnut"]


async def test_a_slow_move_lets_a_prompt_in_and_then_goes_on(
    make_node, make_cluster, shared_server, monkeypatch
):
    monkeypatch.setattr("worker_pool.cluster._node.moves.HOLD_PROMPTS_S", 0.5)
    async with (
        Proxy(shared_server) as proxy,
        make_node("a"),
        make_cluster(sink=Recorder()) as cluster,
    ):
        chat, sent = await with_file(cluster.session("chat"), 8 * MB), []
        async with make_node("b", url=proxy.url):
            proxy.bytes_per_s, proxy.on_sent = 200_000, sent.append
            draining = asyncio.create_task(cluster.drain_node("a"))
            await until(lambda: b"next_by_subj" in b"".join(sent))
            await asyncio.wait_for(chat.ask("almond"), 15)
            proxy.bytes_per_s = 1000 * MB
            await draining
            assert await prompts_run(chat) == ["walnut", "almond"]
            assert (await chat.info()).node == "b"


async def test_a_drain_whose_target_never_gets_the_archive_fails(
    make_node, make_cluster, shared_server, name, monkeypatch
):
    monkeypatch.setattr("worker_pool.cluster._node.node.PEER_TIMEOUT_S", 1)
    async with (
        make_node("a"),
        make_cluster(sink=Recorder()) as cluster,
        await nats.connect(shared_server.url) as client,
    ):
        chat = await with_file(cluster.session("chat"), 10)

        async def lose_snapshots(_):
            await client.jetstream().purge_stream(f"OBJ_{name}-snapshots")

        await client.subscribe(f"$O.{name}-snapshots.M.>", cb=lose_snapshots)
        async with Proxy(shared_server, 20_000) as proxy, make_node("b", url=proxy.url):
            with pytest.raises(NodeDown, match="did not move"):
                await asyncio.wait_for(cluster.drain_node("a"), 20)
        assert await prompts_run(chat) == ["walnut"]


async def test_a_prompt_does_not_wait_for_a_snapshot_which_is_taken_again_later(
    make_node, make_cluster, monkeypatch
):
    writing, may_write, add_file = threading.Event(), threading.Event(), archive._add_file

    def slow_disk(*args):
        writing.set()
        may_write.wait()
        add_file(*args)

    monkeypatch.setattr(archive, "_add_file", slow_disk)
    async with make_cluster(sink=Recorder()) as cluster:
        chat = cluster.session("chat")
        async with make_node("a") as node:
            await chat.ask("walnut")
            await node.pool.session("chat").suspend()
            await until(writing.is_set)
            try:
                async with asyncio.timeout(PATIENCE_S):
                    await chat.ask("almond")
                assert (await chat.info()).snapshot is None
            finally:
                may_write.set()
            await chat.suspend()
            await until(lambda: _has_snapshot(chat))
        async with make_node("b"):
            await cluster.evict_node("a")
            assert "almond" in [entry.text for entry in await chat.history()]


async def _has_snapshot(chat):
    return (await chat.info()).snapshot
