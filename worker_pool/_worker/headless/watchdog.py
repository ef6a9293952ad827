"""Decides when a turn whose end event never came is over. This does no I/O."""

CHECK_EVERY_S = 2.5
UNSURE_QUIET_S = 120
"""How long to wait if the rows hold an answer, but not the CLI's own mark of the turn's end."""
FINISHING_QUIET_S = 900
"""How long to wait while the driver says that a hook, a compaction or a retry is under way."""
CHATTER_S = 60
"""Output that adds nothing to the transcript delays the decision by at most this long."""
SILENCE_S = 300


class TurnWatchdog:
    """A watchdog serves one turn. All its times are monotonic."""

    def __init__(self, now: float) -> None:
        self.check_at = now + CHECK_EVERY_S
        self._output_at = self._finished_at = now
        self._rows_end: int | None = None
        self._silence_logged = False

    def saw_output(self, now: float) -> None:
        self._output_at = now

    def is_over(self, now: float, rows: tuple[int, bool] | None, *, finishing: bool) -> bool:
        """Return whether the rows have shown an outcome, with the CLI quiet, for long enough.

        `rows` is the value of `TurnMatcher.finished_rows`.
        """
        self.check_at = now + CHECK_EVERY_S
        end, is_final = rows or (None, False)
        if end is None or end != self._rows_end:
            self._rows_end, self._finished_at = end, now
            return False
        needed_s = FINISHING_QUIET_S if finishing else CHECK_EVERY_S if is_final else UNSURE_QUIET_S
        quiet_since = min(max(self._output_at, self._finished_at), self._finished_at + CHATTER_S)
        return now >= quiet_since + needed_s

    def has_gone_silent(self, now: float) -> bool:
        """Return True once in a turn, when the CLI has written nothing for `SILENCE_S`."""
        silent = not self._silence_logged and now >= self._output_at + SILENCE_S
        self._silence_logged |= silent
        return silent
