"""A worker's pipe to the host. A worker sleeps in `HostLink.wait` between its steps."""

import os
import select
import signal
import time
from collections.abc import Callable, Sequence

from worker_pool._ipc.channel import Channel
from worker_pool._ipc.protocol import (
    FromWorker,
    Interrupt,
    Log,
    StopBackgroundTasks,
    Streamed,
    Suspend,
    SuspendReady,
    ToWorker,
)
from worker_pool._system.processes import Process
from worker_pool._worker.listener import Caller, HostListener
from worker_pool._worker.signals import SignalPipe

HOST_POLL_S = 2
"""How often to check that the host still runs, on a system that can't watch a process."""
STREAM_DELAY_S = 0.02
"""Steps within this time share one write, so a short turn wakes the host only at its end."""
LONGEST_WAIT_S = 3600
"""A wait may have no end, and `select` refuses an infinite timeout."""

RELAY_SIGNALS: dict[type, signal.Signals] = {
    Interrupt: signal.SIGUSR1,
    StopBackgroundTasks: signal.SIGUSR2,
    Suspend: signal.SIGTERM,
}
"""These signals carry a pool's messages to an orphan that it can't attach to.

Such a suspend is forced.
"""


class HostLink:
    def __init__(self, pipe: int, process: Process, host_watch: int | None) -> None:
        self.gone = False
        self.exit_by: float | None = None
        """When to exit even with messages unsent, which another worker will then recover."""
        self.listener: HostListener | None = None
        """While this is set, another host may replace one that is gone. It then sends `Attach`."""
        self._channel = Channel(pipe)
        self._process = process
        self._host_watch = host_watch
        self._signals = SignalPipe()
        self._inbox: list[ToWorker] = []
        self._held: list[FromWorker] = []
        self._held_until = 0.0

    @property
    def backlog_bytes(self) -> int:
        return len(self._channel.backlog)

    @property
    def has_suspend(self) -> bool:
        return any(isinstance(message, Suspend) for message in self._inbox)

    def send(self, message: FromWorker) -> None:
        """Send a message. A step of a stream waits a moment, to share a write with what follows."""
        if self.gone:
            return
        if not self._held:
            self._held_until = time.monotonic() + STREAM_DELAY_S
        self._held.append(message)
        if not isinstance(message, Streamed):
            self._send_held()

    def next_message(self) -> ToWorker | None:
        return self._inbox.pop(0) if self._inbox else None

    def wait(
        self, until: float, readers: Sequence[int] = (), writers: Sequence[int] = ()
    ) -> list[int] | None:
        """Sleep until there may be something to do, or until that monotonic time.

        Return the descriptors that are readable, or None after a signal, as when a child has ended.
        """
        now = time.monotonic()
        if self._held and now >= self._held_until:
            self._send_held()
        elif self._held:
            until = min(until, self._held_until)
        timeout = min(max(0, until - now), LONGEST_WAIT_S)
        readers, writers = [*readers, self._signals.fd], [*writers]
        if not self.gone:
            readers.append(self._channel.fd)
            if self._channel.backlog:
                writers.append(self._channel.fd)
            if self._host_watch is not None:
                readers.append(self._host_watch)
            else:
                timeout = min(timeout, HOST_POLL_S)
        elif self.listener:
            readers += self.listener.readers
        ready, writable, _ = select.select(readers, writers, (), timeout)
        if writable:
            self._channel.backlog.flush()
        if not self.gone:
            self._receive(ready)
        elif self.listener and (call := self.listener.take(ready)):
            self._change_host(call[0])
            self._inbox.append(call[1])
        if self._signals.fd not in ready:
            return ready
        self._take_signals()
        return None

    def stop_listening(self) -> None:
        if self.listener:
            self.listener.close()
            self.listener = None

    def flush(self, deadline: float) -> bool:
        """Wait until all that was sent is in the pipe. Return False if the deadline comes first."""
        while self.backlog_bytes and not self.gone and time.monotonic() < deadline:
            self.wait(deadline)
        return not self.backlog_bytes

    def pass_barrier(self, deadline: float, *drains: Callable[[], None]) -> None:
        """Send every finished turn, and then `SuspendReady` if the deadline allows."""
        for drain in drains:
            try:
                drain()
            except Exception as error:
                self.send(Log(f"a queue could not be drained: {type(error).__name__}"))
        if self.flush(deadline) and time.monotonic() < deadline:
            self.send(SuspendReady())

    def _send_held(self) -> None:
        held, self._held = self._held, []
        self._channel.send(*held)

    def _receive(self, ready: list[int]) -> None:
        if self._channel.fd in ready:
            self._inbox += self._channel.receive()
            self.gone = self._channel.ended
        elif self._host_watch is None:
            self.gone = not self._process.is_running()
        else:  # A child that the host forked may be keeping the pipe open.
            self.gone = self._host_watch in ready

    def _change_host(self, caller: Caller) -> None:
        self.stop_listening()
        os.close(self._channel.fd)
        if self._host_watch is not None:
            os.close(self._host_watch)
        self._channel, self._process, self._held = caller.channel, caller.process, []
        self._host_watch, self.gone = caller.process.watch(), False

    def _take_signals(self) -> None:
        numbers = self._signals.take()
        self._inbox += [
            kind() for kind in (Interrupt, StopBackgroundTasks) if RELAY_SIGNALS[kind] in numbers
        ]
        if RELAY_SIGNALS[Suspend] in numbers:
            self._inbox.append(Suspend(time.monotonic(), force=True))
