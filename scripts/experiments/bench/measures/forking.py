"""What a fork costs, and whether it holds up other turns."""

import uuid
from dataclasses import replace
from functools import partial
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.data import stall
from scripts.experiments.bench.measures.sampling import echo, interleave, make_pool, steps, timed_ms
from scripts.experiments.bench.measures.transcript import pad_transcript
from scripts.experiments.bench.plan import Size
from worker_pool import Session

SMALL_MB, LARGE_MB = 10, 100


async def fork(size: Size) -> list[Figure]:
    """`fork`: of a session with a long transcript, at the turn before its last."""
    async with make_pool() as pool:
        small, large, other = map(pool.session, ("small", "large", "other"))
        for session, megabytes in ((small, SMALL_MB), (large, LARGE_MB)):
            await pad_transcript(session, megabytes)
            await session.ask("kept", turn_id="kept")
            await echo(session)
        runs = {"small": partial(_fork_ms, small), "large": partial(_fork_ms, large)}
        samples = await interleave(runs, steps(size.repeats))
        await echo(other)
        delay = await stall("fork", other, lambda: large.fork("last", at="kept"))
    growth = Figure(
        row="fork",
        label=f"A fork of {LARGE_MB} MB",
        value=median(samples["large"]),
        unit="ms",
        baseline=median(samples["small"]),
        baseline_name=f"of {SMALL_MB} MB",
        at_most=LARGE_MB / SMALL_MB,
        samples=size.repeats,
    )
    return [growth, replace(delay, row="fork")]


async def _fork_ms(session: Session) -> float:
    return await timed_ms(session.fork(uuid.uuid4().hex, at="kept"))
