"""Finds a session's transcripts, keeps the state folder's own copy of them, and erases both."""

import fnmatch
import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from worker_pool._ipc.protocol import Bookmark
from worker_pool._ipc.transcript_copy import (
    BESIDE,
    MEMORY,
    PARTS,
    RESTORED,
    TRANSCRIPT,
    originals,
)
from worker_pool._store import codex_databases
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.subagents import ROLLOUT, subagent_rollouts
from worker_pool._system import files

log = logging.getLogger("worker_pool")

COMPRESSED_SUFFIXES = (".zst", ".gz")
ESCAPED = re.compile(r"\[([*?[])\]")
"""This matches what `glob.escape` makes of a special character."""


def current_parts(folder: Folder, row: SessionRow) -> dict[str, str]:
    """Return the path of each part of the session's conversation, by its name in the copy.

    These are the CLI's own files, or the copy's if the CLI has lost the transcript. The result is
    empty if there is neither.
    """
    if row.bookmark is None or row.pane is not None:
        return {}
    copy = folder.transcript_copy(row.number, row.bookmark.conversation)
    found = _locate(row, row.bookmark)
    if found and Path(found).parent != copy and not _is_cut_short(found, copy, row.bookmark):
        parts = originals(found)
        return {name: parts[name] for name in parts if name != MEMORY or row.works_in_own_folder}
    if files.is_regular(copy / TRANSCRIPT):
        return {name: str(copy / name) for name in PARTS}
    return {}


def needs_copy(folder: Folder, row: SessionRow) -> bool:
    """True unless the CLI is adopted, or its whole conversation is in the state folder anyway."""
    if row.bookmark is None or row.pane is not None:
        return False
    return not is_inside(folder, row.bookmark)


def is_inside(folder: Folder, bookmark: Bookmark) -> bool:
    return bookmark.pattern.startswith(folder.transcripts_glob)


def update_copy(folder: Folder, row: SessionRow, *, transcript_only: bool) -> None:
    assert row.bookmark
    copy = folder.transcript_copy(row.number, row.bookmark.conversation)
    for name, path in current_parts(folder, row).items():
        is_due = name == TRANSCRIPT or not transcript_only
        if is_due and not Path(path).is_relative_to(folder.path):
            files.mirror(path, copy / name)


def erase_originals(folder: Folder, row: SessionRow, patterns: list[str]) -> None:
    """Remove the CLI's files of every conversation that the session has had."""
    paths = list(_unredirected(row, _matches(patterns) + _restored_paths(folder, row)))
    children = [child for parent in paths for child in subagent_rollouts(parent)]
    # The subagents go first, because a delete that is repeated finds them through their parent.
    for path in [*_unredirected(row, children), *paths]:
        if _is_named_after(os.path.dirname(path), row.own_folder):
            # This also holds Claude Code's notes on that folder, or Grok's list of its prompts.
            files.erase(os.path.dirname(path))
        if os.path.isdir(path) and not path.endswith(".jsonl"):
            files.erase(path)
            continue
        if rollout := ROLLOUT.fullmatch(path):
            codex_databases.erase_thread(rollout["home"], rollout["id"])
        parts = originals(path)
        if os.path.isdir(parts[BESIDE]):
            files.erase(parts[BESIDE])
        for name in (*(path + suffix for suffix in COMPRESSED_SUFFIXES), files.partial_path(path)):
            files.erase(name)
        if files.is_regular(path):
            files.erase(path)
        Path(path).unlink(missing_ok=True)


def _locate(row: SessionRow, bookmark: Bookmark) -> str | None:
    paths = chain(filter(None, [bookmark.path]), glob.iglob(bookmark.pattern))
    return next(_unredirected(row, filter(files.is_regular, paths)), None)


def _unredirected(row: SessionRow, paths: Iterable[str]) -> Iterator[str]:
    """Leave out each path that a linked folder leads out of the session's own folder.

    A sandboxed agent can make such a link, to files that only the pool is able to reach.
    """
    for path in paths:
        if files.leads_out_of(row.own_folder, os.path.dirname(path)):
            problem = "session %r: %r is left alone, as a symbolic link leads it out of its folder"
            log.warning(problem, row.id, path)
        else:
            yield path


def _is_cut_short(transcript: str, copy: Path, bookmark: Bookmark) -> bool:
    """True if the CLI's file lacks rows that were read from it, and the copy still has them."""
    with suppress(FileNotFoundError):
        return os.path.getsize(transcript) < bookmark.offset <= os.path.getsize(copy / TRANSCRIPT)
    return False


def _matches(patterns: list[str]) -> list[str]:
    """Return the paths that match, or that would if their files had not been compressed.

    A `*` can stand for a folder for each session, and expanding it takes time in proportion to
    all of them. So a transcript's glob is skipped if a worker has reported where that file is.
    """
    known = [ESCAPED.sub(r"\1", one) for one in patterns if "*" not in ESCAPED.sub("", one)]
    found: list[str] = []
    for pattern in patterns:
        if not pattern.endswith(".jsonl"):
            found += glob.iglob(pattern)
        elif "/*/" not in pattern or not fnmatch.filter(known, pattern):
            for suffix in ("", *COMPRESSED_SUFFIXES):
                found += (path.removesuffix(suffix) for path in glob.iglob(pattern + suffix))
            # A cleanup may have left only the folder beside the transcript.
            found += (f"{path}.jsonl" for path in glob.iglob(pattern.removesuffix(".jsonl")))
    return list(dict.fromkeys(found))


def _restored_paths(folder: Folder, row: SessionRow) -> list[str]:
    lists = folder.transcript_copies(row.number).glob(f"*/{RESTORED}")
    return [os.fsdecode(path) for one in lists for path in one.read_bytes().split(b"\0")[:-1]]


def _is_named_after(project: str, own_folder: str | None) -> bool:
    """True if a CLI made this folder for the session's own one, whose whole path it encodes."""
    if own_folder is None:
        return False
    names = _letters(own_folder), _letters(os.path.realpath(own_folder))
    return _letters(unquote(os.path.basename(project))) in names


def _letters(path: str) -> str:
    return "".join(char for char in path if char.isascii() and char.isalnum())
