"""Moves the write-ahead log into the store's file, so that no stale copy of a row stays behind.

`secure_delete` zeroes a row when it is deleted, but that is not enough. When SQLite rebalances a
b-tree it moves rows between pages, and can leave their old bytes in a page's unused middle. A later
delete misses those bytes. `VACUUM` removes them, but takes time in proportion to the whole store.

So the pool runs every checkpoint itself, and then zeroes the unused middle of each page that the
log has just written. SQLite never reads those bytes. The layouts of the log and of a page are
fixed by https://www.sqlite.org/fileformat2.html.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worker_pool._store import shrinking
from worker_pool._store.reserve import allocate
from worker_pool._system.files import sync

LOG_BYTES = 4 * 1024 * 1024
"""A checkpoint is due when the log outgrows this."""
LOG_HEADER_BYTES = 32
FRAME_HEADER_BYTES = 24
FRAMES_PER_READ = 256
"""The allocator may keep a read's buffer for good, so a whole log is too much for one read."""
PAGE_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""The size of a b-tree page's header, by the page's first byte."""
MAX_PAGES = 1 << 25
"""A page that is not in a b-tree begins with a page number. In a store with more pages than this,
that number's first byte could look like a b-tree page's type."""
LOCK_BYTE = 1 << 30


class Checkpointer:
    """Runs the checkpoints of one connection.

    Close it after the connection, because closing any descriptor of a file drops SQLite's locks.
    """

    def __init__(self, db: sqlite3.Connection, store: Path) -> None:
        self._db, self._log = db, f"{store}-wal"
        self._store_fd = os.open(store, os.O_WRONLY)
        (self._page_bytes,) = self._pragma("page_size")
        self._due_at_bytes, self._changes_seen = LOG_BYTES, 0

    def close(self) -> None:
        os.close(self._store_fd)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Give the file room for a transaction's new pages before the commit in the block.

        A checkpoint then needs no space. Otherwise a full disk would leave a log that can't be
        emptied, and no room in it for the delete that would free the disk.
        """
        size = os.fstat(self._store_fd).st_size
        needed = self._pragma("page_count")[0] * self._page_bytes
        try:
            if needed > size:
                allocate(self._store_fd, needed)
            yield
        except (OSError, sqlite3.Error):
            if needed > size:
                os.ftruncate(self._store_fd, size)
            raise

    def is_due(self) -> bool:
        if self._db.total_changes == self._changes_seen:
            return False
        self._changes_seen, size = self._db.total_changes, os.stat(self._log).st_size
        if size <= LOG_BYTES:
            self._due_at_bytes = LOG_BYTES
        return size > self._due_at_bytes

    def run(self) -> None:
        # A reader can keep the log from starting over. Don't try again at every commit then.
        self._due_at_bytes = os.stat(self._log).st_size + LOG_BYTES // 4
        self._checkpoint("PASSIVE")

    def erase_log(self) -> None:
        """Remove the bytes of deleted rows from both the store's file and its log."""
        if not self._checkpoint("FULL") or self._pragma("wal_checkpoint(TRUNCATE)")[0]:
            raise sqlite3.OperationalError("another program reads it, so its log can't be erased")
        # A cached page still has its stale bytes, and the next write would bring them back.
        self._db.execute("PRAGMA shrink_memory")

    def _checkpoint(self, mode: str) -> bool:
        """Run a checkpoint. Return False if another connection kept it from finishing."""
        version = self._pragma("data_version")
        busy, frames, moved = self._pragma(f"wal_checkpoint({mode})")
        if busy or moved < frames:
            return False
        (pages,), page_bytes = self._pragma("page_count"), self._page_bytes
        if pages >= MAX_PAGES:
            return True
        stale = _stale_ranges(self._log, frames, page_bytes)
        has_maps = shrinking.can_shrink(self._db)
        offsets = [
            (page, span)
            for page, span in stale.items()
            if span and page <= pages and not (has_maps and _is_pointer_map(page, page_bytes))
        ]
        if not offsets:
            return True
        self._db.execute("BEGIN IMMEDIATE")  # No other program may change a page meanwhile.
        try:
            if self._pragma("data_version") != version:
                return False
            for page, span in offsets:
                os.pwrite(self._store_fd, bytes(len(span)), (page - 1) * page_bytes + span.start)
            sync(self._store_fd)
        finally:
            self._db.execute("ROLLBACK")
        return True

    def _pragma(self, text: str) -> tuple[int, ...]:
        (row,) = self._db.execute(f"PRAGMA {text}")
        return tuple(row)


def _is_pointer_map(page: int, page_bytes: int) -> bool:
    """A file that can shrink has these at fixed places, and they can begin like a b-tree page."""
    place = page - (page - 2) % (page_bytes // 5 + 1)
    return page == place + (place == LOCK_BYTE // page_bytes + 1)


def _stale_ranges(log: str, frames: int, page_bytes: int) -> dict[int, range]:
    """Return the range to zero in the newest version of each page in the log, by page number."""
    frame_bytes, ranges = FRAME_HEADER_BYTES + page_bytes, {}
    with open(log, "rb") as file:
        file.seek(LOG_HEADER_BYTES)
        for first in range(0, frames, FRAMES_PER_READ):
            data = file.read(min(FRAMES_PER_READ, frames - first) * frame_bytes)
            starts = range(0, len(data), frame_bytes)
            newest = {int.from_bytes(data[start : start + 4]): start for start in starts}
            for page, start in newest.items():
                ranges[page] = _stale_range(data[start + FRAME_HEADER_BYTES : start + frame_bytes])
    return ranges


def _stale_range(page: bytes) -> range:
    """Return the unused middle of a b-tree page, or an empty range if that holds only zeros."""
    if page[0] not in PAGE_HEADER_BYTES:
        return range(0)
    cells, content_start = struct.unpack_from(">HH", page, 3)
    pointers_end = PAGE_HEADER_BYTES[page[0]] + 2 * cells
    unused = page[pointers_end:content_start]
    return range(0) if unused == bytes(len(unused)) else range(pointers_end, content_start)
