"""Follows a conversation's transcript from a bookmark, wherever the CLI keeps or moves the file."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from bridge.files import plain_size
from bridge.tail import Cursor, cursor_at, is_intact
from bridge.transcript import TranscriptReader
from bridge.turns import ParsedTurn
from worker_pool._ipc.protocol import Bookmark
from worker_pool._records import replace

MAX_LATE_ROWS = 256
"""A row that a full disk kept out never comes, so only the newest are awaited."""


class TranscriptFollower:
    def __init__(self, format: str, start: Bookmark) -> None:
        self.transcript: TranscriptReader | None = None
        self.unreported: list[ParsedTurn] = []
        """Ended turns that the caller is not done with. The bookmark stays before them."""
        self.incomplete = start.incomplete
        self.rewinds = 0
        """How often the file was found cut short or replaced, and was read from its start."""
        self._format, self._start = format, start
        self._late_rows, self._results = dict(start.late_rows), start.results
        self._reread_to = 0
        """The size of the file at the last rewind."""

    @property
    def bookmark(self) -> Bookmark:
        path, cursor = self._start.path, cursor_of(self._start)
        if reader := self.transcript:
            path = reader.tail.path
            cursor = self.unreported[0].start if self.unreported else reader.cursor
        return replace(
            self._start,
            path=path,
            offset=cursor.offset,
            check=cursor.check,
            incomplete=self.incomplete,
            late_rows=dict(self._late_rows),
            results=self._results,
        )

    @property
    def open_turn(self) -> ParsedTurn | None:
        return self.transcript.format.open if self.transcript else None

    @property
    def turns(self) -> list[ParsedTurn]:
        """The turns after the bookmark."""
        return [*self.unreported, *filter(None, [self.open_turn])]

    def find(self, *, search: bool = False) -> TranscriptReader | None:
        """Return the reader, or None if there is no transcript now.

        A file that is gone or changed is always searched for. `search` also looks for a newer file
        when the old one is intact, since a CLI may leave that behind when it moves.
        """
        reader = self.transcript
        if reader and not search and reader.tail.is_intact():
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
            self.rewinds, self._reread_to = self.rewinds + 1, os.path.getsize(path)
        self.transcript, self.unreported = TranscriptReader(path, self._format, cursor), []
        return self.transcript

    def is_reread(self, turn: ParsedTurn) -> bool:
        return turn.start.offset < self._reread_to

    def read(self, keep: Callable[[ParsedTurn], bool], *, final: bool) -> None:
        """Read the new rows, and add the ended turns that `keep` accepts to `unreported`."""
        reader = self.transcript
        assert reader
        for row in reader.tail.rows(final=final):
            for turn in reader.take(row):
                self._record(turn)
                if keep(turn):
                    self.unreported.append(turn)
            if self._late_rows.pop(id := reader.row_id or "", None) is not None:
                self.forget([turn for turn in self.turns if id in turn.row_ids])

    def end_open_turn(self) -> None:
        """End the open turn as its rows say, although the CLI may still add to it."""
        if (reader := self.transcript) and (last := self.open_turn):
            self.unreported += reader.end()
            if reader.format.has_prompt_ids and not reader.format.marks_turn_end:
                # If a hook makes the model go on, its next answer is an unprompted turn.
                cursor = reader.tail.cursor
                reader.format.open = ParsedTurn(f"{last.id}+{cursor.offset}", start=cursor)

    def pass_over(self, late_rows: dict[str, bool]) -> None:
        """Forget the turn of each of these rows when it comes. See `Bookmark.late_rows`."""
        self._late_rows = dict([*self._late_rows.items(), *late_rows.items()][-MAX_LATE_ROWS:])

    def forget(self, turns: list[ParsedTurn]) -> None:
        """Move the bookmark past these turns."""
        identities = set(map(id, turns))
        self.unreported = [turn for turn in self.unreported if id(turn) not in identities]
        if self.transcript and id(self.open_turn) in identities:
            self.transcript.format.open = None
        for turn in turns:
            if not turn.tentative:
                self._record(turn)

    def count_result(self, parts: list[ParsedTurn]) -> Bookmark:
        """Return the bookmark after one more result, which these turns gave."""
        self.forget(parts)
        self._results += 1
        return self.bookmark

    def _record(self, turn: ParsedTurn) -> None:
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
        self.incomplete |= known.turn_ids is None or bool(unseen) or kept < known.turn_count
        # The file is read again from its start, which counts its turns anew.
        self._start = replace(known, turn_ids=[], turn_count=0, counted_to=0)


def locate(bookmark: Bookmark) -> str | None:
    """Return the transcript's path. Of several files, the longest continuation wins."""
    paths = [*filter(None, [bookmark.path]), *glob.iglob(bookmark.pattern)]
    if bookmark.folder is None:  # The operator's own home may have links, which an agent's may not.
        paths = list(map(os.path.realpath, paths))
    sizes = {path: size for path in dict.fromkeys(paths) if (size := plain_size(path)) is not None}
    if len(sizes) < 2:
        return next(iter(sizes), None)
    return max(sizes, key=lambda path: (is_intact(path, cursor_of(bookmark)), sizes[path]))


def at_end(bookmark: Bookmark) -> Bookmark:
    """Return the bookmark moved past all turns so far, without reading them."""
    with suppress(OSError):
        if path := locate(bookmark):
            end = cursor_at(path, os.path.getsize(path))
            return replace(bookmark, path=path, offset=end.offset, check=end.check)
    return bookmark


def has_context(bookmark: Bookmark) -> bool:
    """Return whether the conversation has had a turn, which a fresh start would lose."""
    read_a_turn = bookmark.offset if bookmark.turn_ids is None else bookmark.turn_ids
    return bool(read_a_turn) or lacks_turns(bookmark)


def lacks_turns(bookmark: Bookmark) -> bool:
    """Return whether a CLI that resumed from the transcript now would miss an earlier turn."""
    return bookmark.incomplete or any(bookmark.late_rows.values())


def is_reportable_unprompted(turn: ParsedTurn) -> bool:
    """An unprompted turn that was silent or cut short is of no use to the chat."""
    return turn.prompt is None and bool(turn.answers or turn.failure)


def cursor_of(bookmark: Bookmark) -> Cursor:
    return Cursor(bookmark.offset, bookmark.check)
