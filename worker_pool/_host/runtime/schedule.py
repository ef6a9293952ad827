"""Tells a session when the `not_before` of each of its prompts has come, and no rewind is ahead."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from worker_pool._tasks import Timer

CHECK_CLOCK_EVERY_S = 30
"""The wall clock is read this often, because a timer's monotonic time does not notice when the
clock is set or the machine sleeps."""


class Schedule:
    def __init__(self, on_due: Callable[[str], None]) -> None:
        self._on_due = on_due
        self._times: dict[str, float] = {}
        self._timer = Timer(self._check)
        self.holds: list[list[str]] = []
        """For each rewind that is under way, the keys of the prompts that wait behind it."""

    def add(self, key: str, not_before: float) -> None:
        self._times[key] = not_before
        self._timer.set(0)

    def make_due(self, key: str) -> None:
        (self.holds[-1].append if self.holds else self._on_due)(key)

    @contextmanager
    def holding(self) -> Iterator[Callable[[], bool]]:
        """Hold later prompts back. Yield a test for whether all earlier holds have ended."""
        held: list[str] = []
        self.holds.append(held)
        try:
            yield lambda: self.holds[0] is held
        finally:
            self.holds = [other for other in self.holds if other is not held]
            for key in held:
                self._on_due(key)

    def keep_only(self, keys: set[str]) -> None:
        if self._times.keys() - keys:
            self._times = {key: at for key, at in self._times.items() if key in keys}
            self._timer.set(0 if self._times else None)

    def _check(self) -> None:
        for key, not_before in sorted(self._times.items(), key=lambda item: item[1]):
            if (wait_s := not_before - time.time()) > 0:
                self._timer.set(time.monotonic() + min(wait_s, CHECK_CLOCK_EVERY_S))
                return
            self._times.pop(key, None)
            self.make_due(key)
