"""Measures memory pressure, against the limits of this process's cgroups or the machine's size."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

# Each names the files of the limits, the file of the usage, and the statistic for cache that the
# kernel can drop. Above `memory.high` the kernel throttles the cgroup, so that is a limit too.
V1 = (["memory.limit_in_bytes"], "memory.usage_in_bytes", "total_inactive_file")
V2 = (["memory.max", "memory.high"], "memory.current", "inactive_file")


def used_fraction(root: Path = Path("/")) -> float:
    """Return how full the fullest enclosing cgroup is, or the machine if none has a limit."""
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
        limit_files, usage_file, droppable = V1 if controllers else V2
        # A container may show its own cgroup at the top, under whatever name is listed.
        for folder, limit_file in product((own, *own.parents), limit_files):
            with suppress(OSError, ValueError):  # The file is missing, or the limit is "max".
                yield _usage(mount / folder, limit_file, usage_file, droppable)


def _usage(folder: Path, limit_file: str, usage_file: str, droppable: str) -> tuple[int, int]:
    limit = int((folder / limit_file).read_text())
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return int((folder / usage_file).read_text()) - int(statistics.get(droppable, 0)), limit
