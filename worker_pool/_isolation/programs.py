"""Finds what a program needs in order to run: its installation, and its interpreter's.

Each function takes the `private` folders, such as the operator's home. No installation is taken to
be one of those, or to hold one.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from worker_pool._isolation.paths import SYSTEM, Found, find, holds_any, is_within_any
from worker_pool._system import files

PREFIX_PARTS = ("bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share")
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
SCRIPT_SUFFIXES = (
    ".bash",
    ".cjs",
    ".jar",
    ".js",
    ".mjs",
    ".pl",
    ".py",
    ".rb",
    ".sh",
    ".ts",
    ".zsh",
)
NAMED_PATH = re.compile(r"""(?<![\w/}.-])(/|~/|\$HOME/|\$\{HOME\}/)([\w.@+/-]+)""")
BASE_PYTHON = re.compile(r"^home *= *(.+?)\s*$", re.MULTILINE)
SCRIPT_BYTES = 16 * 1024
MAX_SIBLINGS = 64
REMEMBER_S = 600

Private = tuple[str, ...]


def on_path(folder: str, private: Private) -> tuple[Found, ...]:
    """Return what the programs in one folder of the PATH need, beyond the system."""
    with suppress(OSError):
        return _on_path(folder, private, _version(folder))
    return ()


def for_script(script: Found, private: Private, home: str, depth: int = 2) -> Iterator[Found]:
    """Yield what a command or a hook needs, with the programs and scripts that its text names."""
    yield from installation(script, private)
    if not (text := _text_of(script.path)):
        return
    yield from _beside(script, private)
    is_shell = script.path.endswith(".sh") or text.partition("\n")[0].rstrip().endswith("sh")
    for start, rest in NAMED_PATH.findall(text if is_shell else text.partition("\n")[0]):
        place = None if start == "/" or ".." in rest else os.path.normpath(rest)
        named = script.follow(f"/{rest}" if start == "/" else f"{home}/{rest}", place)
        if depth and named and is_script(named.path):
            yield from for_script(named, private, home, depth - 1)


def linked_from(shared: Found | None) -> Iterator[Found]:
    """Yield where the links directly in a shared folder lead, as into a folder of dotfiles."""
    if shared:
        with suppress(OSError), os.scandir(shared.path) as entries:
            links = [entry.path for entry in entries if entry.is_symlink()]
            yield from filter(None, map(shared.follow, links))


def is_script(path: str) -> bool:
    return os.path.isfile(path) and (path.endswith(SCRIPT_SUFFIXES) or os.access(path, os.X_OK))


def installation(program: Found, private: Private) -> Iterator[Found]:
    yield program
    # A venv's interpreter is a link, which leads out of the venv.
    for path in (*(link for link, _ in program.links), program.path):
        above, modules, _ = path.partition("/node_modules/")
        if modules:
            yield from filter(None, [program.follow(above + modules)])
        elif is_script(path):
            folder = os.path.dirname(path)
            yield from _remembered_prefix(folder, program, private, _version(folder))


def _version(folder: str) -> object:
    """What is found from a folder of programs is used until this changes."""
    with suppress(OSError):
        return os.stat(folder).st_mtime_ns, time.time() // REMEMBER_S
    return None


@lru_cache(maxsize=256)
def _remembered_prefix(
    folder: str, program: Found, private: Private, _key: object
) -> tuple[Found, ...]:
    return tuple(_prefix_of(folder, program, private))


@lru_cache(maxsize=256)
def _on_path(folder: str, private: Private, _key: object) -> tuple[Found, ...]:
    if not (found := find(folder)):
        return ()
    needed = [found, *_prefix_of(found.path, found, private)]
    known = [*SYSTEM, *(one.path for one in needed if not holds_any(one.path, private))]
    with os.scandir(found.path) as entries:
        links = [entry.path for entry in entries if entry.is_symlink()]
    for link in links:
        program = found.follow(link) if "/" in os.readlink(link) else None
        if program and not is_within_any(program.path, known) and is_script(program.path):
            needed += installation(program, private)
    return tuple({one.path: one for one in needed[::-1]}.values())


def _prefix_of(folder: str, program: Found, private: Private) -> Iterator[Found]:
    """Yield the parts of the installation that has its programs in this folder."""
    prefix, name = os.path.split(folder)
    if name not in ("bin", "sbin", "shims") or prefix in ("/", "/usr"):
        return
    is_whole = name == "shims" or any(os.path.exists(f"{prefix}/{m}") for m in ENVIRONMENT_MARKS)
    if is_whole and not holds_any(prefix, private):
        paths = [prefix]
    else:
        paths = [f"{prefix}/{part}" for part in PREFIX_PARTS]
    if is_whole and os.path.exists(f"{os.path.dirname(prefix)}/pyproject.toml"):
        paths += _editable_source(prefix, private)
    yield from filter(None, map(program.follow, paths))
    if (config := program.follow(f"{prefix}/pyvenv.cfg")) and (
        base := BASE_PYTHON.search(_text_of(config.path))
    ):
        found = config.follow(base[1])
        if found and not os.path.exists(f"{os.path.dirname(found.path)}/pyvenv.cfg"):
            yield found
            yield from _prefix_of(found.path, found, private)


def _editable_source(venv: str, private: Private) -> list[str]:
    """An installer may put a checkout in a CLI's own folder, with a venv in it to run it."""
    checkout = os.path.dirname(venv)
    is_in_hidden_folder = os.path.basename(os.path.dirname(checkout)).startswith(".")
    return [checkout] if is_in_hidden_folder and os.path.dirname(checkout) in private else []


def _beside(script: Found, private: Private) -> Iterator[Found]:
    """A script may load others of its kind from its folder, and Node's packages from above it."""
    folder, suffix = os.path.dirname(script.path), os.path.splitext(script.path)[1]
    if suffix not in SCRIPT_SUFFIXES or "/node_modules/" in script.path:
        return
    paths = []
    if not holds_any(folder, private):
        with suppress(OSError):
            names = sorted(name for name in os.listdir(folder) if name.endswith(suffix))
            paths += [f"{folder}/{name}" for name in names[:MAX_SIBLINGS]]
    part = script.path
    while suffix.endswith(("js", "ts")) and (above := os.path.dirname(part)) != "/":
        if os.path.exists(f"{above}/package.json"):
            paths += [part, f"{above}/package.json", f"{above}/node_modules"]
            break
        part = above
    yield from filter(None, map(script.follow, paths))


def _text_of(path: str) -> str:
    """Return the start of a text file, and nothing for a binary one."""
    with suppress(OSError), files.open_regular(path) as file:
        data = file.read(SCRIPT_BYTES) or b""
        return "" if b"\0" in data else os.fsdecode(data)
    return ""
