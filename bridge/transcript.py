"""Feeds a transcript's rows to its format, and knows where reading can safely start again."""

from collections.abc import Iterator

from bridge.formats import FORMATS
from bridge.tail import SHAPE_ERRORS, Cursor, Row, Tail
from bridge.turns import ParsedTurn


class TranscriptReader:
    def __init__(self, path: str, format: str, cursor: Cursor) -> None:
        self.tail = Tail(path, cursor)
        self.format = FORMATS[format]()
        self.row_id: str | None = None
        """The id of the row that was taken last, if it has one."""
        self._before_row, self._skipped = cursor, 0

    @property
    def cursor(self) -> Cursor:
        """The position after every turn yielded so far, and before the open one.

        It stays before a damaged last line, which may have been the beginning of the next turn.
        """
        return self.format.open.start if self.format.open else self._before_row

    def read(self, *, final: bool = False) -> Iterator[ParsedTurn]:
        """Yield the turns that the new rows end. The last turn may stay open: see `end`."""
        for row in self.tail.rows(final=final):
            yield from self.take(row)

    def take(self, row: Row) -> Iterator[ParsedTurn]:
        """Feed the format the row that the tail has just given, and yield the turns it ends."""
        was_open, self.row_id = self.format.open, None
        if self.tail.skipped > self._skipped:
            self._skipped, self.format.saw_damage = self.tail.skipped, True
            if was_open:  # The damaged line may have been the answer, so narration can't stand in.
                was_open.narration = ""
        try:
            self.row_id = self.format.row_id(row)
            self.format.feed(row)
        except SHAPE_ERRORS:
            self.tail.skipped += 1  # The row is of a known kind, but in an unknown shape.
        turns = [*self.format.ended, *filter(None, [self.format.open])]
        for turn in turns:
            if turn is not was_open:
                turn.start = self._before_row
        if turns and self.row_id is not None:
            turns[-1].add_row(self.row_id)
        self._before_row = self.tail.cursor
        return self._drain()

    def end(self) -> Iterator[ParsedTurn]:
        """Yield the open turn, which the caller knows to be over."""
        self.format.end()
        return self._drain()

    def _drain(self) -> Iterator[ParsedTurn]:
        while self.format.ended:
            yield self.format.ended.popleft()
