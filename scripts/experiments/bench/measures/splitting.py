"""Measures what splitting a huge Markdown reply costs, and how long it keeps the loop waiting."""

import asyncio
import time

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.callbacks import LongestCallback, watched_loop
from scripts.experiments.bench.plan import Size
from worker_pool import Demo, Message, Pool, Sink

SECTION = (
    "## A heading\n\n"
    + "Some **bold** words, `code` and a [link](https://x.example/?a=1) in a sentence. " * 8
    + "\n\n1. An item\n   - and one inside it\n\n```py\n"
    + "answer = compute(question)\n" * 20
    + "```\n\n| Name | Value |\n|---|---|\n"
    + "| a longer name | 12,345.67 |\n" * 10
    + "\n"
)


class FirstPiece(Sink):
    markdown = True

    def __init__(self) -> None:
        self.has_come = asyncio.Event()

    async def send(self, message: Message) -> None:
        self.has_come.set()


async def split(size: Size) -> list[Figure]:
    """`split`: the CPU time from `send` to the first piece. The loop's wait meanwhile includes that
    for the GIL, and its longest callback is timed until the last piece has been sent.
    """
    chars = 20_000 * size.reply_kb
    cpu = LongestCallback()
    with watched_loop(LongestCallback(), cpu):
        tenth_s, _ = await first_piece(chars // 10)
        whole_s, wait_s = await first_piece(chars)
    return [
        Figure(
            row="split",
            label=f"Splitting {chars:,} characters of Markdown",
            value=whole_s,
            unit="s",
            baseline=tenth_s,
            baseline_name="a tenth",
            at_most=12,
        ),
        Figure(
            row="split", label="The loop's longest wait", value=wait_s * 1e3, unit="ms", at_most=20
        ),
        cpu.figure("split", "Longest callback, in CPU time"),
    ]


async def first_piece(chars: int) -> tuple[float, float]:
    sink, text, longest_s = FirstPiece(), SECTION * (chars // len(SECTION)), 0.0
    async with Pool(Demo(), state_dir=f"state-{chars}", sink=sink) as pool:
        began = time.process_time()
        sending = asyncio.create_task(pool.session("chat").send(text))
        while not sink.has_come.is_set():
            clock, cpu = time.perf_counter(), time.process_time()
            await asyncio.sleep(0.001)
            # The clock also counts other processes, and CPU time counts SQLite's thread.
            longest_s = max(longest_s, min(time.perf_counter() - clock, time.process_time() - cpu))
        spent_s = time.process_time() - began
        await sending
    return spent_s, longest_s
