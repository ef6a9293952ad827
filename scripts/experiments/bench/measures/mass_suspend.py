"""Suspends hundreds of live sessions at once, and measures how long the event loop is blocked."""

import asyncio
import time

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.callbacks import LongestCallback, watched_loop
from scripts.experiments.bench.measures.sampling import make_live, make_pool, steps
from scripts.experiments.bench.plan import Size
from worker_pool import Exit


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
        figures.append(clock.figure("loop", f"Longest callback {when}, by the clock"))
        figures.append(cpu.figure("loop", f"Longest callback {when}, in CPU time"))
    return figures
