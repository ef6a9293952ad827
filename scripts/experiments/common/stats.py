"""Order statistics, which assume nothing about how timings are spread."""

import math
from collections.abc import Sequence


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so always a value that was seen."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def median_floor(values: Sequence[float]) -> float:
    """What the true median is at least, with 97.5% confidence; with under 6 values, the least."""
    count, rank, ways = len(values), 0, 1
    while (ways := ways + math.comb(count, rank + 1)) * 40 <= 2**count:
        rank += 1
    return sorted(values)[rank]
