"""One run of a CLI, as the parent should hear of it: ready, busy, streaming, asking, over."""

import time
from collections import deque
from dataclasses import replace

from bridge.turns import Outcome, ParsedTurn, well_formed
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
    Bookmark,
    CliActivity,
    FromWorker,
    Log,
    Prompt,
    Ready,
    RunCli,
    Streamed,
    TurnFinished,
)
from worker_pool._worker.drivers import DRIVERS
from worker_pool._worker.drivers.base import (
    BackgroundTasks,
    ConversationOpened,
    DriverEvent,
    StartRefused,
    TurnCompleted,
    TurnStarted,
)
from worker_pool._worker.headless.process import CliProcess, find_program
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.transcripts.matcher import (
    ExpectedTurn,
    TurnMatcher,
    result_of,
)

LATE_ROW_PATIENCE_S = 2
LATE_ROW_POLL_S = 0.002
TASK_REPORT_PATIENCE_S = 1
"""A task that ends reports back in a turn of its own, which takes a moment to begin."""
STREAM_BACKLOG_BYTES = 1024 * 1024


class Conversation:
    def __init__(
        self,
        host: HostLink,
        lock: SessionLock,
        job: RunCli,
        resume: Bookmark | None,
        *,
        context_lost: bool,
    ) -> None:
        self.matcher: TurnMatcher | None = None
        """Set once the CLI is ready."""
        self.refusal: StartRefused | None = None
        self.doing = CliActivity()
        self._host, self._lock, self._context_lost = host, lock, context_lost
        self._held: Prompt | None = None
        self._in_turn = self._interrupting = self._stream_dropped = False
        self._ends: deque[tuple[TurnCompleted, float]] = deque()
        self._approvals: set[str] = set()
        self._tasks = 0
        self._report_due_by = 0.0
        self._driver = DRIVERS[job.driver](job, resume)
        command = [find_program(job.command[0], job.env), *job.command[1:]]
        self.cli = CliProcess(*self._driver.launch(command), lock)
        self._write()

    @property
    def busy(self) -> bool:
        return bool(self._held or self._expected or self._in_turn or self._ends)

    @property
    def unwritten(self) -> bool:
        """With the CLI dead: no prompt that is still open can have reached it."""
        return self._expected is None or self.cli.prompt_is_unread()

    @property
    def wake_at(self) -> float | None:
        if self._ends:
            return time.monotonic() + LATE_ROW_POLL_S
        return self._report_due_by if self.doing.background and not self._tasks else None

    @property
    def _expected(self) -> ExpectedTurn | None:
        return self.matcher.expected if self.matcher else None

    def prompt(self, prompt: Prompt) -> None:
        self._held = prompt

    def interrupt(self) -> None:
        if self._held:
            ending = result_of(ParsedTurn(self._held.key, outcome=Outcome.INTERRUPTED))
            self._host.send(TurnFinished(self._held.key, True, ending, None))
            self._held = None
        # A turn that has ended and waits only for its last row must not pass this on to the next.
        has_ended = any(end.key for end, _ in self._ends)
        self._interrupting = self._in_turn or (bool(self._expected) and not has_ended)
        if self._in_turn:
            self._driver.interrupt()
            self._write()

    def cut_off(self) -> None:
        """Ask the CLI to exit. Some write a turn's end only if they are interrupted first."""
        if self._in_turn:
            self._driver.interrupt()
            self._write()
        self.cli.terminate()

    def answer(self, answer: ApprovalAnswer) -> None:
        if answer.id in self._approvals:
            self._approvals.remove(answer.id)
            self._driver.answer(answer)
            self._write()

    def step(self) -> None:
        """Do all that can be done now."""
        self.listen()
        if self._host.gone:
            for approval_id in list(self._approvals):
                self.answer(ApprovalAnswer(approval_id, allow=False))
        # Every CLI would merge a prompt into a turn that is running.
        if self._held and not (self._in_turn or self._ends) and self.cli.exit_code is None:
            self._write_prompt(self._held)
        self._write()
        background = bool(self._tasks) or time.monotonic() < self._report_due_by
        doing = CliActivity(bool(self._in_turn or self._ends) and not self._expected, background)
        if doing != self.doing:
            self.doing = doing
            self._host.send(doing)

    def listen(self, *, patient: bool = True) -> None:
        """Take in the CLI's events, and report the turns that they end."""
        for event in self.cli.poll():
            try:
                news = list(self._driver.parse(event))
            except (AttributeError, LookupError, TypeError, ValueError):
                self._host.send(Log("passed over an event of the CLI in an unknown shape"))
                continue
            for item in news:
                self._handle(item)
        while self._ends and self.matcher:
            end, deadline = self._ends[0]
            if not self.matcher.conclude(end, patient=patient and time.monotonic() < deadline):
                break
            self._ends.popleft()

    def _handle(self, news: DriverEvent) -> None:
        match news:
            case Streamed():
                self._stream(news)
            case ConversationOpened():
                self._open(news)
            case StartRefused():
                self.refusal = news
            case TurnStarted():
                self._in_turn, self._stream_dropped = True, False
                if self._interrupting:
                    self._driver.interrupt()
                if not self._expected:
                    self._report_due_by = 0
            case TurnCompleted():
                self._finish(news)
            case BackgroundTasks(count):
                if count < self._tasks:
                    self._report_due_by = time.monotonic() + TASK_REPORT_PATIENCE_S
                self._tasks = count
            case Log():
                self._host.send(news)
            case ApprovalAsked():
                self._approvals.add(news.id)
                self._host.send(news)
            case ApprovalWithdrawn():
                self._approvals.discard(news.id)
                self._host.send(news)

    def _open(self, opened: ConversationOpened) -> None:
        fresh = Bookmark(self._driver.job.driver, opened.conversation, opened.pattern)
        bookmark = self._driver.resume or fresh
        self.matcher = TurnMatcher(self._driver.format, bookmark, self._report)
        self._host.send(Ready(self.cli.pid, bookmark, self._context_lost))

    def _finish(self, end: TurnCompleted) -> None:
        self._in_turn = False
        self._interrupting = self._interrupting and not end.key and bool(self._expected)
        self._ends.append((end, time.monotonic() + LATE_ROW_PATIENCE_S))
        if self._report_due_by:  # A task ended during this turn, and may report only now.
            self._report_due_by = 0 if not end.key else time.monotonic() + TASK_REPORT_PATIENCE_S

    def _stream(self, piece: Streamed) -> None:
        # The parent mends a stream at its end, so what it is too slow for can be left out.
        self._stream_dropped |= self._host.backlog_bytes > STREAM_BACKLOG_BYTES
        if self._expected and not self._stream_dropped:
            self._host.send(replace(piece, text=well_formed(piece.text)))

    def _write_prompt(self, prompt: Prompt) -> None:
        assert self.matcher
        self._lock.note(written=prompt.key, ending=None)
        self._held, self._report_due_by = None, 0
        self.matcher.expected = ExpectedTurn(prompt.key, time.time())
        self.cli.mark_prompt()
        self._driver.prompt(prompt)

    def _report(self, report: FromWorker) -> None:
        if isinstance(report, TurnFinished) and report.prompted:
            self._lock.note_result(report.result)
        self._host.send(report)

    def _write(self) -> None:
        while self._driver.events:
            self._handle(self._driver.events.pop(0))
        while self._driver.outgoing:
            self.cli.send(self._driver.outgoing.pop(0))
