"""Looks at real processes from outside, and stops and kills those that a test started."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import psutil


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def started_for(folder):
    """Return the live processes with a variable that names this folder, or a path within it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            values = process.environ().values()
            if process.pid != os.getpid() and any(f"{v}/".startswith(f"{folder}/") for v in values):
                found.append(process)
    return found


def is_template(process):
    """A worker is a fork of its template, and so passes for one."""
    with suppress(psutil.Error):
        return "worker_pool._worker.template" in process.cmdline()
    return False


def freeze(pid):
    """Stop the process, and return once it has stopped."""
    process = psutil.Process(pid)
    process.suspend()
    while process.status() != psutil.STATUS_STOPPED:
        time.sleep(0.001)


def thaw(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)


@contextmanager
def frozen(pid):
    freeze(pid)
    try:
        yield
    finally:
        thaw(pid)
