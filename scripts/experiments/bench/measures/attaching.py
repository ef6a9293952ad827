"""Attaches a pool to the busy workers that the last one left."""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.callbacks import CALLBACK_MS
from scripts.experiments.bench.measures.sampling import NullSink
from scripts.experiments.bench.plan import Size
from worker_pool import Demo, Limits, Pool, Session


async def attach(size: Size) -> list[Figure]:
    """`attach`: from opening a pool until each busy session's stream has given its text so far,
    against the time in which the first pool started those turns.

    The second figure is the most CPU time that one round of the event loop took meanwhile.
    """
    limits = Limits(max_live=1000, shutdown_grace_s=0)
    pool = Pool(Demo(), state_dir="state", sink=NullSink(), limits=limits, on_exit="detach")
    ids = [f"chat-{number}" for number in range(size.attached)]

    async def start(session: Session) -> None:
        await anext((await session.submit("{{work:600}}", turn_id="busy")).stream())

    async with pool:
        began = time.perf_counter()
        await asyncio.gather(*(start(pool.session(id)) for id in ids))
        starting_s = time.perf_counter() - began

    async def hear(session: Session) -> None:
        await anext(session.turn("busy").stream())

    gc.collect()  # The next host is a new process, with none of this garbage to collect.
    pool.on_exit, began = "interrupt", time.perf_counter()
    async with AsyncExitStack() as stack:
        with _timed_rounds() as rounds_s:
            await stack.enter_async_context(pool)
            async with asyncio.TaskGroup() as readers:
                for id in ids:
                    readers.create_task(hear(pool.session(id)))
                    await asyncio.sleep(0)
        attaching_s = time.perf_counter() - began
    return [
        Figure(
            row="attach",
            label=f"Attaching to {size.attached} busy workers",
            value=attaching_s,
            unit="s",
            at_most=1,
            baseline=starting_s,
            baseline_name="starting them",
        ),
        Figure(
            row="attach",
            label="Longest round of the loop meanwhile, in CPU time",
            value=max(rounds_s) * 1000,
            unit="ms",
            at_most=CALLBACK_MS,
        ),
    ]


@contextmanager
def _timed_rounds() -> Iterator[list[float]]:
    loop: Any = asyncio.get_running_loop()
    run_once, rounds_s = loop._run_once, []

    def timed() -> None:
        began = time.thread_time()
        run_once()
        rounds_s.append(time.thread_time() - began)

    with patch.object(loop, "_run_once", timed):
        yield rounds_s
