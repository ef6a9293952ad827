"""Identifies, finds, measures and ends processes, through /proc on Linux and psutil elsewhere.

A caller that is out of descriptors or memory can't tell what a process is doing. That never counts
as the process having ended: a lookup then raises `OSError`, and a check says that it still runs.
"""

import errno
import os
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from worker_pool._records import record

LINUX = sys.platform == "linux"
HAS_PIDFDS = hasattr(os, "pidfd_open") and hasattr(signal, "pidfd_send_signal")
"""A Python that was built against an old C library has none, even on Linux."""
PR_SET_CHILD_SUBREAPER = 36
SO_PEERPIDFD = 77
SOL_LOCAL, LOCAL_PEERPID = 0, 2
"""This is how macOS asks for the pid at the other end of a socket."""
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
KILL_PATIENCE_S = 3
"""A process stuck in the kernel, or run as another user, is given up on after this long."""


@record
class Process:
    """A pid with its start time, so that a later process with the same pid is never meant."""

    pid: int
    started: float
    """This is only ever compared. Outside Linux it is a hash of the time."""

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        status = _status(pid)
        return cls(pid, status[0]) if status else None

    def exists(self) -> bool:
        """Return False only if the process has certainly ended and been reaped."""
        try:
            return self == Process.find(self.pid)
        except OSError:
            return _pid_is_in_use(self.pid)

    def is_running(self) -> bool:
        """Return False only if the process has certainly ended."""
        try:
            return _status(self.pid) == (self.started, False)
        except OSError:
            return _pid_is_in_use(self.pid)

    def watch(self) -> int | None:
        """Return a descriptor that turns readable when the process ends, if one can be had."""
        if not (LINUX and HAS_PIDFDS):
            return None
        try:
            pidfd = os.pidfd_open(self.pid)
        except OSError:
            return None
        with suppress(OSError):
            if self == Process.find(self.pid):
                return pidfd
        os.close(pidfd)
        return None

    def signal(self, number: int) -> bool:
        """Send the signal. Return False if the pid could not be checked, so the caller retries."""
        pidfd = self.watch()
        try:
            if pidfd is not None:
                signal.pidfd_send_signal(pidfd, number)
            elif self == Process.find(self.pid):
                os.kill(self.pid, number)
        except OSError as error:
            return error.errno not in OUT_OF_RESOURCES
        finally:
            if pidfd is not None:
                os.close(pidfd)
        return True

    def tree(self) -> list["Process"]:
        """Return the process and all its descendants."""
        found = [self] if self == Process.find(self.pid) else []
        for process in found:
            found += children(process.pid)
        return found

    def lineage(self) -> list["Process"]:
        """Return the process, its parent and so on, as far as this user may see them.

        The list is empty if the process has ended.
        """
        while self == Process.find(self.pid):
            line = [self]
            while parent := Process.find(_parent_pid(line[-1].pid)):
                line.append(parent)
            # An ancestor that ended meanwhile has cut the line short, and its child has moved.
            parents = [_parent_pid(process.pid) for process in line]
            if parents[:-1] == [one.pid for one in line[1:]] and not Process.find(parents[-1]):
                return line if self.exists() else []
        return []

    def variable(self, name: str) -> str | None:
        """Return a variable that the process was started with, if this user may read it."""
        if LINUX:
            entries = b"\0" + _read_proc(f"{self.pid}/environ")
            _, found, rest = entries.partition(os.fsencode(f"\0{name}="))
            return os.fsdecode(rest.partition(b"\0")[0]) if found else None
        import psutil

        with suppress(psutil.Error, OSError):  # The process has ended, or is another user's.
            return psutil.Process(self.pid).environ().get(name)
        return None

    def error_log(self) -> str:
        """Return the path of the process's standard error, or "" if this user can't learn it."""
        if LINUX:
            with suppress(FileNotFoundError, PermissionError, ProcessLookupError):
                return os.readlink(f"/proc/{self.pid}/fd/2")
            return ""
        import psutil

        with suppress(psutil.Error):
            files = psutil.Process(self.pid).open_files()
            return next((file.path for file in files if file.fd == 2), "")
        return ""

    def age_and_cpu_s(self) -> tuple[float, float]:
        """Return the seconds since its start, and the CPU seconds of it and its reaped children.

        The age may be up to a hundredth too high. Both are 0 if the process has ended.
        """
        if LINUX:
            if not (fields := _stat_fields(self.pid)):
                return 0, 0
            ticks_per_s = os.sysconf("SC_CLK_TCK")
            age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / ticks_per_s
            return age_s, sum(map(int, fields[11:15])) / ticks_per_s
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            return time.time() - process.create_time(), sum(process.cpu_times()[:4])
        return 0, 0

    def memory_bytes(self) -> int:
        """Return the proportional set size on Linux, and the resident set size elsewhere."""
        if LINUX:
            _, _, rest = _read_proc(f"{self.pid}/smaps_rollup").partition(b"\nPss:")
            return int(rest.split(None, 1)[0]) * 1024 if rest else 0
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(self.pid).memory_info().rss
        return 0


