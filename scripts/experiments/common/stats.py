"""Order statistics, which assume nothing about how timings are spread."""

import math
from collections.abc import Sequence
from statistics import median


def percentile(values: Sequence[float], percent: float) -> float:
    """Use the nearest rank, so the result is always one of the values."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def median_floor(values: Sequence[float]) -> float:
    """Return a 97.5% lower bound on the true median. With under 6 values it is the minimum."""
    count, rank, ways = len(values), 0, 1
    while (ways := ways + math.comb(count, rank + 1)) * 40 <= 2**count:
        rank += 1
    return sorted(values)[rank]


def noise_of(values: Sequence[float]) -> float:
    """Return how far the median of these values may lie above the true one by chance."""
    return median(values) - median_floor(values)
