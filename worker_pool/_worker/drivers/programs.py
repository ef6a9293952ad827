"""Finds what can be known of a CLI before it starts: its arguments and its version."""

import os
import re
from collections.abc import Container, Iterable, Sequence
from functools import cache
from itertools import pairwise

from bridge.files import read_small
from bridge.tail import parse_row

VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)")


def own_arguments(program: str, command: list[str], args: list[str]) -> list[str]:
    """Return the arguments that the program gets. The words before its name belong to a wrapper."""
    starts = [n + 1 for n, word in enumerate(command) if os.path.basename(word) == program]
    return [*command[max(starts, default=len(command)) :], *args]


def first_flag(args: Iterable[str], flags: Container[str]) -> str | None:
    """Return the first of these flags that the arguments use, as `--flag` or as `--flag=value`."""
    return next((flag for word in args if (flag := word.partition("=")[0]) in flags), None)


def flag_value(words: Sequence[str], *flags: str) -> str | None:
    """Return the value that the last use of any of these flags gives, or None if there is none."""
    value = None
    for word, following in pairwise([*words, ""]):
        name, equals, attached = word.partition("=")
        if name in flags:
            value = attached if equals else following
    return value


def npm_version(program: str, *packages: str) -> str | None:
    """Return the version of the npm package that holds this program, if it is one of these."""
    folder = os.path.realpath(program)
    while (folder := os.path.dirname(folder)) != "/":
        manifest = parse_row(read_small(f"{folder}/package.json")) or {}
        if manifest.get("name") in packages:
            return str(manifest.get("version"))
    return None


@cache
def parse_version(text: str | None) -> tuple[int, ...] | None:
    """Return the first X.Y.Z in the text. A build from source says 0.0.0, which tells nothing."""
    found = VERSION.search(text or "")
    version = tuple(map(int, found.groups())) if found else ()
    return version if any(version) else None
