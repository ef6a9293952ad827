"""A storm on a cluster: its bot, nodes and servers are killed, while nodes are drained in turn."""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil

from scripts.experiments.chaos import bot
from scripts.experiments.chaos.blows import Blows
from scripts.experiments.chaos.bot import BotSettings
from scripts.experiments.chaos.host import Host
from scripts.experiments.chaos.journal import Entry, StormFolder
from scripts.experiments.chaos.storm import STALL_S, Stalled, Storm
from scripts.experiments.chaos.workload import Workload
from tests.support import nats_servers
from tests.support.nats_servers import NatsServer
from worker_pool import NodeDown
from worker_pool.cluster import Node

TOKEN = "storm"
NODES = "abc"
KILLS = {
    ("node",): 30,
    ("host",): 12,
    ("server",): 12,
    ("worker",): 18,
    ("cli",): 14,
    ("node", "worker"): 8,
    ("node", "server"): 3,
    ("node", "host"): 3,
}
"""The `host` is the bot."""
OTHER_BLOWS = {
    "paused node": 32,
    "paused server": 16,
    "paused host": 16,
    "paused worker": 16,
    "redeploy by SIGKILL": 8,
    "redeploy by close": 8,
    "redeploy of a node": 10,
}


class NodeRunner:
    """Keeps one node running in a forked process, as a service manager would."""

    def __init__(self, name: str, settings: BotSettings, after_fork: Callable[[], None]) -> None:
        self._name, self._settings, self._after_fork = name, settings, after_fork
        self.start()

    def start(self) -> None:
        self.process = multiprocessing.get_context("fork").Process(target=self._main)
        self.process.start()

    def stop(self, number: int) -> None:
        assert self.process.pid
        if self.process.is_alive():
            os.kill(self.process.pid, number)
            os.kill(self.process.pid, signal.SIGCONT)
        self.process.join(STALL_S)

    def _main(self) -> None:
        self._after_fork()
        bot.prepare_process(self._settings)
        try:
            asyncio.run(self._serve())
        except Exception:
            self._settings.folder.note("raised", do="a node", trace=traceback.format_exc())

    async def _serve(self) -> None:
        settings, stopped = self._settings, asyncio.Event()
        folder = settings.folder.disk / self._name

        def stop(number: int) -> None:
            node.pool.on_exit = "detach" if number == signal.SIGTERM else "interrupt"
            stopped.set()

        for number in signal.SIGTERM, signal.SIGUSR1:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        while not stopped.is_set():
            node = Node(
                settings.servers,
                settings.agent,
                node=self._name,
                state_dir=folder / "state",
                work_dir=folder / "work",
                limits=settings.limits,
            )
            with suppress(NodeDown):  # NATS is down, so the node can't start yet.
                async with node:
                    await stopped.wait()


class ClusterBlows(Blows):
    kill_weights, other_weights = KILLS, OTHER_BLOWS

    def __init__(
        self, folder: StormFolder, seed: int, servers: list[NatsServer], without: tuple[str, ...]
    ) -> None:
        super().__init__(folder, seed, None, without)
        self.servers = servers
        self.nodes: dict[str, NodeRunner] = {}

    def _deal(self, kind: str, host: Host, seconds: float) -> bool:
        if kind != "redeploy of a node":
            return super()._deal(kind, host, seconds)
        began, node = time.time(), self._aim_rng.choice([*self.nodes.values()])
        node.stop(signal.SIGTERM)
        node.start()
        self.count(kind, began)
        return True

    def _kill_one(self, kind: str) -> bool:
        began = time.time()
        if kind == "node":
            (node := self._aim_rng.choice([*self.nodes.values()])).stop(signal.SIGKILL)
            node.start()
        elif kind == "server":
            (server := self._aim_rng.choice(self.servers)).kill()
            server.start()
        else:
            return super()._kill_one(kind)
        self._folder.note("blow", kind=f"killed {kind}", began=began)
        return True

    def _choose(self, kind: str) -> psutil.Process | None:
        if kind == "node":
            return psutil.Process(self._aim_rng.choice([*self.nodes.values()]).process.pid)
        if kind == "server":
            return psutil.Process(self._aim_rng.choice(self.servers).process.pid)
        return super()._choose(kind)


class ClusterStorm(Storm):
    """One node is always being drained. It is then restarted, and so takes sessions again."""

    def __init__(
        self, settings: BotSettings, seed: int, workload: Workload, blows: ClusterBlows
    ) -> None:
        urls = (server.url.replace("://", f"://{TOKEN}@") for server in blows.servers)
        settings = replace(settings, servers=tuple(urls))
        super().__init__(settings, seed, workload, blows)
        self._nodes = blows.nodes
        for name in NODES:
            self._nodes[name] = NodeRunner(name, settings, lambda: self.host.close_pipe())
        self._drain_count, self._is_draining, self._keeps_draining = 0, False, True

    def finish(self) -> None:
        self.blows.end_those_due(all_now=True)
        while self._drain_count <= len(NODES):  # Even the shortest storm then moves a session.
            self._step()
        self._keeps_draining = False
        while self._is_draining:
            self._step()
        super().finish()
        self.host.tell({"do": "count_sessions", "expected": len(self._workload.sessions)})

    def close(self) -> list[str]:
        self.blows.end_those_due(all_now=True)
        stuck = [] if self.host.close(STALL_S) else ["the bot, whose cluster did not close"]
        for name, node in self._nodes.items():
            node.stop(signal.SIGUSR1)
            if node.process.is_alive():
                stuck.append(f"node {name}, which did not close")
                node.stop(signal.SIGKILL)
        return stuck + super().close()

    def _step(self) -> None:
        super()._step()
        for name, node in self._nodes.items():
            if (code := node.process.exitcode) is not None:
                raise Stalled(f"node {name} exited by itself, with code {code}")
        if self._keeps_draining and not self._is_draining:
            self._drain_count, self._is_draining = self._drain_count + 1, True
            name = NODES[self._drain_count % len(NODES)]
            self._order({"do": "drain", "node": name, "of": len(NODES)})

    def _on_done(self, order: Entry) -> None:
        super()._on_done(order)
        if order["do"] == "drain":
            self._is_draining = False
            (node := self._nodes[order["node"]]).stop(signal.SIGTERM)
            node.start()
            self._folder.note("drained")


@contextmanager
def cluster_storm(
    settings: BotSettings,
    seed: int,
    workload: Workload,
    server_count: int,
    without: tuple[str, ...],
) -> Iterator[Storm]:
    if nats_servers.PROGRAM is None:
        sys.exit(nats_servers.MISSING)
    (config := settings.folder.path / "nats.conf").write_text(f"authorization {{ token: {TOKEN} }}")
    with nats_servers.running(settings.folder.path, server_count, config=config) as servers:
        blows = ClusterBlows(settings.folder, seed, servers, without)
        yield ClusterStorm(settings, seed, workload, blows)
