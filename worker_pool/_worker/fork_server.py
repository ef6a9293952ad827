"""The template's loop, which forks a worker for each pipe end that the host hands it."""

import os
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

from worker_pool._system import processes
from worker_pool._system.processes import Process
from worker_pool._worker.host_link import HOST_POLL_S, RELAY_SIGNALS
from worker_pool._worker.main import serve
from worker_pool._worker.sharing import prepare_to_fork
from worker_pool._worker.signals import SignalPipe, catch


class ForkServer:
    def __init__(self, control: socket.socket, host: Process) -> None:
        self._control = control
        self._host = host
        self._host_watch = host.watch()
        self._signals = SignalPipe()
        self._workers: set[int] = set()
        self._serving = True

    def run(self) -> None:
        """Serve until the host goes, and then until the last worker has."""
        while self._serving or self._workers:
            watched = [self._control.fileno(), self._host_watch] if self._serving else []
            readers = [fd for fd in (self._signals.fd, *watched) if fd is not None]
            polls = self._serving and self._host_watch is None
            ready, _, _ = select.select(readers, [], [], HOST_POLL_S if polls else None)
            if signal.SIGTERM in (caught := self._signals.take()):
                return
            if caught:
                self._reap()
            if self._host_watch in ready or (polls and not self._host.is_running()):
                self._serving = False
            elif self._control.fileno() in ready:
                self._serve()

    def _serve(self) -> None:
        try:
            data, pipes, _, _ = socket.recv_fds(self._control, 1, 1)
        except ConnectionError:
            data, pipes = b"", []
        self._serving = bool(data)
        for pipe in pipes:
            os.set_inheritable(pipe, False)
            try:
                self._workers.add(os.fork() or self._become_worker(pipe))
            except OSError:
                traceback.print_exc()  # The host sees the pipe close, and tries again.
            os.close(pipe)

    def _become_worker(self, pipe: int) -> NoReturn:
        code = 1
        try:
            self._signals.close()
            self._control.close()
            os.setsid()
            serve(pipe, self._host, self._host_watch)
            code = 0
        except BaseException as error:
            # Only the traceback is logged, because an exception's text may quote a prompt.
            print(type(error).__name__, *traceback.format_tb(error.__traceback__), file=sys.stderr)
        finally:
            os._exit(code)

    def _reap(self) -> None:
        """Reap the workers that have ended, and kill the processes that a crashed one left."""
        while ended := processes.reap():  # Another worker may die during a sweep.
            crashed = any(code for pid, code in ended.items() if pid in self._workers)
            self._workers -= ended.keys()
            if crashed:  # A worker that exits by itself leaves nothing behind.
                processes.kill_all(self._strays)

    def _strays(self) -> list[Process]:
        children = processes.children(os.getpid())
        return [child for child in children if child.pid not in self._workers]


def serve_host(host_pid: int) -> None:
    """Serve the host whose socket is standard input."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # Standard input becomes the null device, so that no worker holds the socket.
    if host := Process.find(host_pid):
        # The thread that started us may have had signals blocked, and a mask is inherited.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        catch(signal.SIGCHLD, *RELAY_SIGNALS.values())
        processes.become_subreaper()
        template = ForkServer(control, host)
        prepare_to_fork()
        template.run()
