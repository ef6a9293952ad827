"""Measures whether a long transcript makes the pool's part of a resume any longer."""

import os
from functools import partial
from pathlib import Path
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.clients import BareCli, SessionClient, cold_ms
from scripts.experiments.bench.measures.sampling import interleave, make_pool, steps
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.machine import MB
from scripts.experiments.common.stats import noise_of
from worker_pool import Demo, Session


async def resume(size: Size) -> list[Figure]:
    """`transcript`: a cold resume to the reply, less the same on the bare CLI in the same round.

    The CLI is Demo, which only appends to its transcript, so anything that grows is the pool's.
    The files are padded while their sessions are dormant. So the first resume has all the padding
    to read, which a session that grew turn by turn never has, and it is shown separately.

    Two equal times come out either way round, so the target is missed only if the rounds show,
    with 97.5% confidence, that the long one is slower.
    """
    async with make_pool() as pool:
        runs = {
            "bare": partial(cold_ms, BareCli(Demo._kind.program, {"CLAUDE_CONFIG_DIR": "bare"}))
        }
        for name, megabytes in (("short", 1), ("long", size.transcript_mb)):
            await pad_transcript(pool.session(name), megabytes)
            runs[name] = partial(cold_ms, SessionClient(pool.session(name)))
        samples = await interleave(runs, steps(1 + size.starts))

    def excess(name: str, over: str) -> list[float]:
        return [one - other for one, other in zip(samples[name], samples[over], strict=True)][1:]

    share, growth = median(excess("short", "bare")), excess("long", "short")
    noise = noise_of(growth)
    figure = Figure(
        row="transcript",
        label=f"The pool's share of a resume, on {size.transcript_mb} MB",
        value=share + median(growth),
        unit="ms",
        baseline=share,
        baseline_name="on 1 MB",
        at_most=1,
        noise=noise,
        samples=size.starts,
        details={"noise (ms)": noise, "with all of it unread (ms)": samples["long"][0]},
    )
    return [figure]


async def pad_transcript(session: Session, megabytes: int) -> None:
    """Lengthen the session's transcript with copies of a real turn's rows."""
    await session.ask("{{big:16}}")
    info = await session.info()
    await session.suspend()
    assert info and info.transcript_path
    rows = Path(info.transcript_path).read_bytes()
    with open(info.transcript_path, "ab") as file:
        while file.tell() < megabytes * MB:
            file.write(rows)
        file.flush()
        os.fsync(file.fileno())  # Otherwise the store's syncs would wait for this data.
