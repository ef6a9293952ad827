"""Collects the paths that one start of a CLI may use. It sees no other.

The longest path that holds a file decides. What the operator *grants* is taken at its word, except
that it never exposes the state folder. What the pool *shows*, because a program or a setting needs
it, never exposes a private folder as a whole, and never follows from an agent's own files.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from worker_pool._errors import InvalidRequest
from worker_pool._ipc.protocol import Confinement
from worker_pool._isolation.paths import SYSTEM, Found, find, holds_any, is_within, is_within_any

NEVER_WHOLE = ("/dev", "/home", "/media", "/mnt", "/opt", "/proc", "/run", "/srv", "/tmp", "/var")
PART_OF_THE_SYSTEM = ("/usr/bin", "/usr/lib", "/usr/local", "/usr/local/bin", "/usr/share")


class Access:
    def __init__(
        self, state: str, work_dir: str | None, private: Sequence[str], writable: Sequence[str]
    ) -> None:
        """Each path is real. `writable` has what this session's agent can write."""
        self._state = state
        self._pools = [state, *filter(None, [work_dir])]
        self._to_hide = [
            path
            for path in private
            if not holds_any(path, SYSTEM) and path not in PART_OF_THE_SYSTEM
        ]
        self.private = (*self._pools, *self._to_hide, *NEVER_WHOLE)
        self._writable = writable
        # `can_show` runs for every program and shared file at every start, so these are at hand.
        self._holds_private = {above for path in self.private for above in _with_parents(path)}
        self._in_writable, self._in_pools = _prefixes(writable), _prefixes(self._pools)
        self._granted: dict[str, str] = {}
        self._shown: set[str] = set()
        self._modules: set[str] = set()
        self._links: dict[str, str] = {}

    def is_trusted(self, found: Found) -> bool:
        """True if no agent can have chosen where this path leads."""
        folders = self._in_writable + self._in_pools
        return not any(source.startswith(folders) for source in found.sources)

    def is_writable(self, path: str) -> bool:
        return f"{path}/".startswith(self._in_writable)

    def grant(self, path: str, access: str) -> None:
        """Give access to a path that the pool or the operator has chosen, if it exists."""
        if not (found := find(path)):
            return
        stays_inside = any(
            all(is_within(one, folder) for one in (found.path, *found.sources))
            for folder in self._writable
        )
        if not (self.is_trusted(found) or stays_inside):
            cure = f"remove the link, or name {found.path} itself"
            raise InvalidRequest(f"{path} passes through a link that an agent can write: {cure}")
        self._links.update(found.links)
        if self._granted.get(found.path) != "write":
            self._granted[found.path] = access

    def show(self, needed: Iterable[Found | None]) -> None:
        for found in filter(None, needed):
            if self.can_show(found):
                self._links.update(found.links)
                self._shown.add(found.path)
                if found.is_module:
                    self._modules.add(found.path)

    def can_show(self, found: Found) -> bool:
        if self.is_writable(found.path):
            return True
        is_private = found.path in self._holds_private or found.path.startswith(self._in_pools)
        is_kernels = found.path.startswith(("/dev/", "/proc/"))
        return self.is_trusted(found) and not (is_private or is_kernels)

    def find_shareable(self, path: str) -> Found | None:
        """Find a file of the operator's, unless an agent may have planted a link to it."""
        found = find(path)
        is_usable = found and self.can_show(found) and not is_within(found.path, self._state)
        return found if is_usable else None

    def plan(self, tmp: str, cwd: str, shared_home: str | None) -> Confinement:
        """`shared_home` is the operator's home, if the session still has that as its own."""
        system = _system()
        self._links.update(link for found in system.values() for link in found.links)
        paths = dict.fromkeys(system, "read") | self._granted
        for path in sorted({*self._pools, *self._to_hide, os.path.dirname(cwd)} - paths.keys()):
            above = _nearest(path, paths)
            is_implied = above in system or (above == shared_home and path != os.path.dirname(cwd))
            if above and (path in self._pools or is_implied) and path not in PART_OF_THE_SYSTEM:
                paths[path] = "hide"
        for path in sorted(self._shown - paths.keys()):
            if paths.get(_nearest(path, paths), "hide") == "hide":
                paths[path] = "read"
        listed = {
            os.path.dirname(module): "list"
            for module in sorted(self._modules)
            if paths.get(_nearest(module, paths), "hide") == "hide"
        }
        paths = listed | _without_redundant(paths) | _pins(paths)
        return Confinement(paths, self._links, tmp, self._beyond_landlock(cwd, listed))

    def _beyond_landlock(self, cwd: str, listed: Iterable[str]) -> str | None:
        """Landlock can't hide part of a folder that it lets an agent write or list."""
        reason = "as it has only Landlock and no user namespaces"
        for folder in self._pools:
            if is_within(folder, cwd) and folder != cwd:
                problem = f"the cwd {cwd} contains {folder}, which this machine can't hide there"
                return f"{problem}, {reason}: move that folder out of the cwd"
        for folder in listed:
            if holds_any(folder, self.private):
                problem = f"a script imports from {folder}, which this machine can't show in part"
                return (
                    f"{problem}, {reason}: move the script and its modules to a folder of their own"
                )
        return None


def check_not_exposing(what: str, path: str, state: str, own: Sequence[str] = ()) -> None:
    """Refuse a path that is, holds or lies in the state folder, unless it is the session's own."""
    real = os.path.realpath(path)
    if (is_within(state, real) or is_within(real, state)) and not is_within_any(real, own):
        raise InvalidRequest(
            f"{what} has {path}, which would expose the state folder {state}: "
            "name a path beside that folder, or move it"
        )


@cache
def _system() -> dict[str, Found]:
    return {found.path: found for found in map(find, SYSTEM) if found}


def _prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.join(folder, "") for folder in folders)


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def _nearest(path: str, paths: dict[str, str]) -> str:
    """Return the longest of the paths that holds this one, or nothing."""
    while path and (path := path.rpartition("/")[0]) not in paths:
        pass
    return path


def _without_redundant(paths: dict[str, str]) -> dict[str, str]:
    return {path: how for path, how in paths.items() if paths.get(_nearest(path, paths)) != how}


def _pins(paths: dict[str, str]) -> dict[str, str]:
    """Mount each folder between a writable one and a hidden one, so that none can be renamed."""
    pins = {}
    for path, access in paths.items():
        if access == "hide" and paths.get(above := _nearest(path, paths)) == "write":
            while (path := os.path.dirname(path)) != above:
                pins[path] = "write"
    return pins
