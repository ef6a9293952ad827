"""Opening a pool and its first turn, beside the first release's in the same run."""

from functools import partial
from pathlib import Path
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.sampling import (
    FIRST_RELEASE,
    interleave,
    run_on,
    steps,
    unpack_release,
)
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.child import ROOT

HOST = Path(__file__).with_name("opening_host.py")


async def compare(size: Size) -> list[Figure]:
    """`open`: in a fresh process, from making the pool until a dormant Demo session has replied.

    The host's imports and the closing are not timed. Neither is the first round, which makes the
    state folder and compiles the modules.
    """
    sources = {"now": ROOT, "release": unpack_release(FIRST_RELEASE)}
    runs = {name: partial(run_on, path, HOST, f"state-{name}") for name, path in sources.items()}
    samples = await interleave(runs, steps(1 + size.opens))
    figure = Figure(
        row="open",
        label="Opening a pool, and its first turn",
        value=median(samples["now"][1:]),
        unit="ms",
        baseline=median(samples["release"][1:]),
        baseline_name=FIRST_RELEASE,
        at_most=1,
        samples=size.opens,
    )
    return [figure]
