"""Where nodes differ, or a sink or an input is unusual, a cluster still does what one pool does."""

import asyncio
import gzip
import re
import tarfile
from functools import reduce

import pytest

from tests.support.cluster import prompts_run
from tests.support.delivery import statuses
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import Demo, InvalidRequest, NoListener


async def test_an_import_and_a_restore_go_to_a_node_that_has_the_agent(
    make_node, make_cluster, tmp_path
):
    async with make_cluster(sink=Recorder()) as cluster:
        async with make_node("c", {"special": Demo()}):
            await (chat := cluster.session("chat")).ask("walnut")
            await chat.export(tmp_path / "archive")
            await chat.suspend()
        async with make_node("a"), make_node("b", {"demo": Demo(), "special": Demo()}, max_live=2):
            copy = await cluster.import_session(tmp_path / "archive", id="copy")
            await cluster.evict_node("c")
            for session in copy, chat:
                assert (await session.ask("{{recall}}")).text == "walnut"
                assert (await session.info()).node == "b"


@pytest.mark.parametrize("extra", [r"https?://\S+", r"@\w+", r"\[.*?\]\(.*?\)", r"\*\*", r"\t"])
def test_a_sink_that_counts_some_text_extra_is_refused(extra, make_cluster):
    sink = Recorder()
    sink.length = lambda text: len(text) + 20 * len(re.findall(extra, text))
    with pytest.raises(InvalidRequest, match="must count characters"):
        make_cluster(sink=sink)


async def test_a_piece_that_is_too_long_by_the_sinks_own_count_is_not_offered(
    make_node, make_cluster
):
    sink = Recorder()
    sink.max_chars, sink.length = 100, lambda text: len(text) + 100 * text.count("walnut")
    async with make_node("a"), make_cluster(sink=sink) as cluster:
        assert statuses(await cluster.session("chat").send("walnut")) == ["failed"]
        assert statuses(await cluster.session("chat").send("almond")) == ["sent"]
        assert [message.text for message in sink.offered] == ["almond"]


@pytest.mark.parametrize("maybe_received", [False, True])
async def test_a_sink_with_no_listener_gets_the_message_when_it_has_one(
    maybe_received, make_node, make_cluster
):
    listening, waits = asyncio.Event(), []

    class Leaving(Recorder):
        async def wait_for_listener(self):
            if self.offered:
                waits.append(None)
                await listening.wait()

    async def refuse(_):
        if not listening.is_set():
            raise NoListener(maybe_received=maybe_received)

    async with make_node("a"), make_cluster(sink=(sink := Leaving(refuse))) as cluster:
        sending = asyncio.create_task(cluster.session("chat").send("hello"))
        await until(lambda: waits)
        await cluster.session("other").ask("Time passes.")
        listening.set()
        assert statuses(await sending) == ["sent"]
        offers = [one.redelivered for one in sink.offered if one.text == "hello"]
        assert offers == [False, maybe_received]


async def test_deep_input_and_a_bomb_are_refused_before_they_are_sent(make_cluster, tmp_path):
    header = tarfile.TarInfo("x")
    header.size, header.type = 10**8, tarfile.GNUTYPE_LONGNAME
    (bomb := tmp_path / "bomb").write_bytes(gzip.compress(header.tobuf()))
    async with make_cluster(node_timeout_s=0.1) as cluster:
        for depth, width, cause in (101, 1, "nested more than 100"), (21, 2, "too long"):
            value = reduce(lambda inner, _, width=width: [inner] * width, range(depth), 0)
            with pytest.raises(InvalidRequest, match=f"metadata.*{cause}"):
                await cluster.session("chat").submit("hi", metadata=value)
            with pytest.raises(InvalidRequest, match=f"options.*{cause}"):
                await cluster.session("chat", options=value).wake()
        with pytest.raises(InvalidRequest, match="header has more than"):
            await cluster.import_session(bomb)


async def test_a_damaged_record_of_one_session_does_not_stop_its_node(make_node, make_cluster):
    async with make_cluster(sink=Recorder()) as cluster:
        async with make_node("a") as node:
            await cluster.session("chat").ask("walnut")
        [record] = (node.pool.state_dir / "cluster/sessions").iterdir()
        record.write_text("{")
        async with make_node("a"):
            assert await prompts_run(cluster.session("chat")) == ["walnut"]
