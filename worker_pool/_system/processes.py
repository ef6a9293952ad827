"""Names, finds, weighs and ends processes: through /proc on Linux, and psutil elsewhere."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

LINUX = sys.platform == "linux"
HAS_PIDFDS = hasattr(os, "pidfd_open") and hasattr(signal, "pidfd_send_signal")
"""A Python that was built against an old C library has none, even on Linux."""
PR_SET_CHILD_SUBREAPER = 36
KILL_PATIENCE_S = 3
"""A process stuck in the kernel, or run as another user, is given up on after this long."""


@dataclass(frozen=True)
class Process:
    """A pid with its start time, so that a later process with the same pid is never meant."""

    pid: int
    started: float

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        status = _status(pid)
        return cls(pid, status[0]) if status else None

    def exists(self) -> bool:
        """True for a zombie too."""
        return self == Process.find(self.pid)

    def is_running(self) -> bool:
        return _status(self.pid) == (self.started, False)

    def watch(self) -> int | None:
        """A descriptor that turns readable when it ends; None if it has, or if there are none."""
        if not (LINUX and HAS_PIDFDS):
            return None
        try:
            pidfd = os.pidfd_open(self.pid)
        except OSError:
            return None
        if self.exists():
            return pidfd
        os.close(pidfd)
        return None

    def signal(self, number: int) -> None:
        pidfd = self.watch()
        with suppress(ProcessLookupError, PermissionError):
            if pidfd is not None:
                signal.pidfd_send_signal(pidfd, number)
            elif self.exists():
                os.kill(self.pid, number)
        if pidfd is not None:
            os.close(pidfd)

    def tree(self) -> list["Process"]:
        """Itself and all its descendants."""
        found = [self] if self.exists() else []
        for process in found:
            found += children(process.pid)
        return found

    def memory_bytes(self) -> int:
        """Its share of the memory that it uses (PSS) on Linux; elsewhere all of it (RSS)."""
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


@cache
def boot_id() -> str:
    """Start times, and writes that were never synced, can be trusted only within one boot."""
    if LINUX:
        return _read_proc("sys/kernel/random/boot_id").decode().strip()
    import psutil

    return str(psutil.boot_time())


def children(pid: int) -> list[Process]:
    if LINUX and _lists_children():
        try:
            tasks = os.listdir(f"/proc/{pid}/task")
        except OSError:
            return []
        listed = b" ".join(_read_proc(f"{pid}/task/{task}/children") for task in tasks)
        return _find_all(map(int, listed.split()))
    import psutil

    with suppress(psutil.Error):
        return _find_all(child.pid for child in psutil.Process(pid).children())
    return []


def marked(name: str, value: str) -> list[Process]:
    """The processes that were started with this variable, wherever they now are in the tree."""
    if LINUX:
        entry = os.fsencode(f"\0{name}={value}\0")
        pids = (int(pid) for pid in os.listdir("/proc") if pid.isdigit())
        return _find_all(pid for pid in pids if entry in b"\0" + _read_proc(f"{pid}/environ"))
    import psutil

    def has_mark(pid: int) -> bool:
        with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
            return psutil.Process(pid).environ().get(name) == value
        return False

    return _find_all(filter(has_mark, psutil.pids()))


def become_subreaper() -> bool:
    """Have orphaned descendants become our children rather than init's, where that can be done."""
    return LINUX and _prctl()(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def reap() -> dict[int, int]:
    """Collect the children that have ended: the exit code of each pid. Never call it in a host."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def kill_all(find: Callable[[], Iterable[Process]]) -> bool:
    """Kill what `find` gives, and its descendants, until nothing is left. False if some survive."""
    deadline = time.monotonic() + KILL_PATIENCE_S
    doomed: set[Process] = set()
    while time.monotonic() < deadline:
        doomed = {process for root in {*doomed, *find()} for process in root.tree()}
        running = [process for process in doomed if process.is_running()]
        if not running:
            return True
        for process in running:
            process.signal(signal.SIGKILL)
        time.sleep(0.002)
    return False


def _status(pid: int) -> tuple[float, bool] | None:
    """Its start time, and whether it is a zombie."""
    if LINUX:
        fields = _read_proc(f"{pid}/stat").rpartition(b")")[2].split()
        # The first thread can be a zombie while others still run.
        return (int(fields[19]), fields[0] in b"ZX" and int(fields[17]) <= 1) if fields else None
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.create_time(), process.status() == psutil.STATUS_ZOMBIE
    return None


def _find_all(pids: Iterable[int]) -> list[Process]:
    return [process for pid in pids if (process := Process.find(pid))]


def _read_proc(path: str) -> bytes:
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


@cache
def _lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


@cache
def _prctl() -> Callable[..., int]:
    import ctypes

    return ctypes.CDLL(None).prctl
