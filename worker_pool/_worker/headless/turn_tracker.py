"""Follows the CLI into and out of its turns, and sees to it that each turn ends.

An end event may come before its turn's rows are in the transcript, and then waits for them. If the
rows come and no event does, they end the turn.
"""

import math
import time

from worker_pool._ipc.protocol import Log
from worker_pool._records import replace
from worker_pool._worker.drivers.base import Driver, EndEvent
from worker_pool._worker.headless.background import BackgroundWork
from worker_pool._worker.headless.watchdog import SILENCE_S, TurnWatchdog
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.result_log import ResultLog
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.matcher import TurnMatcher

LATE_ROW_PATIENCE_S = 2
LATE_ROW_POLL_S = 0.002
LATE_ROW_LOG_S = 0.05
"""If a row is this late, the result without it is logged, in case the worker is killed."""


class TurnTracker:
    def __init__(self, host: HostLink, driver: Driver, log: ResultLog) -> None:
        self.matcher: TurnMatcher | None = None
        """This is set once the CLI is ready."""
        self.is_running = False
        self.interrupting = False
        """True from the host's interrupt until the end of the turn that it was meant for."""
        self.background = BackgroundWork()
        self._host, self._driver, self._log = host, driver, log
        self._end_is_overdue = False
        """The transcript ended the last turn, so the CLI's event for that may still come."""
        self._end: EndEvent | None = None
        """The end event that waits for its transcript rows."""
        self._ended_at, self._end_is_logged = 0.0, False
        self._watchdog = TurnWatchdog(time.monotonic())

    @property
    def expected(self) -> ExpectedTurn | None:
        return self.matcher.expected if self.matcher else None

    @property
    def is_open(self) -> bool:
        """True while a turn of the CLI runs, or waits for its rows."""
        return self.is_running or self._end is not None

    @property
    def is_ending(self) -> bool:
        return self.interrupting or self._prompt_has_ended

    @property
    def wake_at(self) -> float:
        if self._end:
            return time.monotonic() + LATE_ROW_POLL_S
        return self._watchdog.check_at if self.is_running or self.expected else math.inf

    def expect(self, turn: ExpectedTurn) -> None:
        assert self.matcher
        self.background.expect_no_report()
        self.matcher.expected, self._watchdog = turn, TurnWatchdog(time.monotonic())

    def interrupt(self) -> None:
        """Interrupt the running turn, or else the expected one as soon as it starts."""
        # A turn that has ended and waits only for its last row must not pass this on to the next.
        self.interrupting = self.is_running or (bool(self.expected) and not self._prompt_has_ended)
        if self.is_running:
            self._driver.interrupt()

    def saw_output(self) -> None:
        self._watchdog.saw_output(time.monotonic())

    def started(self) -> None:
        self.is_running, self._end_is_overdue = True, False
        self._watchdog = TurnWatchdog(time.monotonic())
        if self.interrupting:
            self._driver.interrupt()
        if not self.expected:
            self.background.expect_no_report()

    def ended(self, end: EndEvent) -> None:
        if not isinstance(end.text, str):
            end = replace(end, outcome=None, text="")
        if self._end_is_overdue and end.text:
            # A driver that takes its keys from the order of events would name the next prompt.
            end = replace(end, key=None)
        self.conclude(patient=False)  # The turn before has had a whole turn's time for its rows.
        self._end, self._ended_at, self._end_is_logged = end, time.monotonic(), False
        self._leave_turn(prompted=bool(end.key))

    def conclude(self, *, patient: bool) -> None:
        """Report the turn that has ended. While `patient`, leave it to wait for a late row."""
        if not (self._end and self.matcher):
            return
        waited_s = time.monotonic() - self._ended_at
        if self.matcher.conclude(self._end, patient=patient and waited_s < LATE_ROW_PATIENCE_S):
            self._end = None
        elif waited_s >= LATE_ROW_LOG_S and not self._end_is_logged:
            self._end_is_logged = True
            for report in self.matcher.foresee(self._end):
                self._log.append(report)

    def watch(self, now: float, *, awaits_answer: bool) -> None:
        """End the turn from the transcript if the CLI's end event is overdue."""
        if now < self._watchdog.check_at or not self.matcher:
            return
        driver, prompted = self._driver, bool(self.expected)
        if not (prompted or self.is_running):
            return
        rows = None if self._end or awaits_answer else self.matcher.finished_rows()
        if self._watchdog.is_over(now, rows, finishing=driver.finishing):
            self._host.send(Log("the CLI gave no end event, so its transcript decided the turn"))
            if not self.matcher.conclude_from_rows():
                self._leave_turn(prompted=prompted)
                self._end_is_overdue, driver.finishing = True, False
        elif not awaits_answer and self._watchdog.has_gone_silent(now):
            if prompted or driver.running_tools or driver.finishing or self.matcher.has_open_turn:
                cause = "while a tool runs" if driver.running_tools else "during a turn"
            else:
                # Prompts would wait for ever behind this turn, for which no end event may come.
                cause = "since it began a turn that its transcript lacks, so that turn is dropped"
                self._leave_turn(prompted=False)
            self._host.send(Log(f"the CLI has written nothing for {SILENCE_S} s {cause}"))

    @property
    def _prompt_has_ended(self) -> bool:
        return bool(self._end and self._end.key)

    def _leave_turn(self, *, prompted: bool) -> None:
        self.is_running = self._end_is_overdue = False
        self._driver.running_tools.clear()
        self.interrupting = self.interrupting and not prompted and bool(self.expected)
        self.background.turn_ended(prompted=prompted)
