"""The mark of an answer that stopped at a limit reaches a bot in another process."""

import sys
from pathlib import Path

from tests.support import nats_servers
from tests.support.api_client import served
from worker_pool import Acp
from worker_pool.cluster import Cluster

PROGRAM = Path(__file__).parents[2] / "support/acp_agent.py"


async def test_truncated_comes_through_http_and_a_cluster(make_node, name, make_pool, tmp_path):
    agent = Acp(command=[sys.executable, PROGRAM, tmp_path], sandbox=None)
    (config := tmp_path / "nats.conf").write_text("authorization { token: secret }")
    with nats_servers.running(tmp_path, config=config) as [server]:
        url = server.url.replace("://", "://secret@")
        async with make_node("a", agent, url=url), Cluster(url, name=name) as cluster:
            assert (await cluster.session("chat").ask("half max_tokens")).truncated
    async with make_pool(agent) as pool, served(pool) as api:
        await pool.session("chat").ask("half max_tokens", turn_id="a")
        assert (await api("get_reply", id="chat", turn_id="a"))["truncated"] is True
