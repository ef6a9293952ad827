"""Turns a second on Demo with many busy sessions, beside the first release's in the same run."""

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

BUSY_HOST = Path(__file__).with_name("busy_host.py")


async def compare(size: Size) -> list[Figure]:
    """`throughput`: each session asks again as soon as it has its reply, which goes to a sink.

    Each round has a fresh host and state folder for each version. The clock runs from when every
    session is live until the sink has the last reply.
    """
    sources = {"now": ROOT, "release": unpack_release(FIRST_RELEASE)}
    arguments = BUSY_HOST, size.busy, size.busy_turns
    runs = {name: partial(run_on, source, *arguments) for name, source in sources.items()}
    samples = await interleave(runs, steps(size.busy_rounds))
    figure = Figure(
        row="throughput",
        label=f"Turns with {size.busy} busy sessions",
        value=median(samples["now"]),
        unit="a second",
        baseline=median(samples["release"]),
        baseline_name=FIRST_RELEASE,
        at_least=1.5,
        samples=size.busy_rounds,
    )
    return [figure]
