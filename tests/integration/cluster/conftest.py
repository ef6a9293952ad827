"""Fixtures for the tests of a cluster. They share one NATS server, and each has its own name."""

import os
import uuid
from functools import partial

import pytest

from tests.support import nats_servers
from tests.support.cluster import NodeProcess
from tests.support.waiting import PATIENCE_S
from worker_pool import Demo, Limits
from worker_pool.cluster import Cluster, Node


@pytest.fixture(scope="session", autouse=True)
def nats_is_installed():
    if nats_servers.PROGRAM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(nats_servers.MISSING)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with nats_servers.running(tmp_path_factory.mktemp("nats")) as [server]:
        yield server


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def make_node(shared_server, name, tmp_path, state_dir, cwd):
    """`make_node("a")` is an unopened node in this process, whose folders are under `a`."""

    def make(node, agents=None, *, folder=None, url=shared_server.url, options=None, **limits):
        return Node(
            url,
            agents or Demo(),
            node=node,
            name=name,
            state_dir=tmp_path / (folder or node) / "state",
            work_dir=tmp_path / (folder or node) / "work",
            limits=Limits(**{"shutdown_grace_s": 0} | limits),
            on_exit="interrupt",
            **options or {},
        )

    return make


@pytest.fixture
def make_cluster(shared_server, name):
    """A bot waits for a node that restarts as long as its test does."""
    return partial(Cluster, shared_server.url, name=name, node_timeout_s=PATIENCE_S)


@pytest.fixture
def node_process(shared_server, name, tmp_path, state_dir, cwd):
    """`node_process("a")` is a node that runs in a process of its own, once it is entered."""
    return lambda node, url=shared_server.url: NodeProcess(url, name, tmp_path / node)
