"""A session that moves has exactly one home, whichever process is killed meanwhile."""

import asyncio
import re
import signal
from contextlib import AsyncExitStack

import pytest

from tests.support.cluster import Proxy, posted, prompts_run
from tests.support.sinks import Recorder
from tests.support.storm import count, run_storm
from tests.support.waiting import until

UPLOAD, OFFER = rb"PUB \$O\.\S+-snapshots\.C\.", rb'"operation":"arrive"'
DOWNLOAD, WRITE = rb'"next_by_subj"', rb"HPUB \$KV\.\S+\.home\."
STEPS = {
    "the source uploads": ("source", "source", UPLOAD, 1),
    "the source offers": ("source", "source", OFFER, 1),
    "the target downloads": ("target", "target", DOWNLOAD, 1),
    "the target claims": ("target", "target", WRITE, 1),
    "the target has claimed": ("target", "target", WRITE, 2),
    "the source has lost the session": ("source", "target", WRITE, 2),
}
"""Each step has its victim, the node to watch, and a message with the count at which to kill."""
THERE_AND_BACK = {
    "upload": ["the source uploads", "the source offers"],
    "download": ["the target downloads", "the target claims"],
    "claimed": ["the target has claimed", "the source has lost the session"],
}


@pytest.mark.parametrize("steps", THERE_AND_BACK.values(), ids=THERE_AND_BACK)
async def test_a_kill_at_each_step_of_a_move_leaves_one_home(
    steps, node_process, make_cluster, shared_server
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
        for step in steps:
            victim, watched, pattern, nth = STEPS[step]
            words.append(step)
            await chat.ask(step)
            await until(lambda: len(sink.ended) >= len(words))
            await chat.suspend()
            source = (await chat.info()).node
            roles = {"source": source, "target": "b" if source == "a" else "a"}
            if (await cluster.nodes())["ab".index(roles["target"])].draining:
                await nodes[roles["target"]].stop()  # A restart ends its drain.
                await nodes[roles["target"]].start()
            kill_at(victim := roles[victim], roles[watched], pattern, nth)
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
    result = run_storm(tmp_path, "--cluster", "--turns=30", "--kills=6", "--sessions=4")
    assert result.returncode == 0, result.stdout
    assert count(result, "moves"), result.stdout
