"""Measures memory pressure, against the limits of this process's cgroups and the machine's size."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

# Each names the files of the limits, the file of the usage, and the statistics for caches that the
# kernel can reclaim. Above `memory.high` the kernel throttles the cgroup, so that is a limit too.
V1 = (
    ["memory.limit_in_bytes"],
    "memory.usage_in_bytes",
    ["total_inactive_file", "total_active_file"],
)
V2 = (
    ["memory.max", "memory.high"],
    "memory.current",
    ["inactive_file", "active_file", "slab_reclaimable"],
)


def used_fraction(root: Path = Path("/")) -> float:
    """Return how full the machine is, or an enclosing cgroup if that is fuller."""
    machine = psutil.virtual_memory()
    limited = [used / limit for used, limit in _cgroups(root) if limit > 0]
    return max([1 - machine.available / machine.total, *limited])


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
        limit_files, usage_file, caches = V1 if controllers else V2
        # A container may show its own cgroup at the top, under whatever name is listed.
        for folder, limit_file in product((own, *own.parents), limit_files):
            with suppress(OSError, ValueError):  # The file is missing, or the limit is "max".
                yield _usage(mount / folder, limit_file, usage_file, caches)


def _usage(folder: Path, limit_file: str, usage_file: str, caches: list[str]) -> tuple[int, int]:
    limit = int((folder / limit_file).read_text())
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    reclaimable = sum(int(statistics.get(name, 0)) for name in caches)
    return int((folder / usage_file).read_text()) - reclaimable, limit