def myself() -> Process:
    process = Process.find(os.getpid())
    assert process
    return process


def peer(connection: socket.socket) -> Process | None:
    """Return the process that made the other end of a Unix socket, by connecting or listening.

    The result is None for one that is out of sight, as in another container. If the process has
    ended, this raises `ProcessLookupError`, since whoever holds its end now is unknown.
    """
    if LINUX:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid: int = struct.unpack("3i", credentials)[0]
    else:
        pid = connection.getsockopt(SOL_LOCAL, LOCAL_PEERPID)
    process = Process.find(pid)
    if pid and (_peer_was_reaped(connection) or not (process or _pid_is_in_use(pid))):
        raise ProcessLookupError("the process that made the connection has ended")
    return process


@cache
def boot_id() -> str:
    """Start times, and writes that were never synced, can be trusted only within one boot."""
    if LINUX:
        return _read_proc("sys/kernel/random/boot_id").decode().strip()
    import psutil

    return str(_status(1) or psutil.boot_time())  # A step of the clock moves the boot time.


def children(pid: int) -> list[Process]:
    if LINUX and _lists_children():
        try:
            tasks = os.listdir(f"/proc/{pid}/task")
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
            return []
        listed = b" ".join(_read_proc(f"{pid}/task/{task}/children") for task in tasks)
        return _find_all(map(int, listed.split()))
    import psutil

    with suppress(psutil.Error):
        return _find_all(child.pid for child in psutil.Process(pid).children())
    return []


def marked(name: str, *values: str) -> list[Process]:
    """Return the processes that were started with one of these values, wherever they are."""
    if LINUX:
        entries = {os.fsencode(f"{name}={value}") for value in values}
        pids = (int(pid) for pid in os.listdir("/proc") if pid.isdigit())
        return _find_all(
            pid for pid in pids if not entries.isdisjoint(_read_proc(f"{pid}/environ").split(b"\0"))
        )
    import psutil

    return [process for process in _find_all(psutil.pids()) if process.variable(name) in values]


def become_subreaper() -> bool:
    """Have orphaned descendants become our children rather than init's, where that can be done."""
    return LINUX and _prctl()(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def reap() -> dict[int, int]:
    """Return the exit code of each child that has ended. A host must not call this."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def kill_all(find: Callable[[], Iterable[Process]]) -> bool:
    """Kill the processes from `find` and their descendants. Return False if some may survive."""
    deadline = time.monotonic() + KILL_PATIENCE_S
    targets: set[Process] = set()
    while time.monotonic() < deadline:
        with suppress(OSError):  # A lookup that can't tell is tried again.
            targets = {process for root in {*targets, *find()} for process in root.tree()}
            running = [process for process in targets if process.is_running()]
            if not running:
                return True
            for process in running:
                process.signal(signal.SIGKILL)
        time.sleep(0.002)
    return False


def _status(pid: int) -> tuple[float, bool] | None:
    """Return the start time and whether the process is a zombie, or None if there is none."""
    if not pid:
        return None
    if LINUX:
        fields = _stat_fields(pid)
        # The first thread can be a zombie while others still run.
        return (int(fields[19]), fields[0] in b"ZX" and int(fields[17]) <= 1) if fields else None
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        process.create_time()  # This raises if psutil could not learn the time.
        # A step of the clock shifts that time, but not the one that goes into the hash.
        return hash(process) % 2**53, process.status() == psutil.STATUS_ZOMBIE
    return None


def _parent_pid(pid: int) -> int:
    """Return 0 if the process has no parent, or has ended."""
    if LINUX:
        return int(fields[1]) if (fields := _stat_fields(pid)) else 0
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).ppid()
    return 0


def _stat_fields(pid: int) -> list[bytes]:
    return _read_proc(f"{pid}/stat").rpartition(b")")[2].split()


def _peer_was_reaped(connection: socket.socket) -> bool:
    """From Linux 6.5 on this can be told, even if the peer's pid has gone to another process."""
    if not (LINUX and HAS_PIDFDS):
        return False
    try:
        pidfd = connection.getsockopt(socket.SOL_SOCKET, SO_PEERPIDFD)
        try:
            signal.pidfd_send_signal(pidfd, 0)
        finally:
            os.close(pidfd)
    except OSError as error:
        return error.errno in (errno.ESRCH, errno.EINVAL)
    return False


def _pid_is_in_use(pid: int) -> bool:
    """This check needs no descriptor, but can't tell a process from a later one with its pid."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def _find_all(pids: Iterable[int]) -> list[Process]:
    return [process for pid in pids if (process := Process.find(pid))]


def _read_proc(path: str) -> bytes:
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        if error.errno in OUT_OF_RESOURCES:
            raise
        return b""


@cache
def _lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


@cache
def _prctl() -> Callable[..., int]:
    import ctypes

    return ctypes.CDLL(None).prctl
