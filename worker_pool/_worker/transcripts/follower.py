"""Follows a conversation's transcript from a bookmark, though the file may not exist yet."""

import glob
import os
from contextlib import suppress
from dataclasses import replace

from bridge.tail import Cursor, end_of
from bridge.transcript import TranscriptReader
from bridge.turns import ParsedTurn
from worker_pool._ipc.protocol import Bookmark


class TranscriptFollower:
    def __init__(self, format: str, start: Bookmark) -> None:
        self.transcript: TranscriptReader | None = None
        self._format, self._start = format, start

    @property
    def bookmark(self) -> Bookmark:
        if self.transcript is None:
            return self._start
        return _moved(self._start, self.transcript.tail.path, self.transcript.cursor)

    def find(self) -> TranscriptReader | None:
        if self.transcript is None and (path := locate(self._start)):
            cursor = Cursor(self._start.offset, self._start.check)
            self.transcript = TranscriptReader(path, self._format, cursor)
        return self.transcript


def locate(bookmark: Bookmark) -> str | None:
    if bookmark.path and os.path.exists(bookmark.path):
        return bookmark.path
    return next(glob.iglob(bookmark.pattern), None)


def at_end(bookmark: Bookmark) -> Bookmark:
    """Past all old turns, without reading them."""
    if path := locate(bookmark):
        with suppress(OSError):
            return _moved(bookmark, path, end_of(path))
    return bookmark


def is_reportable_unprompted(turn: ParsedTurn) -> bool:
    """One that nobody asked for is dropped if it was silent or cut short."""
    return turn.prompt is None and (bool(turn.answers) or turn.failure is not None)


def _moved(bookmark: Bookmark, path: str, cursor: Cursor) -> Bookmark:
    return replace(bookmark, path=path, offset=cursor.offset, check=cursor.check)
