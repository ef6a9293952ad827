"""Measures what a worker costs to start and to keep, beside a `spawn`ed child."""

import asyncio
import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import psutil

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures import spawned
from scripts.experiments.bench.measures.sampling import interleave, make_live, make_pool, steps
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.machine import memory_mb
from worker_pool import Demo

SPAWN = multiprocessing.get_context("spawn")
SETTLE_S = 1


async def start(size: Size) -> list[Figure]:
    """`start`: from asking for a worker until the command that it was given begins to run.

    The command is a shell that first writes to a FIFO. The pool's time is from `wake()` on a
    dormant session: the store's lookup, the fork, the job and the session's lock are all in it.
    The other is from `Process.start()` of a child that only runs the same shell.
    """
    os.mkfifo("started")
    fifo, started = os.open("started", os.O_RDWR), asyncio.Queue[float]()
    shell = ["/bin/sh", "-c", 'echo >"$0"; exec "$@"', os.path.abspath("started")]

    def note_start() -> None:
        started.put_nowait(time.perf_counter())
        os.read(fifo, 1)

    async def since_ms(began: float) -> float:
        return (await asyncio.wait_for(started.get(), 60) - began) * 1000

    async def fork() -> float:
        began, session = time.perf_counter(), pool.session("chat")
        _, elapsed = await asyncio.gather(session.wake(), since_ms(began))
        await session.suspend()
        return elapsed

    async def spawn() -> float:
        began, process = time.perf_counter(), SPAWN.Process(target=spawned.run, args=[shell])
        process.start()
        elapsed = await since_ms(began)
        process.join()
        return elapsed

    asyncio.get_running_loop().add_reader(fifo, note_start)
    async with make_pool(Demo(command=[*shell, *Demo._kind.program])) as pool:
        samples = await interleave({"pool": fork, "spawn": spawn}, steps(1 + size.starts))
    # The first round starts the template, and multiprocessing's resource tracker.
    figure = Figure(
        row="start",
        label="Starting a worker, without its CLI",
        value=median(samples["pool"][1:]),
        unit="ms",
        baseline=median(samples["spawn"][1:]),
        baseline_name="spawn",
        samples=size.starts,
    )
    return [figure]


async def idle(size: Size) -> list[Figure]:
    """`pss`: the mean PSS of live workers that have each had a turn, with the template's shared
    out among them and without their CLIs. As many idle `spawn`ed children live at the same time.

    `idle`: the CPU time of the host's threads, the template and those workers while nothing
    happens, from the kernel's clock for each process, as a share of the time that passed.
    """
    async with make_pool() as pool:
        await make_live(pool, size.live)
        infos = await pool.sessions(memory=False)
        workers = [info.worker_pid for info in infos if info.worker_pid]
        assert len(workers) == size.live, "memory is too short to keep them all live"
        ours = [*workers, psutil.Process(workers[0]).ppid()]
        await asyncio.sleep(SETTLE_S)
        began, before_s = time.perf_counter(), _cpu_s([os.getpid(), *ours])
        await asyncio.sleep(size.idle_s)
        percent = (_cpu_s([os.getpid(), *ours]) - before_s) / (time.perf_counter() - began) * 100
        with _spawned(size.live) as theirs:
            worker_mb, spawn_mb = memory_mb(ours) / size.live, memory_mb(theirs) / size.live
    label = f"A worker's PSS, with {size.live} live"
    return [
        Figure(row="pss", label=label, value=worker_mb, unit="MB", at_most=3.5, samples=size.live),
        Figure(
            row="pss",
            label="The same, against spawn",
            value=worker_mb,
            unit="MB",
            baseline=spawn_mb,
            baseline_name="spawn",
            samples=size.live,
        ),
        Figure(
            row="idle",
            label=f"CPU of the host and {size.live} idle workers",
            value=percent,
            unit="% of a core",
            at_most=1,
        ),
    ]


def _cpu_s(pids: list[int]) -> float:
    """Read the clocks of clock_getcpuclockid(3), since /proc rounds each process to 10 ms."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


@contextmanager
def _spawned(count: int) -> Iterator[list[int]]:
    pids = []
    with ExitStack() as stack:
        for _ in steps(count):
            ours, theirs = SPAWN.Pipe()
            process = SPAWN.Process(target=spawned.wait, args=[theirs])
            with theirs:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            stack.enter_context(ours).recv_bytes()
            assert process.pid
            pids.append(process.pid)
        yield pids
