"""Suspends hundreds of live sessions at once, and measures how long the event loop is blocked."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.sampling import make_live, make_pool, steps
from scripts.experiments.bench.plan import Size
from worker_pool import Exit

CALLBACK_MS = 20


@dataclass
class LongestCallback:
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
def watched_loop(clock: LongestCallback, cpu: LongestCallback) -> Iterator[None]:
    """Time every callback. Asyncio's debug mode does too, but slows each with a traceback."""
    run = asyncio.Handle._run

    def timed_run(handle: Any) -> None:
        callback, began, cpu_began = handle._callback, time.perf_counter(), time.thread_time()
        run(handle)
        cpu.note(time.thread_time() - cpu_began, callback)
        clock.note(time.perf_counter() - began, callback)

    with patch.object(asyncio.Handle, "_run", timed_run):
        yield


async def suspend(size: Size) -> list[Figure]:
    """`suspend` counts the live Demo sessions that one `suspend_all()` retires badly: with no
    confirmed barrier, or with a signal. Each session has had one turn.

    `loop` is the event loop's longest callback during that call. A second figure covers the time
    in which the sessions start and take their turn, 16 at once. Clock time is the delay that a
    host sees, and includes waits for a core or the GIL. The thread's CPU time is the pool's own
    work, with any garbage collection that falls in it.
    """
    suspending = LongestCallback(), LongestCallback()
    starting = LongestCallback(), LongestCallback()
    figures = []
    for index in steps(len(size.suspended_at_once)):
        count = size.suspended_at_once[index]
        async with make_pool(state_dir=f"state-{count}") as pool:
            with watched_loop(*starting):
                await make_live(pool, count)
            with watched_loop(*suspending):
                await asyncio.sleep(0)  # Timing begins with the next callback.
                began = time.perf_counter()
                results = await pool.suspend_all()
                seconds = time.perf_counter() - began
                await asyncio.sleep(0)  # A callback's time is noted only when it ends.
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
