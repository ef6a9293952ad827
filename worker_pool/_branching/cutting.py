"""Cuts a conversation in a session's home back to a bookmark."""

import os
import re
import zlib
from contextlib import suppress

from worker_pool._agents import AGENTS, kind_of
from worker_pool._branching import grok
from worker_pool._ipc.protocol import Bookmark
from worker_pool._records import replace
from worker_pool._store.homes import HOME
from worker_pool._system import copying
from worker_pool._system.tree import Tree

CHECKED_BYTES = 512
"""A stored bookmark's `check` is the checksum of this many bytes before its offset.

The host can't import this number from `bridge`, but as part of a stored format it never changes.
"""
MAX_SHIFT_BYTES = 16 * 1024
"""A cursor moves when a transcript's first row is rewritten for another working folder."""


def locate(session: Tree, bookmark: Bookmark) -> Bookmark | None:
    """Return the bookmark as it fits the files now, or None if they can't be cut there."""
    bookmark = bookmark.moved_to(session.root)
    is_known = bookmark.driver in AGENTS  # An archive may name any agent.
    if not (is_known and kind_of(bookmark.driver).home.transcripts and bookmark.folder):
        return None
    for path in filter(None, [bookmark.path, bookmark.pattern]):
        with suppress(ValueError):  # The path leaves the session's folder.
            for place in session.glob(os.path.relpath(path, session.root)):
                if offset := _find_cursor(session, place, bookmark):
                    found = replace(bookmark, path=f"{session.root}/{place}", offset=offset)
                    return found if _ends(session, found) else None
    return None


def copy(source: Tree, bookmark: Bookmark, target: Tree) -> Bookmark | None:
    """Copy the conversation up to the bookmark, and nothing else of the home."""
    if not (found := locate(source, bookmark)):
        return None
    places = [*(_ends(source, found) or ()), *grok.companions(source, found)]
    for place in places:
        copying.copy(source, place, target, place)
    # The source may have been rewound meanwhile, so the copy is checked again.
    if not (copied := cut(target, found)):
        for place in places:
            target.remove(place)
    return copied


def cut(session: Tree, bookmark: Bookmark) -> Bookmark | None:
    """Cut the files, which no CLI may have open. This can be repeated after a kill at any point."""
    if not (found := locate(session, bookmark)):
        return None
    for place, end in (_ends(session, found) or {}).items():
        session.truncate(place, end)
    grok.drop_titles(session, found)
    transcripts = kind_of(found.driver).home.transcripts
    assert transcripts
    for pattern in transcripts.indexes:
        for stale in session.glob(f"{HOME}/{pattern}"):
            session.remove(stale)
    return found


def _ends(session: Tree, found: Bookmark) -> dict[str, int] | None:
    """Return each file that holds the conversation, with the size that it is to have."""
    transcript = os.path.relpath(found.path or "", session.root)
    others = grok.ends(session, found, transcript) if found.driver == "grok" else {}
    return None if others is None else others | {transcript: found.offset}


def _find_cursor(session: Tree, place: str, bookmark: Bookmark) -> int | None:
    start = max(0, bookmark.offset - MAX_SHIFT_BYTES)
    with suppress(FileNotFoundError), session.open(place) as file:
        data = os.pread(file.fileno(), 2 * MAX_SHIFT_BYTES, start)
        ends = (
            start + line.end()
            for line in re.finditer(b"\n", data)
            if zlib.crc32(data[max(0, line.end() - CHECKED_BYTES) : line.end()]) == bookmark.check
        )
        return min(ends, key=lambda end: abs(end - bookmark.offset), default=None)
    return None
