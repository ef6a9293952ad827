"""Measures how time grows with the work, and whether memory or descriptors grow with time."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

import psutil

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.sampling import (
    AT_ONCE,
    check_echo,
    echo,
    interleave,
    make_live,
    make_pool,
    steps,
    timed_ms,
)
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.machine import MB
from worker_pool import Pool, Session

CHECKPOINTS = 10
WARMED_UP = 2
"""The checkpoint by which caches, SQLite's among them, have had time to fill."""
MAX_GROWTH = 1.05


async def tenfold(size: Size) -> list[Figure]:
    """`scaling`: the time for some work and for ten times as much, each in a new pool that has
    answered one prompt already.

    Sessions: all start, take a turn, stay live, and are suspended. Turns: one after another in one
    session. Reply size: one turn, until the last of its 4,000-character messages has been sent.
    """
    works = (
        ("sessions", _sessions, size.sessions),
        ("turns", _turns, size.turns),
        ("KB of reply", _reply, size.reply_kb),
    )
    figures = []
    for part, (what, work, count) in enumerate(works):
        runs = {amount: partial(_in_new_pool, work, amount) for amount in (count, count * 10)}
        samples = await interleave(runs, steps(size.repeats, part, len(works)))
        figures.append(
            Figure(
                row="scaling",
                label=f"{count * 10:,} {what}",
                value=median(samples[count * 10]),
                unit="ms",
                baseline=median(samples[count]),
                baseline_name=f"{count:,}",
                at_most=12,
                samples=size.repeats,
            )
        )
    return figures


async def _in_new_pool(work: Callable[[Pool, int], Awaitable[None]], amount: int) -> float:
    async with make_pool(state_dir=tempfile.mkdtemp(dir=".")) as pool:
        await echo(pool.session("chat"))
        return await timed_ms(work(pool, amount))


async def _sessions(pool: Pool, count: int) -> None:
    await make_live(pool, count)
    await pool.suspend_all()


async def _turns(pool: Pool, count: int) -> None:
    await _converse(pool.session("chat"), count)


async def _reply(pool: Pool, kilobytes: int) -> None:
    turn = await pool.session("chat").submit(f"{{{{big:{kilobytes}}}}} hello")
    await turn.deliveries()
    check_echo("hello", (await turn).text)


async def _converse(session: Session, turns: int) -> None:
    for _ in range(turns - 1):
        await echo(session)
    await (await session.submit("hello")).deliveries()


async def endurance(size: Size) -> list[Figure]:
    """`endurance`: RSS and open descriptors after the last turn, against those after a fifth of
    the turns, read while the pool is at rest. Memory may grow by 5%, and descriptors not at all.

    Sixteen sessions talk at once. Half keep their worker throughout, and the other half are
    suspended and replaced by new sessions at each tenth of the way.
    """
    turns, readings = size.endurance_turns // (CHECKPOINTS * AT_ONCE) + 1, []
    began = time.perf_counter()
    async with make_pool() as pool:
        long_lived = [pool.session(f"long-lived-{slot}") for slot in range(AT_ONCE // 2)]
        for step in steps(CHECKPOINTS):
            short_lived = [
                pool.session(f"short-lived-{step}-{slot}") for slot in range(AT_ONCE // 2)
            ]
            await asyncio.gather(*(_converse(one, turns) for one in long_lived + short_lived))
            await asyncio.gather(*(one.suspend() for one in short_lived))
            readings.append(await _read(pool))
    done = turns * CHECKPOINTS * AT_ONCE
    rate: dict[str, float | str] = {"turns a second": done / (time.perf_counter() - began)}
    measures = (
        (f"The host's memory after {done:,} turns", "MB", MAX_GROWTH),
        ("A lasting worker's memory", "MB", MAX_GROWTH),
        ("Descriptors of host, template and workers", "", 1),
    )
    return [
        Figure(
            row="endurance",
            label=label,
            value=readings[-1][index],
            unit=unit,
            baseline=readings[WARMED_UP - 1][index],
            baseline_name=f"at {done * WARMED_UP // CHECKPOINTS:,}",
            at_most=at_most,
            details={} if index else rate,
        )
        for index, (label, unit, at_most) in enumerate(measures)
    ]


async def _read(pool: Pool) -> tuple[float, float, float]:
    infos = await pool.sessions(live_only=True, memory=False)
    host, workers = psutil.Process(), [psutil.Process(info.worker_pid) for info in infos]
    return (
        host.memory_info().rss / MB,
        median(worker.memory_info().rss for worker in workers) / MB,
        sum(process.num_fds() for process in (host, *host.children(), *workers)),
    )
