"""How full the memory is that this process may use: its cgroup's, or else the machine's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# The files of the limit and the usage, and the statistic for cache that the kernel can drop.
V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
V2 = ("memory.max", "memory.current", "inactive_file")


def used_fraction(root: Path = Path("/")) -> float:
    """Of the fullest limited cgroup from this process's own upwards, if there is one."""
    machine = psutil.virtual_memory()
    limited = [used / limit for used, limit in _cgroups(root) if 0 < limit < machine.total]
    return max(limited, default=1 - machine.available / machine.total)


def _cgroups(root: Path) -> Iterator[tuple[int, int]]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / controllers
        own = Path(name.lstrip("/"))
        # A container may show its own cgroup at the top, under whatever name is listed.
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # No such folder, or a limit of "max".
                yield _usage(mount / folder, *(V1 if controllers else V2))


def _usage(folder: Path, limit_file: str, usage_file: str, droppable: str) -> tuple[int, int]:
    limit = int((folder / limit_file).read_text())
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return int((folder / usage_file).read_text()) - int(statistics.get(droppable, 0)), limit
