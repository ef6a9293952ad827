"""Runs the agent CLI as a child that speaks JSON lines, and ends every process that it started."""

import fcntl
import json
import os
import select
import signal
import sys
import termios
import time

from bridge.tail import MAX_ROW_BYTES, Row, parse_row
from worker_pool._ipc.channel import Backlog, read_available
from worker_pool._ipc.protocol import Confinement
from worker_pool._system import processes
from worker_pool._system.callers import TREE_VARIABLE
from worker_pool._system.processes import Process
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.notes import process_to_note
from worker_pool._worker.sandbox.spawn import spawn

ERROR_OUTPUT_BYTES = 2000
LAST_OUTPUT_PATIENCE_S = 0.2
"""How long `tee` gets to pass on a dead CLI's last lines, if a child keeps its input open."""


def find_program(name: str, env: dict[str, str]) -> str:
    """Do as `shutil.which`, whose module would load three compression libraries into a worker."""
    for folder in [""] if "/" in name else os.get_exec_path(env):
        if os.path.isfile(path := os.path.join(folder, name)) and os.access(path, os.X_OK):
            return path
    raise FileNotFoundError(f"{name} was not found, or can't be run: install it, or set `command`")


class CliProcess:
    def __init__(
        self,
        argv: list[str],
        env: dict[str, str],
        lock: SessionLock,
        output_copy: str | None,
        confinement: Confinement | None,
    ) -> None:
        self.exit_code: int | None = None
        self.output_at = 0.0
        """The monotonic time of the CLI's last output."""
        self._lock = lock
        self._reaps_orphans = processes.become_subreaper()
        self._line = bytearray()
        self._errors = b""
        self._was_prompted = self._was_terminated = False
        self._prompt_onwards_bytes = 0
        lock.note(tree_alive=True)
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        theirs, ours = (stdin[0], stdout[1], stderr[1]), (stdin[1], stdout[0], stderr[0])
        env = env | {TREE_VARIABLE: lock.tree_mark}
        self.pid, self.sandbox = spawn(argv, env, theirs, confinement)
        for their_end, our_end in zip(theirs, ours, strict=True):
            os.close(their_end)
            os.set_blocking(our_end, False)
        self._stdin, self._stdout, self._stderr = ours
        self._backlog = Backlog(self._stdin)
        self._output_lags = output_copy is not None
        try:
            lock.note(cli=process_to_note(Process.find(self.pid)))
            if output_copy:
                self._stdout = _tee(self._stdout, output_copy, {TREE_VARIABLE: lock.tree_mark})
        except OSError:
            self.kill_tree()
            raise
        self.readers = [self._stdout, self._stderr]

    @property
    def writers(self) -> list[int]:
        return [self._stdin] if self._backlog else []

    @property
    def has_died(self) -> bool:
        return self.exit_code is not None and not self._was_terminated

    @property
    def error_output(self) -> str:
        """The end of the standard error, and any plain text that the CLI printed as it started.

        A CLI may ask for a login on its standard output. After a prompt, text there may be a reply.
        """
        question = b"" if self._was_prompted or self._line.startswith(b"{") else self._line
        return (self._errors + question)[-ERROR_OUTPUT_BYTES:].decode(errors="replace").strip()

    def send(self, message: Row) -> None:
        line = json.dumps(message).encode() + b"\n"
        self._prompt_onwards_bytes += len(line)
        self._backlog.write(line)

    def mark_prompt(self) -> None:
        self._was_prompted, self._prompt_onwards_bytes = True, 0

    def prompt_is_unread(self) -> bool:
        """Return whether all that was sent since `mark_prompt` still lies in the pipe."""
        held = fcntl.ioctl(self._stdin, termios.FIONREAD, bytes(4))
        return 0 < self._prompt_onwards_bytes <= int.from_bytes(held, sys.byteorder)

    def poll(self, ready: list[int] | None = None) -> list[Row | None]:
        """Return the new events, with None for each line after a prompt that is not one.

        Pass the result of `HostLink.wait` to check only what it names. The exit is checked first,
        so that no event can come after it.
        """
        if ready is None:
            self.exit_code = processes.reap().get(self.pid, self.exit_code)
            ready = [self._stdout, self._stderr]
        self._backlog.flush()
        if self._stderr in ready:
            self._add_error_output(self._read(self._stderr))
        if self._stdout not in ready:
            return []
        self.output_at = time.monotonic()
        *ended, rest = self._read_output().split(b"\n")
        if ended:
            ended[0] = bytes(self._line) + ended[0]
        if ended or len(self._line) > MAX_ROW_BYTES:
            self._line.clear()
        self._line += rest
        events = []
        for line in filter(bytes.strip, ended):
            if (event := parse_row(line)) is not None or self._was_prompted:
                events.append(event)
            elif not line.startswith(b"{"):
                self._add_error_output(line + b"\n")
        return events

    def terminate(self) -> None:
        if self.exit_code is None:  # Until the CLI is reaped, no other process can have its pid.
            os.kill(self.pid, signal.SIGTERM)
            self._was_terminated = True

    def kill_tree(self) -> None:
        def left() -> list[Process]:
            strays = [] if self._reaps_orphans else self._lock.marked()
            return processes.children(os.getpid()) + strays

        if processes.kill_all(left):
            self._lock.note(tree_alive=False)
        processes.reap()

    def close(self) -> None:
        for fd in (self._stdin, self._stdout, self._stderr):
            os.close(fd)

    def _add_error_output(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-ERROR_OUTPUT_BYTES:]

    def _read_output(self) -> bytes:
        data = self._read(self._stdout)
        if self._output_lags and self.exit_code is not None:
            self._output_lags = False
            deadline = time.monotonic() + LAST_OUTPUT_PATIENCE_S
            while self._stdout in self.readers and (left_s := deadline - time.monotonic()) > 0:
                select.select([self._stdout], [], [], left_s)
                data += self._read(self._stdout)
        return data

    def _read(self, fd: int) -> bytes:
        if fd not in self.readers:
            return b""
        data, ended = read_available(fd)
        if ended:
            self.readers.remove(fd)
        return data


def _tee(source: int, path: str, env: dict[str, str]) -> int:
    """Replace `source` with a pipe from a `tee`, which also writes all that it reads to the file.

    `tee` inherits our ignored SIGPIPE, so it goes on writing the file when the worker is dead.
    """
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    ours, theirs = os.pipe()
    os.set_blocking(source, True)
    os.set_blocking(ours, False)
    actions = [
        (os.POSIX_SPAWN_DUP2, source, 0),
        (os.POSIX_SPAWN_DUP2, theirs, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    program = find_program("tee", {"PATH": f"{os.defpath}:{os.environ.get('PATH', '/bin')}"})
    os.posix_spawn(program, ["tee", "-a", path], env, file_actions=actions, setpgroup=0)
    os.close(source)
    os.close(theirs)
    return ours
