"""What deleting, purging, exporting and backing up cost, and whether they hold up other turns."""

import asyncio
import itertools
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.dormant import FEW, fill_store
from scripts.experiments.bench.measures.sampling import (
    echo,
    interleave,
    make_pool,
    peak_memory_mb,
    steps,
    timed_ms,
)
from scripts.experiments.bench.measures.transcript import pad_transcript
from scripts.experiments.bench.plan import Size
from worker_pool import Pool, Session
from worker_pool.cluster import ClusterSession

USUAL_TURNS = 20
"""The fewest turns from which the usual slowest one is taken."""


async def deleting(size: Size) -> list[Figure]:
    """`delete`: of a dormant Demo session that has had one turn, in a small and a large store."""
    for count in (FEW, size.dormant):
        await fill_store(f"state-{count}", count)
    async with (
        make_pool(state_dir=f"state-{FEW}") as small,
        make_pool(state_dir=f"state-{size.dormant}") as large,
    ):
        runs = {"small": partial(_delete_ms, small), "large": partial(_delete_ms, large)}
        samples = await interleave(runs, steps(size.opens))
    figure = Figure(
        row="delete",
        label=f"A delete, with {size.dormant:,} stored",
        value=median(samples["large"]),
        unit="ms",
        baseline=median(samples["small"]),
        baseline_name=f"with {FEW}",
        at_most=2,
        samples=size.opens,
    )
    return [figure]


async def stalling(size: Size) -> list[Figure]:
    """`stall`: another session's slowest warm turn during each call, less the slowest of as many
    turns afterwards. The store is large, and so is the session that is exported and deleted.
    """
    await fill_store("state", size.purged)
    filled_at = time.time()
    async with make_pool() as pool:
        other, long = pool.session("other"), pool.session("long")
        await pad_transcript(long, size.transcript_mb)
        await echo(other)
        calls: dict[str, Callable[[], Awaitable[object]]] = {
            "export": lambda: long.export("long.tar.gz"),
            "backup": lambda: pool.backup("backup"),
            "delete": long.delete,
            "purge": lambda: pool.purge(inactive_for=timedelta(seconds=time.time() - filled_at)),
        }
        figures = [
            await stall(name, other, calls[name])
            for _, name in zip(steps(len(calls)), calls, strict=True)
        ]
        if (left := await pool.count_sessions()) != 1:
            raise RuntimeError(f"the purge left {left} sessions")
    shutil.rmtree("backup")
    return figures


async def exporting(size: Size) -> list[Figure]:
    """`export`: how far the host's peak RSS rises while it exports a long transcript."""
    async with make_pool() as pool:
        await pad_transcript(pool.session("long"), size.transcript_mb)
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak to the present size.
        before_mb = peak_memory_mb()
        elapsed_ms = await timed_ms(pool.session("long").export("long.tar.gz"))
        added_mb = peak_memory_mb() - before_mb
    figure = Figure(
        row="export",
        label=f"Memory added by exporting {size.transcript_mb} MB",
        value=added_mb,
        unit="MB",
        at_most=50,
        details={"the export took (s)": elapsed_ms / 1000},
    )
    return [figure]


async def importing(size: Size) -> list[Figure]:
    """`import`: of a session whose work folder has many small files, against its export.

    The detail is from one more import, during which another session takes turns.
    """
    count = size.files // 3
    async with make_pool() as pool:
        chat, other = pool.session("chat"), pool.session("other")
        await fill_work_folder(chat, count)
        await chat.suspend()
        exports, imports = [], []
        for step in steps(size.repeats):
            exports.append(await timed_ms(chat.export("chat.tar.gz")))
            imports.append(await timed_ms(pool.import_session("chat.tar.gz", id=f"copy-{step}")))
        await echo(other)
        stalled = await stall(
            "import", other, lambda: pool.import_session("chat.tar.gz", id="last")
        )
    figure = Figure(
        row="import",
        label=f"Importing {count:,} files",
        value=median(imports),
        unit="ms",
        baseline=median(exports),
        baseline_name="their export",
        at_most=1.5,
        samples=size.repeats,
        details={"added to the slowest warm turn (ms)": stalled.value},
    )
    return [figure]


async def fill_work_folder(session: Session | ClusterSession, count: int) -> None:
    await session.ask("hello")
    info = await session.info()
    assert info
    for number in range(count):
        (folder := Path(info.cwd, str(number // 50))).mkdir(exist_ok=True)
        (folder / str(number)).write_text(os.urandom(500).hex())
    os.sync()  # Otherwise the first sync that is timed would wait for these files.


async def _delete_ms(pool: Pool) -> float:
    doomed = pool.session("doomed")
    await (await doomed.submit("hello")).deliveries()
    await doomed.suspend()
    return await timed_ms(doomed.delete())


async def stall(name: str, other: Session, call: Callable[[], Awaitable[object]]) -> Figure:
    running = asyncio.create_task(timed_ms(call()))
    turns = itertools.takewhile(lambda _: not running.done(), itertools.count())
    during = [await timed_ms(echo(other)) for _ in turns]
    elapsed_ms = await running
    usual = [await timed_ms(echo(other)) for _ in range(max(len(during), USUAL_TURNS))]
    return Figure(
        row="stall",
        label=f"Added to the slowest warm turn by {name}",
        value=max(during) - max(usual),
        unit="ms",
        at_most=100,
        samples=len(during),
        details={"usually (ms)": max(usual), f"{name} took (s)": elapsed_ms / 1000},
    )
