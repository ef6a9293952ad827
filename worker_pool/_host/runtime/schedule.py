"""Tells a session when the `not_before` of each of its prompts has come."""

import time
from collections.abc import Callable

from worker_pool._tasks import Timer

CHECK_CLOCK_EVERY_S = 30
"""The wall clock is read this often, because a timer's monotonic time does not notice when the
clock is set or the machine sleeps."""


class Schedule:
    def __init__(self, on_due: Callable[[str], None]) -> None:
        self._on_due = on_due
        self._times: dict[str, float] = {}
        self._timer = Timer(self._check)

    def add(self, key: str, not_before: float) -> None:
        self._times[key] = not_before
        self._timer.set(0)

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
            self._on_due(key)
