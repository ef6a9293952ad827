"""The pool's bounds, and the relations that must hold between them."""

import math
from dataclasses import dataclass, fields

from worker_pool._errors import InvalidRequest

MAY_BE_NONE = ("idle_timeout_s", "stall_timeout_s", "turn_timeout_s")
MAY_BE_ZERO = ("background_grace_s", "orphan_grace_s", "shutdown_grace_s")
ASCENDING = (
    ("flush_budget_s", "sigterm_after_s"),
    ("sigterm_after_s", "sigkill_after_s"),
    ("memory_low", "memory_high"),
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    flush_budget_s: float = 0.5
    sigterm_after_s: float = 2
    sigkill_after_s: float = 5
    max_live: int = 30
    idle_timeout_s: float | None = 900
    memory_high: float = 0.92
    memory_low: float = 0.85
    max_queued: int = 100
    max_prompt_chars: int = 1_000_000
    max_file_bytes: int = 50_000_000
    start_timeout_s: float = 90
    turn_timeout_s: float | None = None
    stall_timeout_s: float | None = 1800
    approval_timeout_s: float = 300
    tool_timeout_s: float = 300
    send_timeout_s: float = 30
    retry_budget_s: float = 3600
    background_grace_s: float = 600
    orphan_grace_s: float = 600
    shutdown_grace_s: float = 30

    def __post_init__(self) -> None:
        for field in fields(self):
            _check(field.name, getattr(self, field.name), whole=field.type is int)
        for lower, higher in ASCENDING:
            low, high = getattr(self, lower), getattr(self, higher)
            if low >= high:
                raise InvalidRequest(f"{lower} ({low}) must be less than {higher} ({high})")
        if self.memory_high > 1:
            raise InvalidRequest(f"memory_high is a fraction, at most 1, not {self.memory_high}")


def _check(name: str, value: object, *, whole: bool) -> None:
    if value is None and name in MAY_BE_NONE:
        return
    kind = "whole number" if whole else "finite number"
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float):
        raise InvalidRequest(f"{name} must be a {kind}, not {value!r}")
    if not math.isfinite(value) or value < 0 or (value == 0 and name not in MAY_BE_ZERO):
        least = "of 0 or more" if name in MAY_BE_ZERO else "above 0"
        raise InvalidRequest(f"{name} must be a {kind} {least}, not {value!r}")
