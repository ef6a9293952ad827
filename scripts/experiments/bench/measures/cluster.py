"""Measures what a cluster adds to a turn, and what it costs to find a session's home."""

import asyncio
import random
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.data import fill_work_folder
from scripts.experiments.bench.measures.dormant import FEW
from scripts.experiments.bench.measures.sampling import (
    NullSink,
    check_echo,
    interleave,
    make_pool,
    steps,
    timed_ms,
)
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.stats import noise_of
from tests.support import nats_servers
from worker_pool import Session
from worker_pool._tasks import poll_until
from worker_pool.cluster import Cluster, ClusterSession
from worker_pool.cluster._connection import Connection
from worker_pool.cluster._directory import Directory, Home
from worker_pool.cluster._tasks import for_each


async def warm(size: Size) -> list[Figure]:
    """`cluster`: `ask` on a live Demo session, through a `Cluster` and through a `Pool`.

    The server and the node have processes of their own, on loopback. Both sides have a sink.
    """

    async def turn(session: Session | ClusterSession) -> None:
        check_echo("hello", (await session.ask("hello")).text)

    async def sample(session: Session | ClusterSession) -> float:
        return await timed_ms(turn(session))

    with nats_servers.running(Path("servers")) as [server]:
        async with (
            _node(server.url),
            Cluster(server.url, sink=NullSink()) as cluster,
            make_pool() as pool,
        ):
            runs = {
                "cluster": partial(sample, cluster.session("chat")),
                "pool": partial(sample, pool.session("chat")),
            }
            await interleave(runs, iter(range(3)))
            samples = await interleave(runs, steps(size.conversations * size.warm_turns))
    medians = {name: median(times) for name, times in samples.items()}
    return [
        Figure(
            row="cluster",
            label="What a cluster adds to a warm turn",
            value=medians["cluster"] - medians["pool"],
            unit="ms",
            at_most=5,
            samples=len(samples["pool"]),
            details={f"on a {name} (ms)": value for name, value in medians.items()},
        )
    ]


async def snapshot(size: Size) -> list[Figure]:
    """`snapshot`: the longest `submit` through a `Cluster`, made while the node is writing the
    snapshot of that session, whose work folder has many small files.
    """
    waits, scratch = [], Path("node/state/cluster/tmp")
    with nats_servers.running(Path("servers")) as [server]:
        async with _node(server.url), Cluster(server.url, sink=NullSink()) as cluster:
            await fill_work_folder(chat := cluster.session("chat"), size.files)
            for _ in steps(size.repeats):
                suspending = asyncio.create_task(chat.suspend())
                await poll_until(lambda: any(scratch.glob("*/.*.partial")), None)
                began = time.perf_counter()
                turn = await chat.submit("hello")
                waits.append((time.perf_counter() - began) * 1000)
                check_echo("hello", (await turn).text)
                await turn.deliveries()
                await suspending
            await chat.delete()
    figure = Figure(
        row="snapshot",
        label=f"A prompt's wait for a snapshot of {size.files:,} files",
        value=max(waits),
        unit="ms",
        at_most=100,
        samples=size.repeats,
    )
    return [figure]


async def lookup(size: Size) -> list[Figure]:
    """`home`: reading a random session's home from the directory, as a bot does on a cache miss.

    Each directory has a server of its own. Its records are written as a node writes them.
    """
    rng = random.Random(0)

    async def find(directory: Directory, count: int) -> None:
        home, _ = await directory.home(id := f"chat-{rng.randrange(count)}")
        if not home or home.id != id:
            raise RuntimeError(f"the directory has no home for {id}")

    async def sample(directory: Directory, count: int) -> float:
        return await timed_ms(find(directory, count))

    async with AsyncExitStack() as stack:
        runs = {}
        for count in FEW, size.dormant:
            [server] = stack.enter_context(nats_servers.running(Path(f"servers-{count}")))
            connection = await stack.enter_async_context(Connection(server.url, "pool", {}))
            runs[count] = partial(sample, await _filled(connection, count), count)
        samples = await interleave(runs, steps(size.conversations * size.warm_turns))
    many, few = samples[size.dormant], samples[FEW]
    growth = [one - other for one, other in zip(many, few, strict=True)]
    noise = noise_of(growth)
    return [
        Figure(
            row="home",
            label=f"Finding a session's home, among {size.dormant:,}",
            value=median(many),
            unit="ms",
            baseline=median(few),
            baseline_name=f"among {FEW}",
            at_most=1,
            noise=noise,
            details={"noise (ms)": noise},
            samples=len(many),
        )
    ]


async def _filled(connection: Connection, count: int) -> Directory:
    await connection.create_buckets()
    directory = Directory(connection)

    async def add(id: str) -> None:
        await directory.replace_home(id, Home(id=id, node="a", epoch=1), 0)

    await for_each((f"chat-{number}" for number in range(count)), add)
    return directory


@asynccontextmanager
async def _node(url: str) -> AsyncIterator[None]:
    """The first call of a `Cluster` waits until this node is ready."""
    words = ["-m", "worker_pool._cli", "serve", "--nats", url, "--node", "a", "--on-term", "drain"]
    words += ["--state-dir", "node/state", "--work-dir", "node/work"]
    with open("node.log", "wb") as log:
        process = await asyncio.create_subprocess_exec(sys.executable, *words, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        await process.wait()
