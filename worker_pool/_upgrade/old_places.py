"""Finds the files of a conversation that has no home yet: the CLI's own, or the pool's copy."""

import glob
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from worker_pool._ipc.protocol import HISTORY, Bookmark
from worker_pool._records import replace
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._system import files

log = logging.getLogger("worker_pool")

COPIES = "transcripts"
"""In a session's folder, this has a folder with the parts of each conversation's copy."""
TRANSCRIPT = "transcript"
BESIDE = "beside"
"""The folder that has the transcript's name, with subagents' transcripts and large tool results."""
MEMORY = "memory"
"""Claude Code's notes on the working folder. They are the session's only if that folder is."""
PARTS = (BESIDE, MEMORY, TRANSCRIPT)
HISTORY_COPY = "history"
"""Inside BESIDE, this folder has the copy of an ACP agent's history."""
RESTORED = "restored"
"""A list of each path that a copy was restored to, each ended by a NUL."""


def has_no_home(row: SessionRow) -> bool:
    return row.bookmark is not None and row.bookmark.folder is None and row.pane is None


def copy_folder(session: Path, conversation: str) -> Path:
    return session / COPIES / hashlib.sha256(conversation.encode()).hexdigest()[:16]


def originals(transcript: str) -> dict[str, str]:
    """Return where the CLI keeps each part, given where it keeps the transcript."""
    return {
        BESIDE: os.path.splitext(transcript)[0],
        MEMORY: os.path.join(os.path.dirname(transcript), "memory"),
        TRANSCRIPT: transcript,
    }


def original(row: SessionRow) -> str | None:
    assert row.bookmark
    paths = chain(filter(None, [row.bookmark.path]), glob.iglob(row.bookmark.pattern))
    return next(unredirected(row, filter(files.is_regular, paths)), None)


def current_parts(folder: Folder, row: SessionRow) -> dict[str, str]:
    """Return the CLI's own files, or the copy's if the CLI has lost the transcript, or nothing."""
    assert row.bookmark
    copy, found = (
        copy_folder(folder.session_files(row.number), row.bookmark.conversation),
        original(row),
    )
    if found and not _is_cut_short(found, copy, row.bookmark):
        parts = originals(found)
        return {name: parts[name] for name in parts if name != MEMORY or row.works_in_own_folder}
    if files.is_regular(copy / TRANSCRIPT):
        return {name: str(copy / name) for name in PARTS}
    return {}


def protect(folder: Folder, row: SessionRow) -> None:
    """Link a transcript of format 1 into the state folder, since its CLI may clean it away."""
    assert row.bookmark
    copy = copy_folder(folder.session_files(row.number), row.bookmark.conversation) / TRANSCRIPT
    found = original(row)
    if found and not (found.startswith(str(folder.transcripts)) or copy.exists()):
        copy.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            os.link(found, copy, follow_symlinks=False)
        except OSError:  # They are on different file systems.
            with files.open_regular(found) as reader, files.replacing(copy) as writer:
                files.copy_bytes(reader, writer)


def for_recovery(bookmark: Bookmark) -> Bookmark:
    """A worker follows no link to an agent's history, but the operator's home may have some."""
    if location := bookmark.settings.get(HISTORY):
        return replace(bookmark, settings=bookmark.settings | {HISTORY: os.path.realpath(location)})
    return bookmark


def noted_patterns(lock: Path) -> list[str]:
    """Return the globs for `delete` that an old worker has noted, and its host never heard of."""
    with suppress(OSError, ValueError, AttributeError), open(lock, "rb") as file:
        return list(json.loads(file.readline()).get("extra_files", []))
    return []


def unredirected(row: SessionRow, paths: Iterable[str]) -> Iterator[str]:
    """Leave out each path that a linked folder leads out of the session's own folder.

    An agent whose wrapper kept its home in there could make such a link, to another's files.
    """
    own = row.own_folder
    for path in paths:
        real = os.path.join(os.path.realpath(own), "") if own else ""
        is_inside = own and path.startswith((os.path.join(own, ""), real))
        if is_inside and not f"{os.path.realpath(os.path.dirname(path))}/".startswith(real):
            problem = "session %r: %r is left alone, as a symbolic link leads it out of its folder"
            log.warning(problem, row.id, path)
        else:
            yield path


def _is_cut_short(transcript: str, copy: Path, bookmark: Bookmark) -> bool:
    """True if the CLI's file lacks rows that were read from it, and the copy still has them."""
    with suppress(FileNotFoundError):
        return os.path.getsize(transcript) < bookmark.offset <= os.path.getsize(copy / TRANSCRIPT)
    return False
