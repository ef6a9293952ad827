"""Hundreds of live sessions suspended at once, and what the host's event loop feels of it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.tools import make_live, make_pool, steps
from scripts.experiments.bench.plan import Size
from worker_pool import Exit

CALLBACK_MS = 20


@dataclass
class Longest:
    ms: float = 0
    callback: str = ""
    over_target: int = 0

    def note(self, seconds: float, callback: Any) -> None:
        self.over_target += seconds * 1000 > CALLBACK_MS
        if seconds * 1000 > self.ms:
            task = getattr(callback, "__self__", None)
            code = task.get_coro() if isinstance(task, asyncio.Task) else callback
            self.ms, self.callback = seconds * 1000, getattr(code, "__qualname__", "unnamed")

    def figure(self, label: str) -> Figure:
        return Figure(
            row="loop",
            label=label,
            value=self.ms,
            unit="ms",
            at_most=CALLBACK_MS,
            details={"in": self.callback, "callbacks over the target": self.over_target},
        )


@contextmanager
def watched_loop(clock: Longest, cpu: Longest) -> Iterator[None]:
    """asyncio's debug mode times callbacks too, but slows each one by taking a traceback."""
    run = asyncio.Handle._run

    def timed_run(handle: Any) -> None:
        callback, began, cpu_began = handle._callback, time.perf_counter(), time.thread_time()
        run(handle)
        cpu.note(time.thread_time() - cpu_began, callback)
        clock.note(time.perf_counter() - began, callback)

    with patch.object(asyncio.Handle, "_run", timed_run):
        yield


async def suspend(size: Size) -> list[Figure]:
    """`suspend`: of live Demo sessions that have each had a turn, how many one `suspend_all()`
    leaves without both a confirmed barrier and a clean exit, which is one that took no signal.

    `loop`: the longest of all the event loop's callbacks during that call; and apart, while those
    sessions start and take their turn, 16 at once. The clock is what a host feels, and includes
    waits for a core or the GIL. The thread's CPU time is the pool's own work, with any garbage
    collection that falls in it.
    """
    suspending, starting, figures = (Longest(), Longest()), (Longest(), Longest()), []
    for index in steps(len(size.crowds)):
        count = size.crowds[index]
        async with make_pool(state_dir=f"state-{count}") as pool:
            with watched_loop(*starting):
                await make_live(pool, count)
            with watched_loop(*suspending):
                await asyncio.sleep(0)  # So that the call's first step is timed.
                began = time.perf_counter()
                results = await pool.suspend_all()
                seconds = time.perf_counter() - began
                await asyncio.sleep(0)  # Or the call's last step would go untimed.
        retired = [result.retirement for result in results if result.retirement]
        good = sum(one.barrier_confirmed and one.exit is Exit.CLEAN for one in retired)
        figures.append(
            Figure(
                row="suspend",
                label=f"suspend_all of {count}: no barrier, or a backstop",
                value=count - good,
                unit="",
                at_most=0,
                samples=count,
                details={"the whole call (s)": seconds},
            )
        )
    for when, (clock, cpu) in {"in suspend_all": suspending, "as they start": starting}.items():
        figures.append(clock.figure(f"Longest callback {when}, by the clock"))
        figures.append(cpu.figure(f"Longest callback {when}, in CPU time"))
    return figures
