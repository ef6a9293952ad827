"""Feeds a transcript's rows to its format, and knows where reading can safely start again."""

from collections.abc import Iterator

from bridge.formats import FORMATS
from bridge.tail import SHAPE_ERRORS, Cursor, Row, Tail
from bridge.turns import ParsedTurn


class TranscriptReader:
    def __init__(self, path: str, format: str, cursor: Cursor) -> None:
        self.tail = Tail(path, cursor)
        self.format = FORMATS[format]()
        self._before_row, self._skipped = cursor, 0

    @property
    def cursor(self) -> Cursor:
        """The position after every turn yielded so far, and before the open one."""
        return self.format.open.start if self.format.open else self.tail.cursor

    def read(self, *, final: bool = False) -> Iterator[ParsedTurn]:
        """Yield the turns that the new rows end. The last turn may stay open: see `end`."""
        for row in self.tail.rows(final=final):
            yield from self.take(row)

    def take(self, row: Row) -> Iterator[ParsedTurn]:
        """Feed the format the row that the tail has just given, and yield the turns it ends."""
        was_open = self.format.open
        self.format.saw_damage |= self.tail.skipped > self._skipped
        self._skipped = self.tail.skipped
        try:
            self.format.feed(row)
        except SHAPE_ERRORS:
            self.tail.skipped += 1  # The row is of a known kind, but in an unknown shape.
        for turn in (*self.format.ended, self.format.open):
            if turn and turn is not was_open:
                turn.start = self._before_row
        self._before_row = self.tail.cursor
        return self._drain()

    def end(self) -> Iterator[ParsedTurn]:
        """Yield the open turn, which the caller knows to be over."""
        self.format.end()
        return self._drain()

    def _drain(self) -> Iterator[ParsedTurn]:
        while self.format.ended:
            yield self.format.ended.popleft()
