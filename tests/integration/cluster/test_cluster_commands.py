"""The command line works on a cluster, behind the login and the TLS that the manual sets up."""

import os
import re
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.support import nats_servers
from tests.support.cluster import NodeProcess
from tests.support.operating import environment, run
from worker_pool.cluster import Cluster, NodeDown

MANUAL = Path(__file__).parents[3] / "docs" / "cluster.md"
PASSWORD = "open-sesame"


@pytest.fixture
def command(shared_server, name):
    async def run_on_cluster(*words, status=0):
        ran = await run(*words, "--nats", shared_server.url, "--cluster-name", name)
        assert ran.status == status, ran
        return ran

    return run_on_cluster


async def test_an_operator_asks_and_looks_at_a_session(command, node_process, tmp_path):
    async with node_process("a") as a:
        (tmp_path / "notes.txt").write_text("four")
        asked = await command("ask", "chat/1", "{{files}}", "--file", tmp_path / "notes.txt")
        assert asked.out == "notes.txt: 4 bytes\n"
        assert "lives on node a" in (await command("why", "chat")).out
        await command("ask", "chat/1", "{{work:0}}")
        assert re.search(r"done \w+, execute: sleep 0", (await command("history", "chat")).out)
        assert (await command("approvals")).out == "No request is open.\n"
        local = await run("ask", "chat/1", "hello", "--state-dir", a.state_dir)
        assert local.status == 1 and "only from its cluster" in local.err


async def test_an_operator_lists_suspends_drains_and_evicts(command, make_node, make_cluster):
    async with make_node("a"), AsyncExitStack() as stack:
        async with make_cluster() as cluster:
            await cluster.session("chat/1").ask("hello")
        await stack.enter_async_context(make_node("b"))
        assert re.search(r"chat/1 +demo +idle .* a\n", (await command("top")).out)
        assert re.search(
            r"a +draining +0 +0\nb +up +0 +1", (await command("nodes", "--drain", "a")).out
        )
        async with make_node("c"):
            pass

        listed = (await command("list", "--json", status=1)).json
        assert [(one["id"], one["node"]) for one in listed["sessions"]] == [("chat/1", "b")]
        assert "node 'c' is down" in listed["errors"][0]["message"]
        results = (await command("suspend", "all", "--json", status=1)).json["results"]
        assert [one["outcome"] for one in results] == ["no_live_worker", "unknown"]
        nodes = (await command("nodes", "--evict", "c", "--json")).json["nodes"]
        assert [node["name"] for node in nodes] == ["a", "b"]


async def test_the_demo_moves_a_conversation(state_dir):
    path = f"{Path(nats_servers.PROGRAM).parent}:{os.environ['PATH']}"
    ran = await run("demo", "--cluster", env={"PATH": path})
    assert (ran.status, ran.err) == (0, "")
    first, *_, last = re.findall(r'chat-1 +replied +on node (\w) +"(.*)"', ran.out)
    assert first[0] != last[0] and "walnut" in last[1]


async def test_the_manuals_server_needs_its_login_and_no_log_shows_it(
    tmp_path, state_dir, monkeypatch
):
    certificate, key, config = (tmp_path / one for one in ("cert.pem", "key.pem", "nats.conf"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    words = ["openssl", *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    text = re.search(r"```conf\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    config.write_text(text.replace("/etc/nats", str(tmp_path)))
    monkeypatch.setenv("POOL_PASSWORD", PASSWORD)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with nats_servers.running(tmp_path, config=config) as [server]:
        address = f"127.0.0.1:{server.port}"
        url, wrong = (f"tls://pool:{one}@{address}" for one in (PASSWORD, f"{PASSWORD}-not"))
        for refused in f"tls://{address}", wrong:
            with pytest.raises(NodeDown, match="refused the login") as caught:
                await Cluster(refused).__aenter__()
            assert PASSWORD not in str(caught.value)
        async with (
            NodeProcess(url, "pool", tmp_path / "a", env=environment()) as node,
            Cluster(f"tls://{address}", user="pool", password=PASSWORD) as cluster,
        ):
            server.kill()
            server.start()
            assert (await cluster.session("chat").ask("hello")).text == "echo: hello"
            listed = await run("list", env={"WORKER_POOL_NATS": url})
            assert listed.status == 0 and "chat" in listed.out
        assert "connection to NATS failed" in node.log and PASSWORD not in node.log
