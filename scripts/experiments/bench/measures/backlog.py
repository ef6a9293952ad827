"""Measures what thousands of waiting prompts and unsent messages cost a new prompt and the loop."""

import asyncio
import time
from functools import partial
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.callbacks import LongestCallback, watched_loop
from scripts.experiments.bench.measures.sampling import echo, interleave, steps
from scripts.experiments.bench.plan import Size
from tests.support.backlog import leave_backlog
from worker_pool import Demo, Limits, Message, Pool, Sink

OPENS = 5
PLATFORM_S = 0.1
DUE_IN_S = 3
REPLIES = 50


class Platform(Sink):
    def __init__(self, delay_s: float) -> None:
        self.delay_s, self.sent, self.replies = delay_s, 0, 0

    async def send(self, message: Message) -> None:
        await asyncio.sleep(self.delay_s)
        self.sent += message.turn_id is None
        self.replies += message.turn_id is not None


async def waiting(size: Size) -> list[Figure]:
    """`backlog`: from entering a pool until a new Demo session has replied. Each stored session has
    a prompt that is due and an unsent message, and the sink takes 100 ms for a send.

    The second figure is the longest callback in CPU time, garbage collections included. Meanwhile
    a pool opens with half as many sessions, sends all their messages, runs 50 of their prompts,
    which fall due at one instant, lists them, suspends them and closes.
    """
    counts = 0, size.backlog // 10, size.backlog
    for count in counts:
        leave_backlog(f"state-{count}", count, prompt="hello", message="hello")
    runs = {count: partial(_first_reply_ms, f"state-{count}") for count in counts}
    samples = await interleave(runs, steps(1 + OPENS, 0, 2))
    none, few, many = (median(samples[count][1:]) for count in counts)
    wait = Figure(
        row="backlog",
        label=f"Open and one turn, with {size.backlog:,} sessions waiting",
        value=many,
        unit="ms",
        baseline=few,
        baseline_name=f"with {counts[1]:,}",
        at_most=1.5,
        samples=OPENS,
        details={"with none (ms)": none},
    )
    count = size.backlog // 2
    label = f"Longest callback as {count:,} fall due and send, in CPU time"
    return [wait, (await _longest_callback(count)).figure("backlog", label)]


def _pool(state_dir: str, sink: Sink) -> Pool:
    return Pool(Demo(), state_dir=state_dir, sink=sink, limits=Limits(shutdown_grace_s=0))


async def _first_reply_ms(state_dir: str) -> float:
    began = time.perf_counter()
    async with _pool(state_dir, Platform(PLATFORM_S)) as pool:
        await echo(pool.session(f"new-{began}"))
        return (time.perf_counter() - began) * 1000


async def _longest_callback(count: int) -> LongestCallback:
    leave_backlog("due", count, prompt="hello", not_before=time.time() + DUE_IN_S, message="hello")
    sink, cpu = Platform(0), LongestCallback()
    with watched_loop(LongestCallback(), cpu):
        await asyncio.sleep(0)  # Timing begins with the next callback.
        async with _pool("due", sink) as pool:
            while sink.sent < count or sink.replies < REPLIES:
                await asyncio.sleep(0.05)
            await pool.sessions(active_only=True, memory=False)
            await pool.suspend_all()
        await asyncio.sleep(0)  # A callback's time is noted only when it ends.
    return cpu
