"""Finds the operator's own files: the settings, skills and login that each session shares."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from worker_pool._agents.kind import Kind
from worker_pool._errors import InvalidRequest
from worker_pool._isolation.paths import is_within

XDG_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
HOME_PREFIX = re.compile(r"(~|\$HOME|\$\{HOME\})/")


class Operator:
    """Maps each place in a session's home to the operator's path for it.

    The variables say where the operator's folders are. A flag that says so is taken out of `args`.
    """

    def __init__(self, kind: Kind, env: Mapping[str, str], args: list[str]) -> None:
        self.home = os.path.abspath(env.get("HOME") or os.path.expanduser("~"))
        self.paths = {"": self.home}
        for variable, place in (XDG_FOLDERS | dict(kind.home.folders)).items():
            self.paths[place] = os.path.abspath(self.expand(env.get(variable) or f"~/{place}"))
        if kind.home.locate:
            kind.home.locate(args, self.paths)

    def path(self, place: str) -> str:
        if os.path.isabs(place):  # Such as the settings for the whole machine.
            return place
        above = place
        while above not in self.paths:
            above = os.path.dirname(above)
        return os.path.normpath(f"{self.paths[above]}/{place.removeprefix(above)}")

    def expand(self, path: str) -> str:
        prefix = HOME_PREFIX.match(path)
        return f"{self.home}/{path[prefix.end() :]}" if prefix else path

    def places(self, patterns: Sequence[str]) -> Iterator[str]:
        """Yield each place that matches, and for which the operator has a file or a folder."""
        for pattern in patterns:
            fixed = fixed_part(pattern)
            found = [fixed] if os.path.exists(self.path(fixed)) else []
            for part in filter(None, pattern.removeprefix(fixed).split("/")):
                found = [f"{one}/{name}" for one in found for name in self._matches(one, part)]
            yield from found

    def place_of_shared(self, path: str) -> str:
        """Return the place of one entry of `share`."""
        absolute = os.path.normpath(os.path.join(self.home, self.expand(path)))
        if absolute == self.home or not is_within(absolute, self.home):
            raise InvalidRequest(
                f"share has {path}, which is not a file or folder under the home {self.home}: "
                "name any other path in Sandbox(read=...)"
            )
        return os.path.relpath(absolute, self.home)

    def _matches(self, place: str, pattern: str) -> list[str]:
        with suppress(OSError):
            names = fnmatch.filter(os.listdir(self.path(place)), pattern)
            return sorted(name for name in names if not name.startswith("."))
        return []


def fixed_part(pattern: str) -> str:
    """Return the pattern up to its first name with a wildcard."""
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern
