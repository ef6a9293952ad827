"""A real Claude Code's conversation survives a drain, and the loss of its node's disk."""

import shutil
import signal

import pytest

from tests.support import nats_servers, real_clis
from tests.support.cluster import NodeProcess
from tests.support.sinks import Recorder
from worker_pool.cluster import Cluster


@pytest.fixture
def url(tmp_path):
    (config := tmp_path / "nats.conf").write_text("authorization { token: secret }")
    with nats_servers.running(tmp_path, config=config) as [server]:
        yield server.url.replace("://", "://secret@")


async def test_a_conversation_is_drained_and_then_evicted(
    make_agent, model, url, name, tmp_path, state_dir
):
    make_agent("claude")  # This skips the test if Claude Code is not installed.
    config = tmp_path / "pool.toml"
    config.write_text(f'[agents.claude]\ncommand = "{real_clis.command("claude")}"')

    def node(node):
        """Each node has a HOME of its own, and none of this process's variables."""
        env = real_clis.scratch_env(model, tmp_path / node / "home")
        return NodeProcess(url, name, tmp_path / node, "--config", config, env=env)

    async def recalled():
        reply = await chat.ask("{{recall}}")
        return reply.text.splitlines()[0], reply.context_lost, (await chat.info()).node

    async with node("a") as a, Cluster(url, name=name, sink=Recorder()) as cluster:
        chat = cluster.session("chat")
        await chat.ask("walnut")
        async with node("b") as b:
            await cluster.drain_node("a")
            assert await recalled() == ("walnut", False, "b")

            await a.stop(signal.SIGTERM)
            await a.start()
            await chat.suspend()
            await b.stop(signal.SIGKILL)
            shutil.rmtree(b.folder)
            await cluster.evict_node("b")
            assert await recalled() == ("walnut", False, "a")
