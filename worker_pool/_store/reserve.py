"""Keeps disk space in reserve, so that a full disk refuses new work and loses no finished reply.

The reserve is a file that holds nothing. When a write finds the disk full, the file shrinks and the
write is tried again. New work is refused until the file has grown back.
"""

import os
import shutil
import sqlite3
from pathlib import Path

MAX_RESERVE_BYTES = 8 * 1024 * 1024
MAX_SHARE_OF_DISK = 1 / 4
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


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, str(path.parent)
        share = int(shutil.disk_usage(path.parent).total * MAX_SHARE_OF_DISK)
        self._full_bytes, self._held_bytes = min(MAX_RESERVE_BYTES, share), 0
        self.remove()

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
        missing = self._full_bytes - self._held_bytes
        try:
            disk = os.statvfs(self._folder)
            if disk.f_bavail * disk.f_frsize < missing + MIN_FREE_BYTES:
                return False
            if missing:
                _allocate(self._path, self._full_bytes)
        except OSError:
            return False
        self._held_bytes = self._full_bytes
        return True

    def release_for(self, error: Exception) -> bool:
        """Free some space if a full disk caused this error. Return whether to try again."""
        code = getattr(error, "sqlite_errorcode", None)
        if code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE) or not self._held_bytes:
            return False
        self._held_bytes = max(0, self._held_bytes - RELEASE_BYTES)
        try:
            os.truncate(self._path, self._held_bytes)
        except OSError:
            return False
        return True

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _allocate(path: Path, size: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:  # macOS lacks that call.
            file.write(bytes(size))
