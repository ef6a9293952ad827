"""Measures what the dormant sessions in a store cost."""

import asyncio
import os
import sqlite3
import time
from contextlib import closing
from functools import partial
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.sampling import (
    echo,
    interleave,
    make_pool,
    peak_memory_mb,
    steps,
)
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.child import Json, child, report, request
from worker_pool._store.folder import Folder

FEW = 100


async def opening(size: Size) -> list[Figure]:
    """`dormant`: in a fresh process, from entering the pool until a dormant Demo session has
    replied; and that process's peak RSS. Imports and closing are not timed.

    The other sessions are copies of that one's rows, each with a turn and a message. The first
    open after the copying checks the whole file, as one after a crash does, and has its own figure.
    """
    for count in (FEW, size.dormant):
        await fill_store(f"state-{count}", count)
    runs = {count: partial(_sample, f"state-{count}") for count in (FEW, size.dormant)}
    samples = await interleave(runs, steps(1 + size.opens))

    def figure(label: str, unit: str) -> Figure:
        return Figure(
            row="dormant",
            label=label,
            value=median(sample[unit] for sample in samples[size.dormant][1:]),
            unit=unit,
            baseline=median(sample[unit] for sample in samples[FEW][1:]),
            baseline_name=f"with {FEW}",
            at_most=1.5,
            samples=size.opens,
            details={f"with the file checked ({unit})": samples[size.dormant][0][unit]},
        )

    return [
        figure(f"Open and one turn, with {size.dormant:,} dormant", "ms"),
        figure("The host's peak memory for that", "MB"),
    ]


async def fill_store(state_dir: str, count: int) -> None:
    async with make_pool(state_dir=state_dir) as pool:
        await (await pool.session("chat").submit("hello")).deliveries()
    with closing(sqlite3.connect(Folder(pool.state_dir).store)) as db, db:
        db.row_factory = sqlite3.Row
        for table, numbered in (
            ("sessions", ("number", "id", "route")),
            ("turns", ("number", "session")),
            ("messages", ("session", "turn", "follows")),
        ):
            (row,) = map(dict, db.execute(f"SELECT * FROM {table}"))
            db.executemany(
                f"INSERT INTO {table} VALUES ({', '.join(f':{column}' for column in row)})",
                (row | dict.fromkeys(numbered, number) for number in range(2, count + 1)),
            )


async def _sample(state_dir: str) -> Json:
    settings = {"state_dir": os.path.abspath(state_dir)}
    with child("bench.measures.dormant", settings, os.environ) as host:
        (sample,) = host.reports
    return sample


async def _open_and_ask(state_dir: str) -> None:
    began = time.perf_counter()
    async with make_pool(state_dir=state_dir) as pool:
        await echo(pool.session("chat"))
        elapsed_s = time.perf_counter() - began
    report(ms=elapsed_s * 1000, MB=peak_memory_mb())


if __name__ == "__main__":
    asyncio.run(_open_and_ask(request()["state_dir"]))
