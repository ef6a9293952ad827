"""Cuts a conversation in a session's home back to a bookmark."""

import os
import re
import zlib
from contextlib import suppress

from worker_pool._branching import grok
from worker_pool._ipc.protocol import Bookmark
from worker_pool._records import replace
from worker_pool._store.homes import HOME
from worker_pool._system import copying
from worker_pool._system.tree import Tree

INDEXES = {
    "claude": [],
    "codex": [f"{HOME}/.codex/{name}_*.sqlite*" for name in ("state", "thread_history")],
    "demo": [],
    "grok": [f"{HOME}/.grok/sessions/session_search.sqlite*"],
    "pi": [],
}
"""The CLIs whose files can be cut, each with what it rebuilds from them."""
CHECKED_BYTES = 512
"""A stored bookmark's `check` is the checksum of this many bytes before its offset."""
MAX_SHIFT_BYTES = 16 * 1024
"""A cursor moves when a transcript's first row is rewritten for another working folder."""


def locate(session: Tree, bookmark: Bookmark) -> Bookmark | None:
    """Return the bookmark as it fits the files now, or None if they can't be cut there."""
    bookmark = bookmark.moved_to(session.root)
    if bookmark.driver not in INDEXES or bookmark.folder is None:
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
    for stale in (one for pattern in INDEXES[found.driver] for one in session.glob(pattern)):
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
