"""One run of a CLI: passes the host's messages to the driver, and the driver's events back."""

import glob
import math
import os
import time

from bridge.tail import SHAPE_ERRORS, Row
from bridge.turns import Outcome, TurnFailure
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
    Aside,
    Bookmark,
    CliActivity,
    CommandList,
    Compact,
    FromWorker,
    Log,
    Prompt,
    Ready,
    ResultReport,
    Steer,
    Streamed,
    TurnResult,
)
from worker_pool._records import replace
from worker_pool._worker.drivers.base import (
    BackgroundTasks,
    ConversationOpened,
    Driver,
    DriverEvent,
    EndEvent,
    McpMessage,
    StartRefused,
    SteerDropped,
    TurnStarted,
    one_line,
)
from worker_pool._worker.headless.approvals import OpenApprovals
from worker_pool._worker.headless.login import SharedLogin
from worker_pool._worker.headless.pictures import SentPictures
from worker_pool._worker.headless.process import CliProcess, find_program
from worker_pool._worker.headless.resuming import ResumePlan, open_bookmark
from worker_pool._worker.headless.steering import SteerQueue
from worker_pool._worker.headless.streaming import TurnStream
from worker_pool._worker.headless.turn_tracker import TurnTracker
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.result_log import ResultLog
from worker_pool._worker.tools.listener import ToolListener
from worker_pool._worker.tools.server import ToolServer
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.matcher import TurnMatcher


