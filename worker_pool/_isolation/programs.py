"""Finds what a program needs in order to run: its installation, and its interpreter's.

Each function takes the `private` folders, such as the operator's home. No installation is taken to
be one of those, or to hold one.
"""

import glob
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from worker_pool._isolation.paths import SYSTEM, Found, find, holds_any, is_within_any
from worker_pool._records import replace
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
PYTHON_IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE)
NODE_IMPORT = re.compile(r"""(?:from|import|require)\s*\(?["'](\.\.?/[^"']+)""")
NODE_ENDINGS = ("", ".js", ".ts", ".json")
NAME_IN_A_PATH = re.compile(r"""(?<=[/"'])\w[\w.-]*""")
DOCUMENT_IMPORT = re.compile(r"(?<!\S)@(\S*\w)")
SCRIPT_BYTES = 64 * 1024
MAX_FILES = 256
REMEMBER_S = 600

Private = tuple[str, ...]


def on_path(folder: str, private: Private) -> tuple[Found, ...]:
    """Return what the programs in one folder of the PATH need, beyond the system."""
    with suppress(OSError):
        return _on_path(folder, private, _version(folder))
    return ()


def for_script(script: Found, private: Private, home: str) -> list[Found]:
    """Return what a command or a hook needs, with the programs and files that its text names."""
    root = os.path.dirname(script.path)
    loaded = _gather(script, lambda one: _loaded_by(one, root, private, home))
    scripts = [one for one in loaded if is_script(one.path)]
    installed = [part for one in scripts for part in installation(one, private)]
    return [*loaded, *installed, *_beside(script, private)]


def for_document(document: Found, home: str) -> list[Found]:
    """Return a file of instructions, and each file that it imports with `@`, at any depth."""

    def imports(one: Found) -> Iterator[Found | None]:
        for word in DOCUMENT_IMPORT.findall(_text_of(one.path)):
            if word.startswith("~/"):
                path, place = f"{home}/{word[2:]}", word[2:]
            else:
                path = os.path.join(os.path.dirname(one.path), word)
                place = os.path.join(os.path.dirname(one.place or "/"), word)
            if os.path.isfile(path):
                yield one.follow(path, _place_in_home(place))

    return _gather(document, imports)


def linked_from(shared: Found | None, depth: int = 4) -> Iterator[Found]:
    """Yield where the links in a shared folder lead, as into a folder of dotfiles.

    A folder of plugins is too large to search at each start. So the search goes deeper only in a
    folder of skills, and where it has found a link, since some tools link every file by itself.
    """
    if not (shared and depth):
        return
    with suppress(OSError), os.scandir(shared.path) as scan:
        entries = list(scan)
        links = [entry.path for entry in entries if entry.is_symlink()]
        yield from filter(None, map(shared.follow, links))
        for entry in entries if links or shared.path.endswith("/skills") else ():
            if entry.is_dir(follow_symlinks=False):
                yield from linked_from(shared.follow(entry.path), depth - 1)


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


def _gather(first: Found, leads_to: Callable[[Found], Iterable[Found | None]]) -> list[Found]:
    gathered, seen = [first], {first.path}
    for one in gathered:
        for found in filter(None, leads_to(one)):
            if found.path not in seen and len(gathered) < MAX_FILES:
                seen.add(found.path)
                gathered.append(found)
    return gathered


def _place_in_home(path: str) -> str | None:
    return None if (place := os.path.normpath(path)).startswith(("/", "..")) else place


def _loaded_by(script: Found, root: str, private: Private, home: str) -> Iterator[Found | None]:
    """Yield what one script runs, imports or reads. Python finds its modules in `root`."""
    path, folder = script.path, os.path.dirname(script.path)
    if os.path.isdir(path):
        yield from map(script.follow, glob.glob(f"{glob.escape(path)}/*.py"))
    if not (is_script(path) and (text := _text_of(path))):
        return
    first_line = text.partition("\n")[0]
    is_shell = path.endswith(".sh") or first_line.rstrip().endswith("sh")
    for start, rest in NAMED_PATH.findall(text if is_shell else first_line):
        named = f"/{rest}" if start == "/" else f"{home}/{rest}"
        if is_script(named):
            yield script.follow(named, None if start == "/" else _place_in_home(rest))
    if "/node_modules/" in path or not path.endswith(SCRIPT_SUFFIXES):
        return
    if path.endswith(".py"):
        for package, modules in PYTHON_IMPORT.findall(text):
            for name in re.findall(r"(?:^|,) *(\w+)", package or modules):
                if module := script.follow(f"{root}/{name}.py") or script.follow(f"{root}/{name}"):
                    yield replace(module, is_module=True)
    names = [name + end for name in NODE_IMPORT.findall(text) for end in NODE_ENDINGS]
    if not holds_any(folder, private):  # Elsewhere a guard may name the very file that it guards.
        names += NAME_IN_A_PATH.findall(text)
    yield from (script.follow(f"{folder}/{name}") for name in dict.fromkeys(names))


def _beside(script: Found, private: Private) -> Iterator[Found]:
    """A script may load others of its kind from its folder, and Node's packages from above it."""
    folder, suffix = os.path.dirname(script.path), os.path.splitext(script.path)[1]
    if suffix not in SCRIPT_SUFFIXES or "/node_modules/" in script.path:
        return
    paths = []
    if not holds_any(folder, private):
        paths += sorted(glob.glob(f"{glob.escape(folder)}/*{suffix}"))[:MAX_FILES]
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
