"""A node that can run real commands serves only where NATS refuses a client with no login."""

import asyncio
import ssl
import subprocess
from urllib.parse import quote

import nats
import pytest

from tests.support import nats_servers
from worker_pool import Acp, Demo, InvalidRequest
from worker_pool.cluster import Cluster

REAL = {"demo": Demo(), "real": Acp(command="true")}
LOGIN = 'authorization { user: pool, password: "secret" }'
WITH_SYSTEM_ACCOUNT = """
authorization { users = [{ user: pool, password: secret }] }
accounts { SYS { users = [{ user: admin, password: secret }] } }
system_account: SYS
"""


@pytest.fixture
def server_with(tmp_path):
    def make(text):
        (config := tmp_path / "nats.conf").write_text(text)
        return nats_servers.running(tmp_path, config=config)

    return make


def with_login(server, password="secret"):
    return server.url.replace("://", f"://pool:{password}@")


async def test_a_server_with_no_login_is_refused_even_on_loopback(make_node, shared_server):
    with pytest.raises(InvalidRequest, match="takes a client with no login") as caught:
        await make_node("a", REAL, url=with_login(shared_server)).__aenter__()
    assert "secret" not in str(caught.value)


async def test_a_server_that_only_seems_to_need_a_login_is_refused(make_node, server_with):
    with server_with(WITH_SYSTEM_ACCOUNT) as [server]:
        try:
            await (await nats.connect(server.url, allow_reconnect=False)).close()
        except nats.errors.Error:
            pytest.skip("this server is 2.9.23 or later, which has no such fault")
        with pytest.raises(InvalidRequest, match="takes a client with no login"):
            await make_node("a", REAL, url=with_login(server)).__aenter__()


async def test_one_open_server_among_several_is_refused(make_node, server_with, shared_server):
    with server_with(LOGIN) as [server]:
        urls = [with_login(server), with_login(shared_server)]
        with pytest.raises(InvalidRequest, match=f"{shared_server.port} takes a client"):
            await make_node("a", REAL, url=urls, options={"dont_randomize": True}).__aenter__()


async def test_a_node_stops_when_its_server_comes_back_with_no_login(
    make_node, server_with, tmp_path
):
    with server_with(LOGIN) as [server]:
        async with make_node("a", REAL, url=with_login(server)) as node:
            server.kill()
            (tmp_path / "nats.conf").write_text("")
            server.start()
            with pytest.raises(InvalidRequest, match="takes a client with no login"):
                await asyncio.wait_for(node.serve_forever(), 20)


async def test_a_certificate_counts_as_a_login(make_node, server_with, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*words, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.create_default_context(cafile=certificate)
    context.load_cert_chain(certificate, key)
    files = f'cert_file: "{certificate}", key_file: "{key}", ca_file: "{certificate}"'
    with server_with(f"tls {{ {files}, verify: true }}") as [server]:
        async with make_node("a", REAL, url=server.url, options={"tls": context}):
            server.kill()
        (tmp_path / "nats.conf").write_text(f"tls {{ {files} }}")
        server.start()
        with pytest.raises(InvalidRequest, match="takes a client with no login"):
            await make_node("a", REAL, url=server.url, options={"tls": context}).__aenter__()
        server.kill()


@pytest.mark.parametrize("written", [quote("a/b@c:d,e%+", safe=""), "a/b@c:d%2Ce%25+"])
async def test_a_password_may_have_any_character(written, make_node, server_with, name):
    with server_with(LOGIN.replace("secret", "a/b@c:d,e%+")) as [server]:
        url = with_login(server, written)
        async with make_node("a", REAL, url=url), Cluster(url, name=name) as cluster:
            assert (await cluster.session("chat").ask("hello")).text == "echo: hello"
