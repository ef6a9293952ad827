"""Decides whether the CLI has work in the background, which a suspend would cut off."""

import math
import time

REPORT_PATIENCE_S = 1
"""A task that ends reports back in a turn of its own, which takes a moment to begin."""


class BackgroundWork:
    """A task counts while it runs, and then until its report has had time to begin."""

    def __init__(self) -> None:
        self._count = 0
        self._report_due_by = 0.0

    @property
    def ends_at(self) -> float:
        """The monotonic time at which the work is over, unless the CLI has more news."""
        return math.inf if self._count else self._report_due_by

    def set_count(self, count: int) -> None:
        if count < self._count:
            self._report_due_by = time.monotonic() + REPORT_PATIENCE_S
        self._count = count

    def expect_no_report(self) -> None:
        self._report_due_by = 0

    def turn_ended(self, *, prompted: bool) -> None:
        """A task that ended during a prompted turn can report only now."""
        if self._report_due_by:
            self._report_due_by = time.monotonic() + REPORT_PATIENCE_S if prompted else 0