class Conversation:
    """The supervisor calls `step` after each wait, and waits no longer than until `wake_at`."""

    def __init__(
        self,
        host: HostLink,
        lock: SessionLock,
        log: ResultLog,
        driver: Driver,
        plan: ResumePlan,
        login: SharedLogin,
    ) -> None:
        self.driver = driver
        self.ready: Ready | None = None
        """This and `matcher` are set once the CLI is ready."""
        self.turn_began_at = 0.0
        self.refusal: StartRefused | None = None
        self.cut_off: TurnResult | None = None
        """The result that the running turn gets if it ends as interrupted, which says why."""
        self.activity = CliActivity()
        self.approvals = OpenApprovals(host, driver)
        self.steers = SteerQueue(driver, lock)
        self.stream = TurnStream(host, driver.job.tools)
        self._host, self._lock, self._plan = host, lock, plan
        self._log, self._login = log, login
        self._pending_request: Prompt | Compact | None = None
        """The host's request, until the CLI is between turns and can be given it."""
        self._turn, self._pictures = TurnTracker(host, driver, log), SentPictures()
        self._unknown_logged = False
        self._noted_settings = dict(driver.settings)
        self._sent_commands: object = None
        program, *arguments = driver.job.command
        argv, env = driver.launch([find_program(program, driver.job.env), *arguments])
        if problem := driver.version_problem():
            raise ValueError(problem)
        # Some programs trust `PWD` over their real folder, and the inherited one is the host's.
        env = env | {"PWD": os.getcwd()}
        self._tools = ToolServer(driver, self.approvals)
        socket_path = None if driver.carries_mcp else driver.job.tools_socket
        self.tool_listener = ToolListener(socket_path, self._tools)
        self.cli = CliProcess(argv, env, lock, driver.output_copy, driver.job.confinement)
        driver.sandbox = self.cli.sandbox

    @property
    def matcher(self) -> TurnMatcher | None:
        return self._turn.matcher

    @property
    def expected(self) -> ExpectedTurn | None:
        return self._turn.expected

    @property
    def open_key(self) -> str | None:
        """The key of the host's request that has no result yet."""
        turn = self._pending_request or self.expected
        return turn.key if turn else None

    @property
    def busy(self) -> bool:
        return bool(self._pending_request or self.expected or self._turn.is_open)

    @property
    def bookmark(self) -> Bookmark | None:
        return self._with_driver_state(self.matcher.bookmark) if self.matcher else None

    @property
    def wake_at(self) -> float:
        at = min(self._turn.wake_at, self._login.wake_at, self.driver.tick_at)
        at = min(at, self.approvals.wake_at) if self.approvals else at
        return min(at, self._turn.background.ends_at) if self.activity.background else at

    def submit(self, request: Prompt | Compact) -> None:
        self._pending_request, self.turn_began_at = request, time.monotonic()

    def send_commands(self) -> None:
        self._sent_commands = commands = self.driver.commands
        if commands is not None:
            texts = {name: one_line(str(one.description or "")) for name, one in commands.items()}
            self._host.send(CommandList(texts))

    def steer(self, steer: Steer) -> None:
        if steer.turn_key == self.open_key:
            self.steers.add(steer.prompt)
            self._pictures.note(steer.turn_key, steer.prompt)

    def interrupt(self) -> None:
        if self._pending_request:
            self._host.send(
                ResultReport(self._pending_request.key, True, TurnResult("interrupted"), None)
            )
            self._pending_request = None
            self.steers.end_turn()
        self._turn.interrupt()
        self._flush_driver()

    def terminate(self) -> None:
        """Ask the CLI to exit. Some write a turn's end only if they are interrupted first."""
        if self._turn.is_running:
            self.driver.interrupt()
            self._flush_driver()
        self.cli.terminate()

    def answer(self, answer: ApprovalAnswer) -> None:
        self.approvals.answer(answer)
        self._flush_driver()

    def step(self, ready: list[int] | None = None) -> None:
        """Do all that can be done now. `ready` is the result of the `HostLink.wait` just before."""
        self._login.step()
        self.read_events(ready)
        self.tool_listener.step(ready)
        now = time.monotonic()
        self._turn.watch(now, awaits_answer=bool(self.approvals))
        if self._host.gone:
            self.steers.hold_back_all()  # The host may have been about to withdraw one.
        if self.approvals:
            self.approvals.deny_overdue(is_interrupted=self._turn.interrupting)
        if self.cli.exit_code is None and not self.refusal:
            # Every CLI would merge a prompt into a turn that is running.
            if (request := self._pending_request) and not self._turn.is_open:
                # Some CLIs list their commands only after they are ready.
                is_command = isinstance(request, Prompt) and request.command
                if not (is_command and self.driver.commands is None) and self._login.may_go():
                    self._write_request(request)
            elif self.steers.waiting and self.expected and not self._turn.is_ending:
                self.steers.write(self.expected)
            if now >= self.driver.tick_at:
                self.driver.tick_at = math.inf
                self.driver.tick()
        self._flush_driver()
        unprompted = self._turn.is_open and not self.expected
        background = now < self._turn.background.ends_at
        if unprompted != self.activity.unprompted_turn or background != self.activity.background:
            self.activity = CliActivity(unprompted, background)
            self._host.send(self.activity)

    def read_events(self, ready: list[int] | None = None, *, patient: bool = True) -> None:
        """Take in the CLI's events, and report the turns that they end."""
        if lines := self.cli.poll(ready):
            self._turn.saw_output()
        for line in lines:
            if line is None:
                self._log_unknown("a line of the CLI that is not a JSON object")
            else:
                self._parse(line)
            self._flush_driver()
        self._turn.conclude(patient=patient)

    def _parse(self, line: Row) -> None:
        driver, version = self.driver, self.driver.version
        try:
            for event in driver.parse(line):
                driver.events.append(event)
        except SHAPE_ERRORS:
            kind = line.get("type") or line.get("method")
            name = repr(kind[:60]) if isinstance(kind, str) else "an"
            self._log_unknown(f"{name} event of the CLI in an unknown shape")
        if driver.version != version and not self.refusal and (problem := driver.version_problem()):
            self._refuse(StartRefused(problem, permanent=True))

    def _log_unknown(self, what: str) -> None:
        """Only the first in each turn is logged, since a new version may send thousands."""
        if not self._unknown_logged:
            self._unknown_logged = True
            self._host.send(Log(f"passed over {what}"))

    def _flush_driver(self) -> None:
        """Act on what the last call left in the driver: its settings, events and lines."""
        driver = self.driver
        if driver.settings != self._noted_settings:
            self._noted_settings = dict(driver.settings)
            self._lock.note(settings=self._noted_settings)
        if driver.answered_row != self._lock.notes.answered_row:
            self._lock.note(answered_row=driver.answered_row)
        while driver.events:
            self._handle(driver.events.pop(0))
        if self.ready and driver.commands is not self._sent_commands:
            self.send_commands()
        while driver.outgoing:
            self.cli.send(driver.outgoing.pop(0))

    def _handle(self, event: DriverEvent) -> None:
        match event:
            case Streamed(text=str()):
                self.stream.add(event)
                if event.kind in ("text", "tool"):
                    self._login.turn_went_on(model_answered=True)
            case ConversationOpened() if not (self.matcher or self.refusal):
                self._open(event)
            case StartRefused() if not self.refusal:
                self._refuse(event)
            case TurnStarted():
                self._start_turn()
            case EndEvent():
                self._turn.ended(event)
            case SteerDropped(key) if self.expected:
                self.steers.dropped(self.expected, key)
            case BackgroundTasks(count):
                self._turn.background.set_count(count)
                # A deferred suspend acts on the turn's end, so the host must hear of this first.
                if count and not self.activity.background:
                    self.activity = replace(self.activity, background=True)
                    self._host.send(self.activity)
            case ApprovalAsked():
                self.approvals.add(event)
            case McpMessage(message, respond):
                self._tools.take("cli", message, respond)
            case ApprovalWithdrawn():
                self.approvals.withdraw(event.id)
            case Aside():
                self.stream.asides.append(event)
                self._host.send(event)
            case Log():
                self._host.send(event)

    def _open(self, opened: ConversationOpened) -> None:
        job = self.driver.job
        if job.confinement and not os.path.normpath(opened.pattern).startswith(
            f"{glob.escape(job.folder)}/"
        ):
            self._refuse(StartRefused("it names a transcript outside its session's folder"))
            return
        self._login.cli_is_ready()
        bookmark, loss = open_bookmark(self.driver, self._plan, opened, self._report)
        if loss:
            self._host.send(Log(f"earlier turns are missing from the conversation: {loss}"))
        bookmark = self._with_driver_state(bookmark)
        self._turn.matcher = TurnMatcher(self.driver.kind.format, bookmark, self._report)
        self.ready = Ready(
            self.cli.pid,
            bookmark,
            context_lost=loss is not None,
            version=self.driver.version,
            resumable=opened.resumable,
            sandbox=self.cli.sandbox,
            keeps_schema=self.driver.keeps_schema,
        )
        self._host.send(self.ready)

    def _refuse(self, refusal: StartRefused) -> None:
        self.refusal = refusal
        if self.matcher and self.expected:  # Some CLIs give their version only in their first turn.
            failure = TurnFailure("start_failed", refusal.message)
            end = EndEvent(self.expected.key, Outcome.FAILED, failure=failure)
            self.matcher.conclude(end, patient=False)

    def _start_turn(self) -> None:
        self._turn.started()
        self._unknown_logged = False
        if not (self.expected or self._pending_request):
            self.turn_began_at = time.monotonic()

    def _write_request(self, request: Prompt | Compact) -> None:
        compaction = isinstance(request, Compact)
        self._lock.note(written=request.key, compaction=compaction, steers={})
        self._pending_request = None
        self._turn.expect(ExpectedTurn(request.key, time.time(), compaction))
        self.stream.begin(request.key)
        self.cli.mark_prompt()
        if isinstance(request, Compact):
            self.driver.compact(request.key, request.focus)
        elif request.command and request.command not in (self.driver.commands or ()):
            failure = TurnFailure("rejected", "the CLI no longer has this command")
            self.driver.events.append(EndEvent(request.key, Outcome.FAILED, failure=failure))
        else:
            self.driver.prompt(request)
            self._pictures.note(request.key, request)

    def _report(self, message: FromWorker) -> None:
        if isinstance(message, ResultReport):
            self.stream.asides.clear()  # The result has them.
            if message.prompted:
                if self.cut_off and message.result.outcome == Outcome.INTERRUPTED:
                    usage, asides = message.result.usage, message.result.asides
                    result = replace(self.cut_off, usage=usage, asides=asides)
                    message = replace(message, result=result)
                result = replace(message.result, steps=self.stream.steps)
                message = replace(message, result=result, cli_has_died=self.cli.has_died)
                self.stream.end(has_reply=bool(message.result.text))
                self.steers.end_turn()
                self._login.turn_went_on(model_answered=False)
                self._turn.interrupting = False  # An end event that named no prompt leaves it set.
            if self.matcher:  # Before that, a result is of an earlier CLI's turn.
                message = replace(message, result=self.driver.with_model_use(message.result))
            if message.bookmark and message.bookmark.settings != self.driver.settings:
                message = replace(message, bookmark=self._with_driver_state(message.bookmark))
            can_resume = self.driver.job.resumable and self.ready and self.ready.resumable
            if can_resume and self._pictures.drop_if_refused(message):
                self._host.send(Log("the provider refused a request, so its pictures were dropped"))
                message = replace(message, needs_restart=True)
            if can_resume and self.tool_listener.is_deserted:
                self._host.send(Log("the relay to the host's tools has gone, so the CLI restarts"))
                message = replace(message, needs_restart=True)
            self._log.append(message)
        self._host.send(message)

    def _with_driver_state(self, bookmark: Bookmark) -> Bookmark:
        return replace(bookmark, settings=self.driver.settings)
