"""The host's link to one worker, from its fork or its attachment until its process has ended."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from worker_pool._core.inputs import WorkerGone
from worker_pool._core.phases import SuspendRequest
from worker_pool._errors import StartFailed
from worker_pool._host.context import PoolContext
from worker_pool._host.processes.orphans import Orphan
from worker_pool._host.processes.template import hang_up
from worker_pool._ipc.channel import Channel
from worker_pool._ipc.frames import PROTOCOL_VERSION
from worker_pool._ipc.protocol import (
    ORPHAN_AFTER_S,
    Attached,
    ExitReport,
    FromWorker,
    Hello,
    Job,
    OrphanFound,
    Ready,
    SandboxKind,
    Suspend,
    ToWorker,
)
from worker_pool._system.processes import Process
from worker_pool._tasks import Changes, Timer, poll_until

log = logging.getLogger("worker_pool")

OTHER_RELEASE = (
    "the worker is of another release of agent-worker-pool than its host, "
    "as after an upgrade under a running host: restart the host"
)
CHECK_PROCESS_EVERY_S = 30
"""How often to check that the worker still runs. The pipe's end normally shows its exit, but not if
the host forked a child just as the pipe was made, since that child holds the worker's end."""
REAP_TIMEOUT_S = 0.1
UNHURRIED_S = 0.05


