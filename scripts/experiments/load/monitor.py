"""Starts the bot, and measures its memory from outside, so that measuring does not slow it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from scripts.experiments.common.child import Child, child
from scripts.experiments.common.machine import memory_mb, tree
from scripts.experiments.common.scratch import scratch
from scripts.experiments.load.day import Day
from scripts.experiments.load.results import Result, Sample, add_up

STALE_S = 0.25
MEASURING_SHARE = 0.2
"""Measuring may use this share of one core. Reading the PSS of 1,000 processes is slow."""


def session_mb(day: Day) -> float:
    with _host(day, None) as host:
        (report,) = host.reports
    return float(report["session_mb"])


def play(day: Day, policy: str, on_progress: Callable[[int], None]) -> Result:
    samples: list[Sample] = []
    next_sample_at = 0.0
    with _host(day, policy) as host:
        for report in host.reports:
            on_progress(report["done"])
            now, cpu_s = time.monotonic(), time.process_time()
            is_last = "turns" in report
            if is_last or next_sample_at <= now < report["clock"] + STALE_S:
                samples.append(Sample(report["at_s"], report["live"], memory_mb(tree(host.pid))))
                next_sample_at = now + (time.process_time() - cpu_s) / MEASURING_SHARE
            if is_last:
                host.release()
    return add_up(policy, samples, report["turns"], report["starts"])


@contextmanager
def _host(day: Day, policy: str | None) -> Iterator[Child]:
    with scratch(with_model=day.agent != "demo") as (folder, env):
        request = {"day": asdict(day), "policy": policy, "folder": str(folder)}
        with child("load.host", request, env) as host:
            yield host
