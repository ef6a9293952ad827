"""Keeps a template process running, and has it fork workers."""

import asyncio
import os
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from worker_pool._system import interpreter
from worker_pool._tasks import Tasks, poll_until

FORKS_AT_ONCE = 16
MAX_LOG_BYTES = 1024 * 1024
EXIT_TIMEOUT_S = 2


class Template:
    def __init__(self, kinds: Iterable[str], log_path: Path, tasks: Tasks) -> None:
        self._kinds, self._log_path, self._tasks = sorted(kinds), log_path, tasks
        self._forks = asyncio.Semaphore(FORKS_AT_ONCE)
        self._control: socket.socket | None = None
        self._processes: list[subprocess.Popen[bytes]] = []
        """The last process is the one in use. Any others are dead, and about to be reaped."""

    def start(self) -> socket.socket:
        if self._control is None:
            ours, theirs = socket.socketpair()
            with theirs:
                try:
                    self._processes.append(_launch(theirs.fileno(), self._kinds, self._log_path))
                except OSError:
                    ours.close()
                    raise
            ours.setblocking(False)
            # The template never writes, so its socket is readable only once it has died.
            asyncio.get_running_loop().add_reader(ours, self._discard, ours)
            self._control = ours
        return self._control

    @asynccontextmanager
    async def fork(self, timeout_s: float) -> AsyncIterator[socket.socket]:
        """Yield the pipe to a new worker. Stay in the block until the worker has sent `Hello`."""
        async with self._forks:
            control = self.start()
            try:
                async with asyncio.timeout(timeout_s):
                    yield _hand_over_pipe(control)
            except (TimeoutError, ConnectionError):
                self._discard(control)
                raise

    async def close(self, *, leave_workers: bool) -> None:
        self._hang_up()
        if not leave_workers:
            await poll_until(self._all_reaped, EXIT_TIMEOUT_S)
            for process in self._processes:
                process.kill()
            await poll_until(self._all_reaped, EXIT_TIMEOUT_S)
        while self._processes:  # A template outlasts its last worker, and must leave no zombie.
            reap = self._processes.pop().wait
            threading.Thread(target=reap, name="worker-pool-reaper", daemon=True).start()

    def _discard(self, control: socket.socket) -> None:
        """Kill a template that is dead or stuck. Its workers go on, and a fork starts another."""
        if control is self._control:
            self._hang_up()
            process = self._processes[-1]
            process.kill()
            self._tasks.spawn(poll_until(lambda: process.poll() is not None, EXIT_TIMEOUT_S))
            self._all_reaped()

    def _hang_up(self) -> None:
        if self._control:
            asyncio.get_running_loop().remove_reader(self._control)
            hang_up(self._control)
            self._control = None

    def _all_reaped(self) -> bool:
        self._processes = [process for process in self._processes if process.poll() is None]
        return not self._processes


def hang_up(end: socket.socket) -> None:
    """Shut a socket down. Closing is not enough, since a child of the host may hold a copy."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


def _hand_over_pipe(control: socket.socket) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            socket.send_fds(control, [b"f"], [theirs.fileno()])
        except OSError:
            ours.close()
            raise
    return ours


def _launch(control_fd: int, kinds: list[str], log_path: Path) -> "subprocess.Popen[bytes]":
    with open(log_path, "ab") as log:
        if log.tell() > MAX_LOG_BYTES:
            log.truncate(0)
        return subprocess.Popen(
            [*interpreter.command("worker_pool._worker.template"), str(os.getpid()), *kinds],
            stdin=control_fd,  # The descriptor's own number could be too high for `select`.
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd="/",
            env=interpreter.environment(),
            start_new_session=True,  # Ctrl-C must reach only the host, which decides what to stop.
        )