class WorkerLink:
    """Passes each message of the worker to `on_event`, and always ends with a `WorkerGone`.

    If `recovers` is true, the worker is a recovery worker, whose start no suspend cancels. None is
    forked if the link can attach to the `orphan`, which it shows by passing on `Attached`.
    """

    def __init__(
        self,
        context: PoolContext,
        make_job: Callable[[], Awaitable[Job]],
        on_event: Callable[[FromWorker | WorkerGone], None],
        *,
        recovers: bool,
        orphan: Orphan | None = None,
    ) -> None:
        self.process: Process | None = None
        self.worker_pid: int | None = None
        """While an orphan holds the session, this and `cli_pid` are the orphan's."""
        self.cli_pid: int | None = None
        self.cli_version: str | None = None
        self.sandbox: SandboxKind | None = None
        self._context, self._on_event, self._recovers = context, on_event, recovers
        self._loop = asyncio.get_running_loop()
        self._pipe: socket.socket | None = None
        self._channel: Channel | None = None
        self._before_job: list[ToWorker] | None = []
        """The messages that wait for the job to be sent, or None once the job has been sent."""
        self._start_failure = ExitReport(unwritten=True, problem="its args or env function hung")
        """The report to give if the start ends at its present step. Each step replaces it."""
        self._exiting = self._has_permit = self._aborted = self._is_other_release = False
        self._unhurried: list[ToWorker] = []
        self._unhurried_timer = Timer(self.send)
        self._changes = Changes()
        self._starting = context.tasks.spawn(self._start(make_job, orphan))
        self._following = context.tasks.spawn(self._follow())

    @property
    def cancelled(self) -> bool:
        """True if no `WorkerGone` will come, because a loop that ends cancels all its tasks."""
        return self._following.cancelled()

    @property
    def exit_is_unreported(self) -> bool:
        """True if the process has ended, and its `WorkerGone` is about to come.

        That of a worker that died before its job waits for the job, whose making may hang.
        """
        if self._following.done() or not (self._before_job is None or self._starting.done()):
            return False
        return bool(self.process and not self.process.is_running())

    def send_unhurried(self, message: ToWorker) -> None:
        """Send a message with the next one, or else in a moment. Waking a worker takes a while."""
        if not self._unhurried:
            self._unhurried_timer.set(time.monotonic() + UNHURRIED_S)
        self._unhurried.append(message)

    def send(self, *urgent: ToWorker) -> None:
        messages, self._unhurried = [*self._unhurried, *urgent], []
        self._unhurried_timer.set(None)
        if self._before_job is not None:
            self._before_job += messages
            self._changes.notify()
        elif self._channel:
            self._channel.send(*messages)
            if self._channel.backlog:
                self._loop.add_writer(self._channel.fd, self._flush, self._channel)

    async def suspend(self, request: SuspendRequest) -> None:
        """Wait for a permit to retire, and send `Suspend`. Before the job, cancel the start."""
        if self._before_job is not None and not self._recovers:
            self._starting.cancel()
            return
        if self._channel and not (self._has_permit or self._recovers):
            await self._context.retirement_permits.acquire()
            self._has_permit = True
        self.send(Suspend(time.monotonic(), request.force, request.despite_background))
        if self._channel is None:  # The worker ended while we waited for the permit.
            self.release_permit()

    def release_permit(self) -> None:
        if self._has_permit:
            self._has_permit = False
            self._context.retirement_permits.release()

    def signal(self, *, kill: bool) -> None:
        """Send the signal now, or as soon as the host has a descriptor to check the pid with."""
        number = signal.SIGKILL if kill else signal.SIGTERM
        if (process := self.process) and not process.signal(number):
            self._context.tasks.spawn(poll_until(lambda: process.signal(number), None))

    def abort(self) -> None:
        """Kill the worker and ignore what it has still to say, so that recovery reads it anew.

        A later message could move the stored bookmark past a reply that the host failed to handle.
        """
        self._aborted = self._exiting = True
        self._starting.cancel()
        self.signal(kill=True)
        if self._channel:
            self._loop.remove_reader(self._channel.fd)
        self._changes.notify()

    def read(self) -> None:
        """Pass on what the pipe holds now."""
        channel = self._channel
        if channel is None or channel.ended or self._aborted:
            return
        try:
            for message in channel.receive():
                if not self._aborted:
                    self._receive(message)
        except Exception:
            log.exception("a message of worker %s failed, so the worker is ended", self.worker_pid)
            self.abort()
        if channel.ended:
            self._loop.remove_reader(channel.fd)
            self._exiting = True
        if self._exiting or self._before_job is not None:
            self._changes.notify()

    def _receive(self, message: FromWorker) -> None:
        match message:
            case Hello():
                self.process, self.worker_pid = Process(message.pid, message.started), message.pid
                self._is_other_release = message.protocol_version != PROTOCOL_VERSION
                return
            case Ready():
                self._note_cli(message)
            case Attached() if self.process:
                self.worker_pid = self.process.pid
                self._note_cli(message.ready)
                self._recovers = False
                self._send_waiting()
            case OrphanFound():
                self.worker_pid, self.cli_pid = message.worker_pid, message.cli_pid
            case ExitReport():
                self._exiting = True
        self._on_event(message)

    def _note_cli(self, ready: Ready) -> None:
        self.cli_pid, self.cli_version, self.sandbox = ready.cli_pid, ready.version, ready.sandbox

    async def _start(self, make_job: Callable[[], Awaitable[Job]], orphan: Orphan | None) -> None:
        if orphan and await self._attach(orphan):
            return
        job, forking = None, asyncio.create_task(self._fork())  # This runs while the job is made.
        try:
            job = await make_job()
            self._start_failure = ExitReport(unwritten=True, problem="no worker was forked")
            await forking
        except StartFailed as error:
            self._start_failure = ExitReport(unwritten=True, problem=str(error), permanent=True)
        except OSError as error:
            cause = error.strerror or f"see {self._context.folder.template_log}"
            problem = (
                f"no worker was forked: {cause}" if job else f"its files are not ready: {error}"
            )
            self._start_failure = ExitReport(unwritten=True, problem=problem)
        else:
            # The job waits for `Hello`, so that no CLI is started by a process that we can't kill.
            self._send_waiting(job)
        finally:
            forking.cancel()
            await asyncio.gather(forking, return_exceptions=True)

    def _send_waiting(self, *first: ToWorker) -> None:
        waiting, self._before_job = self._before_job or [], None
        for message in (*first, *waiting):
            self.send(message)
        self._changes.notify()

    async def _attach(self, orphan: Orphan) -> bool:
        """Return whether the orphan has attached. If not, it is left to a recovery worker."""
        if not orphan.holds_session():
            return False
        limits, self.process = self._context.limits, orphan.process
        late = self._loop.call_later(ORPHAN_AFTER_S, self._report_orphan, orphan)
        try:
            async with asyncio.timeout(limits.orphan_grace_s + limits.sigkill_after_s):
                await self._greet(orphan)
        except TimeoutError:
            self.read()
            if self._before_job is not None:
                self.signal(kill=True)  # It is frozen, or it would have given up by itself.
        except OSError as error:
            log.warning("worker %s can't be attached to: %s", orphan.process.pid, error)
        finally:
            late.cancel()
        if self._before_job is None:
            return True
        self._hang_up()
        self.process, self._exiting = None, False
        return False

    async def _greet(self, orphan: Orphan) -> None:
        """Wait for the orphan's answer or its end, or until only force can make it suspend."""

        def must_go() -> bool:
            is_late = self.worker_pid is not None
            return is_late and any(isinstance(one, Suspend) for one in self._before_job or ())

        def has_called() -> bool:
            if pipe := orphan.connect():
                self._open(pipe, by_name=True).send(orphan.attach)
            return pipe is not None

        def has_answered() -> bool:
            return self._before_job is None or self._exiting

        await poll_until(lambda: has_called() or must_go() or not orphan.holds_session(), None)
        if self._channel:
            await self._changes.until(lambda: has_answered() or must_go())

    def _report_orphan(self, orphan: Orphan) -> None:
        self.read()
        if self._before_job is not None:
            self._receive(OrphanFound(orphan.process.pid, None))
            self._changes.notify()

    def _open(self, pipe: socket.socket, *, by_name: bool = False) -> Channel:
        self._pipe, self._channel = pipe, Channel(pipe.fileno(), by_name=by_name)
        self._loop.add_reader(self._channel.fd, self.read)
        return self._channel

    async def _fork(self) -> None:
        async with self._context.template.fork(self._context.limits.start_timeout_s / 2) as pipe:
            self._open(pipe)
            await self._changes.until(lambda: self.process or self._exiting)
        if self.process is None:
            raise ChildProcessError
        if self._is_other_release:
            log.error(OTHER_RELEASE)
            raise StartFailed(OTHER_RELEASE)

    async def _follow(self) -> None:
        try:
            await asyncio.wait([self._starting])
            had_job = self._before_job is None
            if self.process and had_job:
                await self._wait_for_end(self.process)
            else:
                await self._end_failed_start()
        finally:
            self._close()
        self._on_event(WorkerGone(had_job))

    async def _end_failed_start(self) -> None:
        if process := self.process:
            self.signal(kill=True)
            await poll_until(lambda: not process.exists(), REAP_TIMEOUT_S)
        if not self._recovers:
            self._on_event(self._start_failure)

    async def _wait_for_end(self, process: Process) -> None:
        while not self._exiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_PROCESS_EVERY_S):
                    await self._changes.until(lambda: self._exiting)
            self._exiting |= not process.is_running()
        await poll_until(lambda: not process.is_running(), None)
        self.read()
        await poll_until(lambda: not process.exists(), REAP_TIMEOUT_S)

    def _flush(self, channel: Channel) -> None:
        channel.backlog.flush()
        if not channel.backlog:
            self._loop.remove_writer(channel.fd)

    def _close(self) -> None:
        self._hang_up()
        self._before_job = None
        self.release_permit()

    def _hang_up(self) -> None:
        if self._pipe:
            self._loop.remove_reader(self._pipe)
            self._loop.remove_writer(self._pipe)
            hang_up(self._pipe)
        self._pipe = self._channel = None
