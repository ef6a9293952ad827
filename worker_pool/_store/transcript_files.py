"""Finds a session's transcripts, keeps the state folder's own copy of them, and erases both."""

import fnmatch
import glob
import os
from contextlib import suppress
from pathlib import Path

from worker_pool._ipc.protocol import Bookmark
from worker_pool._ipc.transcript_copy import BESIDE, MEMORY, RESTORED, TRANSCRIPT, originals
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.subagents import subagent_rollouts
from worker_pool._system import files

COMPRESSED_SUFFIXES = (".zst", ".gz")


def current_parts(folder: Folder, row: SessionRow) -> dict[str, str]:
    """Return the path of each part of the session's conversation, by its name in the copy.

    These are the CLI's own files, or the copy's if the CLI has lost the transcript. The result is
    empty if there is neither.
    """
    if row.bookmark is None or row.pane is not None:
        return {}
    copy = folder.transcript_copy(row.number, row.bookmark.conversation)
    found = _locate(row.bookmark)
    if found and Path(found).parent != copy and not _is_cut_short(found, copy, row.bookmark):
        parts = originals(found)
        return {name: parts[name] for name in parts if name != MEMORY or row.works_in_own_folder}
    if files.is_regular(copy / TRANSCRIPT):
        return {name: str(copy / name) for name in (BESIDE, MEMORY, TRANSCRIPT)}
    return {}


def needs_copy(folder: Folder, row: SessionRow) -> bool:
    """False for an adopted CLI's transcript, and for one that is in the state folder anyway."""
    return bool(row.bookmark and row.pane is None and not is_inside(folder, row.bookmark))


def is_inside(folder: Folder, bookmark: Bookmark) -> bool:
    return bookmark.pattern.startswith(f"{glob.escape(str(folder.transcripts))}/")


def update_copy(folder: Folder, row: SessionRow, *, transcript_only: bool) -> None:
    assert row.bookmark
    copy = folder.transcript_copy(row.number, row.bookmark.conversation)
    for name, path in current_parts(folder, row).items():
        if Path(path).parent != copy and (name == TRANSCRIPT or not transcript_only):
            files.mirror(path, copy / name)


def erase_originals(folder: Folder, row: SessionRow, patterns: list[str]) -> None:
    """Remove the CLI's files of every conversation that the session has had."""
    paths = _matches(patterns) + _restored_paths(folder, row)
    # The subagents go first, because a delete that is repeated finds them through their parent.
    for path in [child for parent in paths for child in subagent_rollouts(parent)] + paths:
        if os.path.isdir(path) and not path.endswith(".jsonl"):
            files.remove(path)
            continue
        parts = originals(path)
        if os.path.isdir(parts[BESIDE]):
            files.remove(parts[BESIDE])
        for name in (*(path + suffix for suffix in COMPRESSED_SUFFIXES), files.partial_path(path)):
            files.remove(name)
        if _is_named_after(os.path.dirname(path), row.own_folder):
            files.remove(os.path.dirname(path))  # This holds Claude Code's notes on that folder.
        Path(path).unlink(missing_ok=True)


def _locate(bookmark: Bookmark) -> str | None:
    if bookmark.path and files.is_regular(bookmark.path):
        return bookmark.path
    return next(filter(files.is_regular, glob.iglob(bookmark.pattern)), None)


def _is_cut_short(transcript: str, copy: Path, bookmark: Bookmark) -> bool:
    """True if the CLI's file lacks rows that were read from it, and the copy still has them."""
    with suppress(FileNotFoundError):
        return os.path.getsize(transcript) < bookmark.offset <= os.path.getsize(copy / TRANSCRIPT)
    return False


def _matches(patterns: list[str]) -> list[str]:
    """Return the paths that match, or that would if their files had not been compressed.

    A `*` can stand for a folder for each session, so it is expanded only if no known path fits.
    """
    found: list[str] = []
    for pattern in sorted(patterns, key=lambda pattern: "*" in pattern):
        if "/*/" in pattern and not pattern.endswith("*") and fnmatch.filter(found, pattern):
            continue
        for suffix in ("", *COMPRESSED_SUFFIXES):
            found += (path.removesuffix(suffix) for path in glob.iglob(pattern + suffix))
        if pattern.endswith(".jsonl"):  # A cleanup may have left only the folder beside it.
            found += (f"{path}.jsonl" for path in glob.iglob(pattern.removesuffix(".jsonl")))
    return list(dict.fromkeys(found))


def _restored_paths(folder: Folder, row: SessionRow) -> list[str]:
    lists = folder.transcript_copies(row.number).glob(f"*/{RESTORED}")
    return [os.fsdecode(path) for one in lists for path in one.read_bytes().split(b"\0")[:-1]]


def _is_named_after(project: str, own_folder: str | None) -> bool:
    """True if a CLI made this folder for the session's own one, whose whole path it encodes."""
    if own_folder is None:
        return False
    encoded = "".join(filter(_is_plain, os.path.realpath(own_folder)))
    return "".join(filter(_is_plain, os.path.basename(project))) == encoded


def _is_plain(char: str) -> bool:
    return char.isascii() and char.isalnum()
