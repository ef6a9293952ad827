"""Follows a conversation's transcript from a bookmark, wherever the CLI keeps or moves the file."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from bridge.tail import Cursor, cursor_at, is_intact
from bridge.transcript import TranscriptReader
from bridge.turns import ParsedTurn
from worker_pool._ipc.protocol import Bookmark


class TranscriptFollower:
    def __init__(self, format: str, start: Bookmark) -> None:
        self.transcript: TranscriptReader | None = None
        self.unreported: list[ParsedTurn] = []
        """Ended turns that the caller is not done with. The bookmark stays before them."""
        self.rewinds = 0
        """How often the file was found cut short or replaced, and was read from its start."""
        self._format, self._start = format, start

    @property
    def bookmark(self) -> Bookmark:
        if self.transcript is None:
            return self._start
        cursor = self.unreported[0].start if self.unreported else self.transcript.cursor
        return _at(self._start, self.transcript.tail.path, cursor)

    def find(self, *, search: bool = False) -> TranscriptReader | None:
        """Return the reader, or None if there is no transcript now.

        A file that is gone or changed is always searched for. `search` also looks for a newer file
        when the old one is intact, since a CLI may leave that behind when it moves.
        """
        reader = self.transcript
        if reader and not search and is_intact(reader.tail.path, reader.tail.cursor):
            return reader
        if (path := locate(bookmark := self.bookmark)) is None:
            return None
        if reader and is_intact(path, reader.tail.cursor):
            reader.tail.path = path
            return reader
        cursor = cursor_of(bookmark)
        if not is_intact(path, cursor):
            self._check_for_lost_turns(path)
            cursor = Cursor()
            self.rewinds += 1
        self.transcript, self.unreported = TranscriptReader(path, self._format, cursor), []
        return self.transcript

    def record(self, turn: ParsedTurn) -> None:
        """Remember that the transcript held this turn, so that its loss can be noticed."""
        known = self._start
        if turn.prompt is not None and turn.start.offset >= known.counted_to:
            self._start = replace(
                known,
                turn_ids=[(known.turn_ids or [turn.id])[0], turn.id],
                turn_count=known.turn_count + 1,
                counted_to=turn.start.offset + 1,
            )

    def scan(self, path: str, cursor: Cursor) -> Iterator[ParsedTurn]:
        """Yield the turns after the cursor and then the open one, without moving the bookmark."""
        reader = TranscriptReader(path, self._format, cursor)
        yield from reader.read(final=True)
        if reader.format.open:
            yield reader.format.open

    def _check_for_lost_turns(self, path: str) -> None:
        """A CLI may rewrite its transcript and keep every turn, so a change alone is no loss."""
        known = self._start
        unseen, kept = set(known.turn_ids or ()), 0
        prompted = (turn for turn in self.scan(path, Cursor()) if turn.prompt is not None)
        for count, turn in enumerate(prompted, start=1):
            unseen.discard(turn.id)
            if known.turn_ids and turn.id == known.turn_ids[-1]:
                # A power cut may leave the last prompt without its answer.
                kept = count if turn.outcome or turn.pieces else count - 1
        lost = known.turn_ids is None or bool(unseen) or kept < known.turn_count
        # The file is read again from its start, which counts its turns anew.
        self._start = replace(
            known, incomplete=known.incomplete or lost, turn_ids=[], turn_count=0, counted_to=0
        )


def locate(bookmark: Bookmark) -> str | None:
    """Return the transcript's path. Of several files, the longest continuation wins."""
    sizes = {}
    for path in filter(None, [bookmark.path, *glob.iglob(bookmark.pattern)]):
        with suppress(OSError):
            sizes[path] = os.stat(path).st_size
    if len(sizes) < 2:
        return next(iter(sizes), None)
    return max(sizes, key=lambda path: (is_intact(path, cursor_of(bookmark)), sizes[path]))


def at_end(bookmark: Bookmark) -> Bookmark:
    """Return the bookmark moved past all turns so far, without reading them."""
    with suppress(OSError):
        if path := locate(bookmark):
            return _at(bookmark, path, cursor_at(path, os.path.getsize(path)))
    return bookmark


def has_context(bookmark: Bookmark) -> bool:
    """Return whether the conversation has had a turn, which a fresh start would lose."""
    read_a_turn = bookmark.offset if bookmark.turn_ids is None else bookmark.turn_ids
    return bool(read_a_turn) or bookmark.incomplete


def is_reportable_unprompted(turn: ParsedTurn) -> bool:
    """An unprompted turn that was silent or cut short is of no use to the chat."""
    return turn.prompt is None and bool(turn.answers or turn.failure)


def cursor_of(bookmark: Bookmark) -> Cursor:
    return Cursor(bookmark.offset, bookmark.check)


def _at(bookmark: Bookmark, path: str, cursor: Cursor) -> Bookmark:
    return replace(bookmark, path=path, offset=cursor.offset, check=cursor.check)
