"""The job of a worker that runs a CLI: start it, serve the host, and retire in two phases."""

import math
import os
import time
from functools import partial

from bridge.turns import Outcome
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    Attach,
    Busy,
    Committed,
    Compact,
    ExitReport,
    Interrupt,
    Prompt,
    RunCli,
    StartStream,
    Steer,
    StopBackgroundTasks,
    Suspend,
    ToWorker,
    TurnResult,
    WithdrawSteer,
)
from worker_pool._records import replace
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.drivers.base import EndEvent
from worker_pool._worker.headless.attaching import accepts, attach
from worker_pool._worker.headless.conversation import Conversation
from worker_pool._worker.headless.life import LifeSigns
from worker_pool._worker.headless.login import SharedLogin
from worker_pool._worker.headless.resuming import ResumePlan, plan_resume, start_afresh
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.listener import HostListener
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.result_log import ResultLog

SWEEP_MARGIN_S = 0.25
"""What is left of the CLI is killed this long before the host's SIGTERM."""
FINISH_S = 120
"""An orphan waits for no approval in this last part of its grace, or in the last half."""


class CliSupervisor:
    def __init__(self, host: HostLink, lock: SessionLock, job: RunCli) -> None:
        self._host, self._lock, self._job = host, lock, job
        self._name = os.path.basename(job.command[0]) if job.driver != "demo" else "the demo agent"
        self._log = ResultLog(job.lock_path)
        self._suspend: Suspend | None = None
        self._orphaned_at: float | None = None
        self._orphan_until = math.inf
        self._waits_for_tasks = True

    def run(self) -> ExitReport:
        try:
            os.chdir(self._job.cwd)
            plan = plan_resume(self._job, self._host.send)
            login = SharedLogin(self._job)
        except OSError as error:
            return self._failed_start(error)
        try:
            while not (login.may_go() or self._host.gone or self._host.has_suspend):
                self._host.wait(login.wake_at)
            return self._run(plan, login)
        finally:
            login.close()

    def _run(self, plan: ResumePlan, login: SharedLogin) -> ExitReport:
        while True:
            try:
                driver = driver_class(self._job.driver)(self._job, plan.bookmark)
                conversation = Conversation(self._host, self._lock, self._log, driver, plan, login)
            except (OSError, ValueError) as error:
                return self._failed_start(error)
            try:
                self._serve(conversation, LifeSigns(self._host, driver, conversation))
                self._host.stop_listening()
                problem_seen = self._problem(conversation)
                self._stop(conversation)
            finally:
                conversation.cli.kill_tree()
                conversation.tool_listener.close()
            lost = conversation.refusal and conversation.refusal.lost and not conversation.matcher
            if not (lost and (bookmark := plan.bookmark)) or self._suspend:
                return self._exit_report(conversation, problem_seen)
            conversation.cli.close()
            plan = start_afresh(bookmark, f"{self._name} says that it no longer has it")

    def _failed_start(self, error: OSError | ValueError) -> ExitReport:
        permanent = isinstance(error, FileNotFoundError | PermissionError | ValueError)
        problem = f"{self._name} could not start: {error}"
        return ExitReport(unwritten=True, problem=problem, permanent=permanent)

    def _serve(self, conversation: Conversation, life: LifeSigns) -> None:
        cli, tools, ready = conversation.cli, conversation.tool_listener, None
        while True:
            while not self._suspend and (message := self._host.next_message()):
                self._handle(message, conversation)
            if self._suspend:
                return
            conversation.step(ready)
            life.watch()
            if self._host.gone:
                self._time_orphan(conversation)
            if self._suspend or conversation.refusal or cli.exit_code is not None:
                return
            wake_at = min(conversation.wake_at, life.check_at, self._orphan_until)
            readers, writers = cli.readers + tools.readers, cli.writers + tools.writers
            ready = self._host.wait(wake_at, readers, writers)

    def _handle(self, message: ToWorker, conversation: Conversation) -> None:
        match message:
            case Attach():
                self._job = replace(self._job, limits=message.limits)
                self._orphaned_at, self._waits_for_tasks = None, True
                self._orphan_until = conversation.approvals.deny_at = math.inf
                attach(conversation, message, self._host, self._log)
            case Prompt() | Compact():
                conversation.submit(message)
            case Steer():
                conversation.steer(message)
            case WithdrawSteer():
                conversation.steers.withdraw(message.key)
            case StartStream():
                conversation.stream.want(message.key)
            case Committed():
                self._log.committed(message.results)
            case Interrupt(key) if key in (None, conversation.open_key):
                conversation.interrupt()
            case StopBackgroundTasks():
                self._waits_for_tasks = False
            case ApprovalAnswer():
                conversation.answer(message)
            case Suspend(force=True):
                self._suspend = message
            case Suspend():
                conversation.step()
                has_tasks = conversation.activity.background and not message.despite_background
                if conversation.busy or has_tasks:
                    self._host.send(Busy())
                else:
                    self._suspend = message

    def _time_orphan(self, conversation: Conversation) -> None:
        """With the host gone, give a turn or a task time to finish. The next pool may attach."""
        now, limits = time.monotonic(), self._job.limits
        self._orphaned_at = self._orphaned_at or now
        grace_s = limits.orphan_grace_s
        if not conversation.busy:
            # On a full disk, each further report would have to be kept in memory.
            waits = (
                conversation.activity.background and self._waits_for_tasks and self._log.is_whole
            )
            grace_s = min(grace_s, limits.background_grace_s) if waits else 0
        self._orphan_until = self._orphaned_at + grace_s
        conversation.approvals.deny_at = self._orphan_until - min(FINISH_S, grace_s / 2)
        if now < self._orphan_until:
            if self._host.listener is None:
                is_welcome = partial(accepts, conversation)
                self._host.listener = HostListener(self._job.lock_path, is_welcome)
            return
        self._suspend = Suspend(now, force=True)
        if conversation.expected:
            reason = f"with its host gone, the turn passed orphan_grace_s ({grace_s} s)"
            conversation.cut_off = TurnResult("interrupted", "", "timeout", reason)

    def _stop(self, conversation: Conversation) -> None:
        limits, cli, matcher = self._job.limits, conversation.cli, conversation.matcher
        since = self._suspend.sent_at if self._suspend else time.monotonic()
        if self._suspend:
            drains = [conversation.read_events, *([matcher.collect] if matcher else [])]
            self._host.pass_barrier(since + limits.flush_budget_s, *drains)
        conversation.terminate()
        margin = min(SWEEP_MARGIN_S, limits.sigterm_after_s / 2)
        deadline = since + limits.sigterm_after_s - margin
        self._host.exit_by = deadline + margin / 2
        while cli.exit_code is None and time.monotonic() < deadline:
            self._host.wait(deadline, cli.readers, cli.writers)
            conversation.read_events()

    def _problem(self, conversation: Conversation) -> str | None:
        output, code = conversation.cli.error_output, conversation.cli.exit_code
        if conversation.refusal:
            cause, output = "refused to start", conversation.refusal.message
        elif code is not None:
            cause = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        elif conversation.matcher is None:
            cause = "was not ready"
        else:
            return None
        return f"{self._name} {cause}" + (f": {output}" if output else "")

    def _exit_report(self, conversation: Conversation, problem: str | None) -> ExitReport:
        conversation.read_events(patient=False)
        permanent = bool(conversation.refusal and conversation.refusal.permanent)
        if conversation.matcher is None:
            return ExitReport(unwritten=True, problem=problem, permanent=permanent)
        if conversation.busy and (bookmark := conversation.bookmark):
            key = conversation.expected.key if conversation.expected else None
            driver_class(self._job.driver).complete_transcript(bookmark, key)
        conversation.matcher.collect_last(answered_row=self._lock.notes.answered_row)
        unwritten = conversation.expected is None or conversation.cli.prompt_is_unread()
        if conversation.expected and unwritten:
            self._lock.note(written=None)
        elif conversation.expected and conversation.cut_off:
            end = EndEvent(conversation.expected.key, Outcome.INTERRUPTED)
            conversation.matcher.conclude(end, patient=False)
        self._log.flush()
        while message := self._host.next_message():
            if isinstance(message, Steer):
                conversation.steer(message)
        steers = conversation.steers.unwritten(conversation.expected)
        return ExitReport(
            conversation.bookmark, unwritten, problem, permanent, unwritten_steers=steers
        )
