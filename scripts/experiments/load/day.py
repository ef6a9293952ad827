"""Draws the prompts of a working day, and names the policies to run it under. It does no I/O."""

import math
import random
from dataclasses import dataclass

RECENT = 15
"""A prompt that opens no conversation continues one of this many newest conversations."""
PEAK_EXCESS = 0.6
"""The morning's and the afternoon's peaks lie this far above the mean rate."""
USABLE_MEMORY = 0.5
"""Only this share of the available memory is planned for, since a CLI grows as it works."""

POLICIES = {"never": "Never suspend", "kill": "Kill at once", "defer": "Defer (this pool)"}


@dataclass(frozen=True, kw_only=True)
class Day:
    agent: str
    sessions: int
    rate: float
    turn_s: float
    max_live: int
    idle_timeout_s: float
    rotate_s: float
    sink_failure_rate: float
    duration_s: float
    seed: int

    @property
    def prompts(self) -> int:
        return max(1, round(self.rate * self.duration_s))

    def most_live(self, policy: str) -> int:
        return self.sessions if policy == "never" else min(self.sessions, self.max_live)


@dataclass(frozen=True)
class Arrival:
    at_s: float
    session: int
    turn_s: float
    send_fails: bool


def arrivals(day: Day) -> list[Arrival]:
    """Return the prompts in order. If there are enough of them, each session gets one."""
    rng = random.Random(day.seed)
    times = sorted(_time_of_day(rng) * day.duration_s for _ in range(day.prompts))
    read_at: dict[int, float] = {}
    result = []
    for index, at_s in enumerate(times):
        session = opened = len(read_at)
        if opened and rng.random() >= (day.sessions - opened) / (len(times) - index):
            recent = range(max(0, opened - RECENT), opened)
            # People mostly read an answer before they write again.
            session = rng.choice([one for one in recent if read_at[one] < at_s] or recent)
        turn_s = round(day.turn_s * rng.uniform(0.5, 1.5), 3)
        read_at[session] = at_s + turn_s + day.turn_s
        result.append(Arrival(at_s, session, turn_s, rng.random() < day.sink_failure_rate))
    return result


def _time_of_day(rng: random.Random) -> float:
    while True:
        fraction = rng.random()
        if rng.uniform(0, 1 + PEAK_EXCESS) < 1 - PEAK_EXCESS * math.cos(4 * math.pi * fraction):
            return fraction


def why_too_big(day: Day, policy: str, session_mb: float, available_mb: float) -> str | None:
    live, usable_mb = day.most_live(policy), available_mb * USABLE_MEMORY
    if live * session_mb <= usable_mb:
        return None
    flag = "--sessions" if policy == "never" else "--max-live"
    return (
        f"the policy {policy!r} keeps up to {live:,} sessions of {session_mb:,.0f} MB live, and "
        f"{usable_mb:,.0f} MB can be spared: lower {flag} to {int(usable_mb / session_mb):,}, "
        "or choose another --policy"
    )
