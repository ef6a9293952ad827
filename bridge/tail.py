"""Turns a growing file of JSON lines into rows, from a cursor that can be stored."""

import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from bridge.files import HeldFile, open_plain

Row = dict[str, Any]

MAX_ROW_BYTES = 256 * 1024 * 1024
CHECKED_BYTES = 512
BLOCK_BYTES = 64 * 1024
BLANKS_AND_BOM = " \t\r\n\ufeff"
DECODER = json.JSONDecoder()
SHAPE_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What code that reads a row may raise if the row has another shape than it expects."""


@dataclass(frozen=True)
class Cursor:
    """A position between two rows. `check` is a checksum of the bytes just before it."""

    offset: int = 0
    check: int = 0


def cursor_at(path: str, offset: int) -> Cursor:
    size = min(offset, CHECKED_BYTES)
    with open_plain(path) as file:
        return Cursor(offset, zlib.crc32(os.pread(file.fileno(), size, offset - size)))


def is_intact(path: str, cursor: Cursor) -> bool:
    return Tail(path, cursor).is_intact()


def _bytes_before(fd: int, cursor: Cursor) -> bytes | None:
    """Return the checked bytes before the cursor, or None if they have changed."""
    size = min(cursor.offset, CHECKED_BYTES)
    data = os.pread(fd, size, cursor.offset - size)
    return data if len(data) == size and zlib.crc32(data) == cursor.check else None


def parse_row(line: bytes | bytearray) -> Row | None:
    text = line.decode("utf-8", "replace").strip(BLANKS_AND_BOM)
    try:
        row, end = DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return row if end == len(text) and isinstance(row, dict) else None


def rows_backwards(path: str) -> Iterator[Row]:
    """Yield the file's rows from the last to the first, reading no more of it than is needed."""
    with open_plain(path) as file:
        end, partial_line = file.seek(0, os.SEEK_END), b""
        while end and len(partial_line) < MAX_ROW_BYTES:
            size = min(end, max(BLOCK_BYTES, len(partial_line)))
            end -= size
            lines = (os.pread(file.fileno(), size, end) + partial_line).split(b"\n")
            partial_line = lines.pop(0) if end else b""
            yield from filter(None, map(parse_row, reversed(lines)))


class Tail:
    def __init__(self, path: str, cursor: Cursor) -> None:
        self.path = path
        self.cursor = cursor
        self.skipped = 0
        """Counts the lines that were not rows, and the times that the file was replaced."""
        self._behind = b""
        self._file = HeldFile()

    def is_intact(self) -> bool:
        """Return whether the file exists, and still has the bytes that came before the cursor."""
        try:
            return _bytes_before(self._file.descriptor(self.path), self.cursor) is not None
        except FileNotFoundError:
            return False

    def rows(self, *, final: bool = False) -> Iterator[Row]:
        """Yield each new row, with the cursor already past it.

        A last line with no newline may still be growing. It is yielded only if the writer is known
        to be gone (`final`) and the line is a whole row.
        """
        with open(self._file.descriptor(self.path), "rb", closefd=False) as file:
            self._seek(file)
            while line := file.readline(MAX_ROW_BYTES):
                ended = line.endswith(b"\n") or len(line) == MAX_ROW_BYTES
                row = parse_row(line) if ended or final else None
                if row is None and not ended:
                    return
                self._behind = (self._behind + line[-CHECKED_BYTES:])[-CHECKED_BYTES:]
                self.cursor = Cursor(self.cursor.offset + len(line), zlib.crc32(self._behind))
                if row is not None:
                    yield row
                elif not line.isspace():
                    self.skipped += 1
                    if len(line) == MAX_ROW_BYTES:
                        self._skip_hole(file)

    def _skip_hole(self, file: BinaryIO) -> None:
        """A file with a hole can be far larger than the disk, and take hours to read."""
        try:
            offset = file.seek(self.cursor.offset, os.SEEK_DATA)
        except OSError:
            offset = file.seek(0, os.SEEK_END)
        self._behind = os.pread(file.fileno(), CHECKED_BYTES, offset - CHECKED_BYTES)
        self.cursor = Cursor(offset, zlib.crc32(self._behind))

    def _seek(self, file: BinaryIO) -> None:
        behind = _bytes_before(file.fileno(), self.cursor)
        self._behind = behind or b""
        if behind is None:
            self.cursor = Cursor()
            self.skipped += 1
        file.seek(self.cursor.offset)
