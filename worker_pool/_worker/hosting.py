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
from worker_pool._worker.conversation import Conversation
from worker_pool._worker.drivers import DRIVERS
from worker_pool._worker.following import locate
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.parent import Parent
from worker_pool._worker.replies import Replies

SWEEP_MARGIN_S = 0.25
"""What is left of the CLI is killed this long before the parent's SIGTERM."""


def note_orphan_timeout(lock: SessionLock, limits: WorkerLimits) -> None:
    message = f"with its host gone, the turn passed orphan_grace_s ({limits.orphan_grace_s} s)"
    lock.note_ending(TurnResult("interrupted", error_code="timeout", error_message=message))


class Hosting:
    def __init__(self, parent: Parent, lock: SessionLock, job: RunCli) -> None:
        self._parent, self._lock, self._job = parent, lock, job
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
                talk = Conversation(self._parent, self._lock, self._job, resume, context_lost=lost)
            except (OSError, ValueError) as error:
                permanent = isinstance(error, FileNotFoundError | PermissionError | ValueError)
                problem = f"{self._name} could not start: {error}"
                return ExitReport(unwritten=True, problem=problem, permanent=permanent)
            try:
                self._serve(talk)
                problem_seen = self._problem(talk)
                self._stop(talk)
            finally:
                talk.cli.kill_tree()
            if not (resume and talk.refusal and talk.refusal.lost and not self._suspend):
                return self._farewell(talk, problem_seen)
            talk.cli.close()
            resume = None

    def _catch_up(self) -> Bookmark | None:
        """The conversation to resume, with the cursor at its end; None if there is none."""
        bookmark = self._job.bookmark
        if not (bookmark and self._job.resumable and bookmark.driver == self._job.driver):
            return None
        if not (path := locate(bookmark)):
            return None
        format = DRIVERS[bookmark.driver].format
        replies = Replies(format, replace(bookmark, path=path), self._parent.send)
        replies.collect_last()
        return replies.bookmark

    def _serve(self, talk: Conversation) -> None:
        while True:
            while not self._suspend and (order := self._parent.next_order()):
                self._obey(order, talk)
            if self._suspend:
                return
            talk.step()
            if self._parent.gone:
                self._finish_alone(talk)
            if self._suspend or talk.refusal or talk.cli.exit_code is not None:
                return
            wake_at = min(filter(None, (talk.wake_at, self._orphan_until)), default=None)
            self._parent.wait(wake_at, talk.cli.readers, talk.cli.writers)

    def _obey(self, order: ToWorker, talk: Conversation) -> None:
        match order:
            case Prompt():
                talk.prompt(order)
            case Interrupt():
                talk.interrupt()
            case StopBackgroundTasks():
                self._hurried = True
            case ApprovalAnswer():
                talk.answer(order.id, order.allow)
            case Suspend(force=True):
                self._suspend = order
            case Suspend():
                talk.step()
                if talk.busy or (talk.doing.background and not order.despite_background):
                    self._parent.send(Busy())
                else:
                    self._suspend = order

    def _finish_alone(self, talk: Conversation) -> None:
        """With the host gone, a turn or a task may still finish: the next pool collects that."""
        now, limits = time.monotonic(), self._job.limits
        self._alone_since = self._alone_since or now
        grace_s = limits.orphan_grace_s
        if not talk.busy:
            waits = talk.doing.background and not self._hurried
            grace_s = min(grace_s, limits.background_grace_s) if waits else 0
        self._orphan_until = self._alone_since + grace_s
        if now >= self._orphan_until:
            self._suspend = Suspend(now, force=True)
            if talk.replies and talk.replies.expected:
                note_orphan_timeout(self._lock, limits)

    def _stop(self, talk: Conversation) -> None:
        limits = self._job.limits
        since = self._suspend.sent_at if self._suspend else time.monotonic()
        if self._suspend:
            drains = [talk.listen, *([talk.replies.collect] if talk.replies else [])]
            self._parent.pass_barrier(since + limits.flush_budget_s, *drains)
        talk.cut_off()
        margin = min(SWEEP_MARGIN_S, limits.sigterm_after_s / 2)
        deadline = since + limits.sigterm_after_s - margin
        self._parent.exit_by = deadline + margin / 2
        while talk.cli.exit_code is None and time.monotonic() < deadline:
            self._parent.wait(deadline, talk.cli.readers, talk.cli.writers)
            talk.listen()

    def _problem(self, talk: Conversation) -> str | None:
        output = talk.cli.error_output
        if talk.refusal:
            cause, output = "refused to start", talk.refusal.message
        elif talk.cli.exit_code is not None:
            code = talk.cli.exit_code
            cause = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        elif talk.replies is None:
            cause = "was not ready"
        else:
            return None
        return f"{self._name} {cause}" + (f": {output}" if output else "")

    def _farewell(self, talk: Conversation, problem: str | None) -> ExitReport:
        talk.listen(patient=False)
        if talk.replies is None:
            return ExitReport(unwritten=True, problem=problem)
        talk.replies.collect_last()
        if talk.replies.expected and talk.unwritten:
            self._lock.note(written=None)
        return ExitReport(talk.replies.bookmark, talk.unwritten, problem)
