"""Resolves paths, and remembers what led to each, since an agent may have written any of that."""

import os
import stat
from collections.abc import Iterable

from worker_pool._records import record

MAX_LINKS = 40
SYSTEM = (
    *("/bin", "/etc", "/gnu/store", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/sbin"),
    *("/snap", "/sys", "/usr", "/var/cache/fontconfig", "/var/lib/ca-certificates"),
    "/var/lib/dpkg",
)


@record
class Found:
    path: str
    """The real path, which exists."""
    links: tuple[tuple[str, str], ...] = ()
    """Each link on the way there, with its target. A sandbox must have them too."""
    named_by: tuple[str, ...] = ()
    """The files whose contents led here."""
    place: str | None = None
    """Where in the home a script looks for this path, if it names it as `~/...`."""
    is_module: bool = False
    """Python imports this, and so must be able to list the folder that has it."""

    def follow(self, path: str, place: str | None = None) -> "Found | None":
        """Find a path that this file names, or that goes with it."""
        found = find(path)
        return found and Found(found.path, found.links, (*self.sources, self.path), place)

    @property
    def sources(self) -> tuple[str, ...]:
        return (*self.named_by, *(link for link, _ in self.links))


def find(path: str) -> Found | None:
    """Resolve an absolute path. Return None if nothing is there."""
    if not os.path.exists(path):  # Most guesses are wrong, and one call is far quicker than a walk.
        return None
    real, links, parts = "", list[tuple[str, str]](), path.split("/")[::-1]
    while parts and len(links) <= MAX_LINKS:
        if (name := parts.pop()) == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                is_link = stat.S_ISLNK(os.lstat(step := f"{real}/{name}").st_mode)
                target = os.readlink(step) if is_link else None
            except (OSError, ValueError):
                return None
            if target is None:
                real = step
            else:
                links.append((step, target))
                parts += target.split("/")[::-1]
                real = "" if target.startswith("/") else real
    return None if parts else Found(real or "/", tuple(links))


def is_within(path: str, folder: str) -> bool:
    """True if the path is the folder itself, or lies beneath it."""
    return path.startswith(folder) and (folder == "/" or path[len(folder) :][:1] in ("", "/"))


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def holds_any(folder: str, paths: Iterable[str]) -> bool:
    inside = os.path.join(folder, "")
    return any(path == folder or path.startswith(inside) for path in paths)
