"""Describes the machine, and measures the memory of processes."""

import os
import platform
import resource
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

MB = 1_000_000
DESCRIPTORS = 8192
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def describe() -> str:
    """Name the machine and its scratch file system, which decides what a durable write costs."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [one for one in psutil.disk_partitions(True) if folder.is_relative_to(one.mountpoint)]
    deepest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}, state on {deepest.fstype if deepest else 'a disk'}"
    )


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def available_mb() -> float:
    """Return the machine's available memory, or a container's limit if that is less."""
    amounts = [psutil.virtual_memory().available]
    for path in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # The file may be missing, or say "max".
            amounts.append(int(Path(path).read_text()))
    return min(amounts) / MB


def memory_mb(pids: Iterable[int], kind: Literal["pss", "uss"] = "pss") -> float:
    """PSS splits each shared page among its users, and USS leaves it out. Off Linux, it is RSS."""
    total = 0
    for pid in pids:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            one = psutil.Process(pid)
            info = one.memory_full_info() if psutil.LINUX else one.memory_info()
            total += getattr(info, kind, info.rss)
    return total / MB


def tree(pid: int) -> list[int]:
    return [pid, *(one.pid for one in psutil.Process(pid).children(recursive=True))]
