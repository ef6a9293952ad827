"""Keeps disk space in reserve, so that a full disk refuses new work and loses no finished reply.

The reserve is a file that holds nothing. When a write finds the disk full, the file shrinks and the
write is tried again. New work is refused until the file has grown back. The file's last part, the
floor, is only for opening the store and for deleting sessions, so that there is always a way out.
"""

import errno
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

MAX_RESERVE_BYTES = 8 * 1024 * 1024
MAX_SHARE_OF_DISK = 1 / 4
FLOOR_SHARE = 1 / 8
RELEASE_BYTES = 128 * 1024
"""Space is released in small steps, as whatever filled the disk takes what the store doesn't."""
MIN_FREE_BYTES = 128 * 1024
"""New work needs this much beside the reserve, for its own rows and for its transcript."""

NO_ROOM = "its disk is full, so it takes no new work until there is room"
NEW_WORK = {
    "session": "INSERT ON sessions WHEN",
    "prompt": "INSERT ON turns WHEN (new.prompt IS NOT NULL OR new.dispatched_at IS NOT NULL) AND",
    "dispatch": "UPDATE OF dispatched_at ON turns WHEN new.dispatched_at IS NOT NULL AND",
    "message": "INSERT ON messages WHEN new.kind = 'host' AND",
}
"""The writes that may not use the reserve. Every other write finishes work that has begun."""


def reserve_bytes(folder: Path) -> int:
    return min(MAX_RESERVE_BYTES, int(shutil.disk_usage(folder).total * MAX_SHARE_OF_DISK))


class Reserve:
    """It begins empty, which gives the floor that the last pool left to the opening store."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, str(path.parent)
        self._full_bytes, self.held_bytes = reserve_bytes(path.parent), 0
        self.floor_bytes = int(self._full_bytes * FLOOR_SHARE)
        path.unlink(missing_ok=True)

    def guard(self, db: sqlite3.Connection) -> None:
        """Make this connection refuse new work with `NO_ROOM`, whichever query brings it."""
        db.create_function("has_room", 0, self.has_room)
        for name, event in NEW_WORK.items():
            db.execute(
                f"CREATE TEMP TRIGGER refuse_{name} BEFORE {event} NOT has_room()"
                f" BEGIN SELECT RAISE(ABORT, '{NO_ROOM}'); END"
            )

    def has_room(self) -> bool:
        """Refill the reserve if there is room for that, and return whether new work may begin."""
        return self._grow_to(self._full_bytes)

    def refill(self) -> None:
        """Refill the reserve, or else as much of its floor as there is room for."""
        if not self.has_room():
            for size in range(self.floor_bytes, self.held_bytes, -RELEASE_BYTES):
                if self._grow_to(size):
                    break

    def release(self, *, for_delete: bool) -> bool:
        """Free a little space, and return whether there was any."""
        least = 0 if for_delete else self.floor_bytes
        return self.shrink_to(max(least, self.held_bytes - RELEASE_BYTES))

    def shrink_to(self, size: int) -> bool:
        if size >= self.held_bytes:
            return False
        self.held_bytes = size
        with suppress(OSError):
            os.truncate(self._path, size)
        return True

    def _grow_to(self, size: int) -> bool:
        missing = size - self.held_bytes
        try:
            disk = os.statvfs(self._folder)
            if disk.f_bavail * disk.f_frsize < missing + MIN_FREE_BYTES:
                return False
            if missing:
                with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    allocate(file.fileno(), size)
        except OSError:
            return False
        self.held_bytes = size
        return True


def is_disk_full(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", None)
    is_refused_growth = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_refused_growth or code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


def allocate(fd: int, size: int) -> None:
    """Make the file at least this long, with blocks of the disk that are really its own."""
    if (start := os.fstat(fd).st_size) >= size:
        return
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(fd, start, size - start)
    else:  # macOS lacks that call.
        while start < size:
            start += os.pwrite(fd, bytes(min(RELEASE_BYTES, size - start)), start)
