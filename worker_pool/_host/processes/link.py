"""One worker as the parent has it: a pipe, and a process that ends."""

import asyncio
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from worker_pool._core.inputs import Gone
from worker_pool._core.status import Request
from worker_pool._errors import StartFailed
from worker_pool._host.context import PoolContext
from worker_pool._host.processes.template import hang_up
from worker_pool._ipc.channel import Channel
from worker_pool._ipc.protocol import (
    ExitReport,
    FromWorker,
    Hello,
    Job,
    OrphanFound,
    Ready,
    Suspend,
    ToWorker,
)
from worker_pool._system.processes import Process
from worker_pool._tasks import Changes, poll_until

CHECK_EVERY_S = 30
"""The pipe's end tells of the worker's, unless the host forked just as the pipe was made."""
REAP_PATIENCE_S = 0.1


class Link:
    """Passes on all that the worker says, and after that always `Gone`.

    A link that `recovers` is to a worker with no CLI, whose start a suspend does not call off.
    """

    def __init__(
        self,
        context: PoolContext,
        prepare: Callable[[], Awaitable[Job]],
        hear: Callable[[FromWorker | Gone], None],
        *,
        recovers: bool,
    ) -> None:
        self.process: Process | None = None
        self.worker_pid: int | None = None
        """Like `cli_pid`, an orphan's while that holds the session."""
        self.cli_pid: int | None = None
        self._context, self._hear, self._recovers = context, hear, recovers
        self._loop = asyncio.get_running_loop()
        self._pipe: socket.socket | None = None
        self._channel: Channel | None = None
        self._early: list[ToWorker] | None = []
        """Orders that wait for the job to be sent."""
        self._unstarted = ExitReport(unwritten=True, problem="its args or env function hung")
        self._leaving = self._has_slot = False
        self._changes = Changes()
        self._starting = context.tasks.spawn(self._start(prepare))
        self._following = context.tasks.spawn(self._follow())

    @property
    def cut(self) -> bool:
        """Its task was cancelled, as all are when a loop ends, so no `Gone` will come."""
        return self._following.cancelled()

    @property
    def about_to_end(self) -> bool:
        return bool(self.process and not (self._following.done() or self.process.is_running()))

    def send(self, order: ToWorker) -> None:
        if self._early is not None:
            self._early.append(order)
        elif self._channel:
            self._channel.send(order)
            if self._channel.backlog:
                self._loop.add_writer(self._channel.fd, self._flush, self._channel)

    async def suspend(self, request: Request) -> None:
        """Send `suspend`, once few enough others are retiring for it to keep its budget."""
        if self._early is not None and not self._recovers:
            self._starting.cancel()
            return
        if self._channel and not (self._has_slot or self._recovers):
            await self._context.retirement_slots.acquire()
            self._has_slot = True
        self.send(Suspend(time.monotonic(), request.force, request.despite_background))
        if self._channel is None:
            self.free_slot()

    def free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._context.retirement_slots.release()

    def signal(self, *, kill: bool) -> None:
        if self.process:
            self.process.signal(signal.SIGKILL if kill else signal.SIGTERM)

    def pump(self) -> None:
        """Pass on what the pipe holds now."""
        channel = self._channel
        if channel is None or channel.ended:
            return
        for report in channel.receive():
            self._take(report)
        if channel.ended:
            self._loop.remove_reader(channel.fd)
            self._leaving = True
        if self._leaving or self._early is not None:
            self._changes.notify()

    def _take(self, report: FromWorker) -> None:
        match report:
            case Hello():
                self.process, self.worker_pid = Process(report.pid, report.started), report.pid
                return
            case Ready():
                self.cli_pid = report.cli_pid
            case OrphanFound():
                self.worker_pid, self.cli_pid = report.worker_pid, report.cli_pid
            case ExitReport():
                self._leaving = True
        self._hear(report)

    async def _start(self, prepare: Callable[[], Awaitable[Job]]) -> None:
        try:
            job = await prepare()
            self._unstarted = ExitReport(unwritten=True, problem="no worker was forked")
            await self._fork()
        except StartFailed as error:
            self._unstarted = ExitReport(unwritten=True, problem=str(error), permanent=True)
        except OSError as error:
            cause = error.strerror or f"see {self._context.folder.template_log}"
            self._unstarted = ExitReport(unwritten=True, problem=f"no worker was forked: {cause}")
        else:
            # Only now, so that no CLI is ever started by a process that we can't name.
            early, self._early = self._early or [], None
            for order in (job, *early):
                self.send(order)

    async def _fork(self) -> None:
        patience_s = self._context.limits.start_timeout_s / 2
        async with self._context.template.fork(patience_s) as self._pipe:
            self._channel = Channel(self._pipe.fileno())
            self._loop.add_reader(self._channel.fd, self.pump)
            await self._changes.until(lambda: self.process or self._leaving)
        if self.process is None:
            raise ChildProcessError

    async def _follow(self) -> None:
        try:
            await asyncio.wait([self._starting])
            had_job = self._early is None
            if self.process and had_job:
                await self._wait_for_end(self.process)
            else:
                await self._dismiss()
        finally:
            self._close()
        self._hear(Gone(had_job))

    async def _dismiss(self) -> None:
        """End a start that never got as far as sending the job."""
        if process := self.process:
            process.signal(signal.SIGKILL)
            await poll_until(lambda: not process.exists(), REAP_PATIENCE_S)
        if not self._recovers:
            self._hear(self._unstarted)

    async def _wait_for_end(self, process: Process) -> None:
        while not self._leaving:
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_EVERY_S):
                    await self._changes.until(lambda: self._leaving)
            self._leaving |= not process.is_running()
        await poll_until(lambda: not process.is_running(), None)
        self.pump()
        await poll_until(lambda: not process.exists(), REAP_PATIENCE_S)

    def _flush(self, channel: Channel) -> None:
        channel.backlog.flush()
        if not channel.backlog:
            self._loop.remove_writer(channel.fd)

    def _close(self) -> None:
        if self._pipe:
            self._loop.remove_reader(self._pipe)
            self._loop.remove_writer(self._pipe)
            hang_up(self._pipe)
        self._pipe = self._channel = self._early = None
        self.free_slot()
