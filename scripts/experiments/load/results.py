"""Judges what became of each prompt, and adds up a day under one policy. It does no I/O."""

from collections import Counter
from dataclasses import dataclass

from scripts.experiments.common.stats import percentile
from worker_pool import Delivery, DeliveryStatus, Outcome, Reply

FATES = ("delivered", "cut", "lost", "repeated", "send_failed", "turn_failed")


def fate(prompt: str, reply: Reply, deliveries: list[Delivery], posted: list[str]) -> str:
    """Judge a prompt by what the platform has, in `posted`, and not by the pool's word alone."""
    if reply.outcome is Outcome.INTERRUPTED:
        return "cut"
    if reply.outcome in (Outcome.FAILED, Outcome.LIMITED):
        return "turn_failed"
    if len(posted) > 1:
        return "repeated"
    if posted and posted[0].endswith(prompt):
        return "delivered"
    reported = any(delivery.status is DeliveryStatus.FAILED for delivery in deliveries)
    return "send_failed" if reported else "lost"


@dataclass(frozen=True)
class Sample:
    at_s: float
    live: int
    memory_mb: float


@dataclass(frozen=True, kw_only=True)
class Result:
    policy: str
    peak_memory_mb: float
    peak_live: int
    starts: int
    wait_ms: dict[str, float | None]
    """From a prompt's arrival until the platform has its reply, less the model's own time."""
    fates: dict[str, int]
    cut_at_s: list[float]
    samples: list[Sample]


def add_up(
    policy: str, samples: list[Sample], turns: list[tuple[str, float, float]], starts: int
) -> Result:
    """Each of the `turns` is its fate, when it ended, and its wait in seconds."""
    waits = [wait_s * 1000 for fate, _, wait_s in turns if fate == "delivered"]
    counts = Counter(fate for fate, _, _ in turns)
    return Result(
        policy=policy,
        peak_memory_mb=max(sample.memory_mb for sample in samples),
        peak_live=max(sample.live for sample in samples),
        starts=starts,
        wait_ms={f"p{rank}": percentile(waits, rank) if waits else None for rank in (50, 95, 99)},
        fates={fate: counts[fate] for fate in FATES},
        cut_at_s=[at_s for fate, at_s, _ in turns if fate == "cut"],
        samples=samples,
    )
