"""Puts the operator's shared files into a session's home, anew at each start."""

import configparser
import glob
import json
import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress

from worker_pool._agents.kind import Copy, Json, Kind
from worker_pool._gateway_protocol import FOLDER_PREFIX
from worker_pool._isolation import settings
from worker_pool._isolation.moving import follow_cwd
from worker_pool._store import homes
from worker_pool._store.homes import HomeRecord
from worker_pool._system import files
from worker_pool._system.tree import Tree

LEFT_OUT = (".cache", ".git-credentials", ".netrc", ".npm")
"""Beside each CLI's own list, these too may hold a key or are only a cache."""
PROFILES = (".profile", ".zprofile")
GIT_SETTINGS = ".config/git/config"
USER_PACKAGES = ".local/lib/python3*/site-packages"
"""Where `pip install --user` puts a CLI, or what a hook imports."""
MAX_STATE_BYTES = 1024 * 1024
"""Parsing holds up the host's loop, even on a thread."""

Contents = Callable[[bytes | None], bytes]
"""Gives a file's contents from those that it has now."""


def furnish(
    session: str, kind: Kind, cwd: str, links: Mapping[str, str], copies: Mapping[str, Contents]
) -> None:
    """Give the home these links and files, and remove those that only an earlier start shared."""
    path, old = os.path.join(session, homes.HOME), homes.read_record(session)
    # A link to a whole folder stands for everything in it.
    made = [
        place
        for place in {**copies, **links}
        if not any(place[:end] in links for end, char in enumerate(place) if char == "/")
    ]
    left_out = sorted({*old.left_out, *LEFT_OUT, *kind.home.left_out})
    new = HomeRecord(path, cwd, made, left_out)
    with Tree(path) as home:
        if old.path not in ("", path):
            for stale in (one for pattern in kind.home.tied_to_path for one in home.glob(pattern)):
                home.remove(stale)
        if old.cwd not in ("", cwd):
            follow_cwd(home, kind, old.cwd, cwd)
        for place in set(old.made) - set(made):
            home.remove(place)
        for place in set(made) - set(old.made):
            if home.status(place) and not new.may_hold_a_key(place):
                home.rename(place, f"{place}.own-{os.urandom(4).hex()}")  # The agent made this.
        if new != old:  # This comes first, so that no export takes a shared file for the agent's.
            homes.write_record(session, new)
        for place in made:
            if place in links:
                _link(home, place, links[place])
            else:
                _write(home, place, copies[place])
                home.remove(f"{place}.lock")  # A CLI that finds a killed one's skips the file.
        _make_own_folders(home, kind)


def copy_of(copy: Copy, source: str | None, cwd: str) -> Contents:
    """`source` is the operator's file. With none, an `edit` starts from empty settings."""

    def contents(present: bytes | None) -> bytes:
        operators = settings.load(source) if source and (copy.edit or copy.merge) else {}
        if copy.merge:
            return _merged(copy.merge, operators or {}, present or b"", cwd)
        if copy.edit and operators is not None:
            with suppress(AttributeError, TypeError):  # The CLI will report a key's wrong type.
                return settings.dump(copy.edit(operators), os.path.splitext(copy.place)[1])
        if source is None:
            return copy.added.encode() or b"{}"
        with files.open_regular(source) as file:
            return file.read() + (f"\n\n{copy.added}".encode() if copy.added else b"")

    return contents


def for_every_cli(
    search_path: str, git_settings: list[str], operators_home: str
) -> dict[str, Contents]:
    """Return the files that make a shell, git and Python work as they do for the operator."""
    profile = (
        "# The pool writes this file at each start, since a login shell resets the PATH.\n"
        f'export PATH={shlex.quote(search_path)}"${{PATH:+:$PATH}}"\n'
    )
    texts = dict.fromkeys(PROFILES, profile)
    if identity := _git_identity(git_settings, operators_home):
        texts[GIT_SETTINGS] = identity
    for place in glob.glob(USER_PACKAGES, root_dir=operators_home):
        # A link to the folder would keep the agent from installing packages of its own.
        texts[f"{place}/operator.pth"] = (
            f"import site; site.addsitedir({f'{operators_home}/{place}'!a})\n"
        )
    return {place: _fixed(os.fsencode(text)) for place, text in texts.items()}


def tidy_tmp(tmp: str) -> None:
    """Remove the empty folders on which the gateways of earlier starts were mounted."""
    with os.scandir(tmp) as entries:
        for entry in entries:
            if entry.name.startswith(FOLDER_PREFIX):
                with suppress(OSError):
                    os.rmdir(entry)


def _merged(
    merge: Callable[[Json, Json, str], Json], operators: Json, present: bytes, cwd: str
) -> bytes:
    """The agent can write `present`, so a copy that is broken or huge counts as empty."""
    for text in (present if len(present) <= MAX_STATE_BYTES else b"", b"{}"):
        with suppress(AttributeError, RecursionError, TypeError, ValueError):
            merged = merge(operators, own := json.loads(text.decode()), cwd)
            return text if merged == own else json.dumps(merged).encode()
    return b"{}"


def _fixed(data: bytes) -> Contents:
    return lambda _: data


def _git_identity(paths: list[str], home: str) -> str:
    """Only the name and the address are taken, since the rest may hold a token."""
    config = configparser.RawConfigParser(strict=False, allow_no_value=True)

    def read(path: str) -> None:
        with (
            suppress(OSError, configparser.Error),
            files.open_regular(os.path.realpath(path)) as file,
        ):
            text = file.read(settings.MAX_BYTES).decode("utf-8-sig", "surrogateescape")
            config.read_file(map(str.strip, text.splitlines()))

    for path in paths:
        read(path)
        if included := config.get("include", "path", fallback=None):
            read(os.path.join(home, included.removeprefix("~/")))
    values = {key: config.get("user", key, fallback=None) for key in ("name", "email")}
    lines = [f"\t{key} = {value}\n" for key, value in values.items() if value]
    return "".join(["[user]\n", *lines]) if lines else ""


def _link(home: Tree, place: str, target: str) -> None:
    if home.link_target(place) != target:
        home.clear_way_to(place)
        home.remove(place)
        home.link(place, target)


def _write(home: Tree, place: str, contents: Contents) -> None:
    present = home.read(place, settings.MAX_BYTES)
    if (data := contents(present)) != present:
        home.clear_way_to(place)
        with home.replacing(place, durable=False) as file:
            file.write(data)


def _make_own_folders(home: Tree, kind: Kind) -> None:
    """A CLI may refuse a folder that does not exist, and git would write to our own file."""
    for place in set(kind.home.folders.values()) - {"."}:
        home.clear_way_to(f"{place}/any")
    if home.status(GIT_SETTINGS) and not home.status(".gitconfig"):
        home.create(".gitconfig", durable=False).close()
