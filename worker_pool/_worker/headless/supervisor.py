"""The life of a worker that hosts a CLI: start, serve, and the two phases of retiring."""

import os
import time
from dataclasses import replace

from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    Bookmark,
    Busy,
    ExitReport,
    Interrupt,
    Prompt,
    RunCli,
    StopBackgroundTasks,
    Suspend,
    ToWorker,
    TurnResult,
    WorkerLimits,
)
from worker_pool._worker.drivers import DRIVERS
from worker_pool._worker.headless.conversation import Conversation
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.transcripts.follower import locate
from worker_pool._worker.transcripts.matcher import TurnMatcher

SWEEP_MARGIN_S = 0.25
"""What is left of the CLI is killed this long before the parent's SIGTERM."""


def note_orphan_timeout(lock: SessionLock, limits: WorkerLimits) -> None:
    message = f"with its host gone, the turn passed orphan_grace_s ({limits.orphan_grace_s} s)"
    lock.note_result(TurnResult("interrupted", error_code="timeout", error_message=message))


class CliSupervisor:
    def __init__(self, host: HostLink, lock: SessionLock, job: RunCli) -> None:
        self._host, self._lock, self._job = host, lock, job
        self._name = os.path.basename(job.command[0]) if job.driver != "demo" else "the demo agent"
        self._suspend: Suspend | None = None
        self._alone_since: float | None = None
        self._orphan_until: float | None = None
        self._hurried = False

    def run(self) -> ExitReport:
        resume = self._catch_up()
        had_context = bool(self._job.bookmark and self._job.bookmark.offset)
        while True:
            try:
                os.chdir(self._job.cwd)
                lost = had_context and not resume
                conversation = Conversation(
                    self._host, self._lock, self._job, resume, context_lost=lost
                )
            except (OSError, ValueError) as error:
                permanent = isinstance(error, FileNotFoundError | PermissionError | ValueError)
                problem = f"{self._name} could not start: {error}"
                return ExitReport(unwritten=True, problem=problem, permanent=permanent)
            try:
                self._serve(conversation)
                problem_seen = self._problem(conversation)
                self._stop(conversation)
            finally:
                conversation.cli.kill_tree()
            if not (
                resume and conversation.refusal and conversation.refusal.lost and not self._suspend
            ):
                return self._exit_report(conversation, problem_seen)
            conversation.cli.close()
            resume = None

    def _catch_up(self) -> Bookmark | None:
        """The conversation to resume, with the cursor at its end; None if there is none."""
        bookmark = self._job.bookmark
        if not (bookmark and self._job.resumable and bookmark.driver == self._job.driver):
            return None
        if not (path := locate(bookmark)):
            return None
        format = DRIVERS[bookmark.driver].format
        matcher = TurnMatcher(format, replace(bookmark, path=path), self._host.send)
        matcher.collect_last()
        return matcher.bookmark

    def _serve(self, conversation: Conversation) -> None:
        while True:
            while not self._suspend and (order := self._host.next_message()):
                self._handle(order, conversation)
            if self._suspend:
                return
            conversation.step()
            if self._host.gone:
                self._finish_alone(conversation)
            if self._suspend or conversation.refusal or conversation.cli.exit_code is not None:
                return
            wake_at = min(filter(None, (conversation.wake_at, self._orphan_until)), default=None)
            self._host.wait(wake_at, conversation.cli.readers, conversation.cli.writers)

    def _handle(self, order: ToWorker, conversation: Conversation) -> None:
        match order:
            case Prompt():
                conversation.prompt(order)
            case Interrupt():
                conversation.interrupt()
            case StopBackgroundTasks():
                self._hurried = True
            case ApprovalAnswer():
                conversation.answer(order)
            case Suspend(force=True):
                self._suspend = order
            case Suspend():
                conversation.step()
                if conversation.busy or (
                    conversation.doing.background and not order.despite_background
                ):
                    self._host.send(Busy())
                else:
                    self._suspend = order

    def _finish_alone(self, conversation: Conversation) -> None:
        """With the host gone, a turn or a task may still finish: the next pool collects that."""
        now, limits = time.monotonic(), self._job.limits
        self._alone_since = self._alone_since or now
        grace_s = limits.orphan_grace_s
        if not conversation.busy:
            waits = conversation.doing.background and not self._hurried
            grace_s = min(grace_s, limits.background_grace_s) if waits else 0
        self._orphan_until = self._alone_since + grace_s
        if now >= self._orphan_until:
            self._suspend = Suspend(now, force=True)
            if conversation.matcher and conversation.matcher.expected:
                note_orphan_timeout(self._lock, limits)

    def _stop(self, conversation: Conversation) -> None:
        limits = self._job.limits
        since = self._suspend.sent_at if self._suspend else time.monotonic()
        if self._suspend:
            drains = [
                conversation.listen,
                *([conversation.matcher.collect] if conversation.matcher else []),
            ]
            self._host.pass_barrier(since + limits.flush_budget_s, *drains)
        conversation.cut_off()
        margin = min(SWEEP_MARGIN_S, limits.sigterm_after_s / 2)
        deadline = since + limits.sigterm_after_s - margin
        self._host.exit_by = deadline + margin / 2
        while conversation.cli.exit_code is None and time.monotonic() < deadline:
            self._host.wait(deadline, conversation.cli.readers, conversation.cli.writers)
            conversation.listen()

    def _problem(self, conversation: Conversation) -> str | None:
        output = conversation.cli.error_output
        if conversation.refusal:
            cause, output = "refused to start", conversation.refusal.message
        elif conversation.cli.exit_code is not None:
            code = conversation.cli.exit_code
            cause = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        elif conversation.matcher is None:
            cause = "was not ready"
        else:
            return None
        return f"{self._name} {cause}" + (f": {output}" if output else "")

    def _exit_report(self, conversation: Conversation, problem: str | None) -> ExitReport:
        conversation.listen(patient=False)
        if conversation.matcher is None:
            return ExitReport(unwritten=True, problem=problem)
        conversation.matcher.collect_last()
        if conversation.matcher.expected and conversation.unwritten:
            self._lock.note(written=None)
        return ExitReport(conversation.matcher.bookmark, conversation.unwritten, problem)
