"""The results that a worker has decided and that its host has not yet committed.

A worker writes each result here before it sends it, so a result outlives its worker and its host.
Each line is a JSON object, numbered by `Bookmark.results`. The host commits that number with the
result, so whoever replays the log knows which entries are new. An entry replaces any earlier one
with the same number or a higher one.

The log is never synced. After a power cut, what it lacks is read from the transcript. A worker may
outlive an upgrade, so a key never changes, an unknown one is ignored, and a new one has a default.
"""

import json
import os
from contextlib import suppress
from typing import Any

from worker_pool._ipc.beside_lock import result_log_path
from worker_pool._ipc.protocol import Bookmark, ResultReport
from worker_pool._records import replace
from worker_pool._worker.notes import ENCODER, result_from_note

RESERVED_BYTES = 8192
"""The file is padded with zeros to this size, so that a disk that fills has room for a result."""
POSITION = (
    *("results", "offset", "check", "late_rows"),
    *("incomplete", "turn_ids", "turn_count", "counted_to"),
)
"""The stored fields of a bookmark. Its paths are left out, because a state folder may move."""


class ResultLog:
    """Only the holder of the session's lock may make one, which empties the file."""

    def __init__(self, lock_path: str) -> None:
        self._path = result_log_path(lock_path)
        self._fd: int | None = None
        self._size = self._last_number = 0
        self._unwritten = b""
        """What the disk had no room for. It is written first, so that the log has no holes."""
        self._cut_back()

    def append(self, report: ResultReport) -> None:
        assert report.bookmark
        self._last_number = report.bookmark.results
        self._unwritten += ENCODER.encode(_to_entry(report, report.bookmark)).encode() + b"\n"
        self.flush()

    def flush(self) -> None:
        with suppress(OSError):
            while self._unwritten:
                written = os.pwrite(self._open(), self._unwritten, self._size)
                self._size, self._unwritten = self._size + written, self._unwritten[written:]

    @property
    def is_whole(self) -> bool:
        return not self._unwritten

    def after(self, stored: Bookmark) -> list[ResultReport]:
        """Return the results that came after a host's bookmark, even if the disk lacks them."""
        written = os.pread(self._open(), self._size, 0) if self._size else b""
        return _parse(written + self._unwritten, stored)

    def committed(self, number: int) -> None:
        """Erase the log, if the host has now committed all of it."""
        if number >= self._last_number:
            self._cut_back()

    def _cut_back(self) -> None:
        size, self._size, self._unwritten = self._size, 0, b""
        with suppress(OSError):
            os.pwrite(self._open(), bytes(RESERVED_BYTES), 0)
            if size > RESERVED_BYTES:
                os.ftruncate(self._open(), RESERVED_BYTES)

    def _open(self) -> int:
        if self._fd is None:
            self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        return self._fd


def replay(lock_path: str, stored: Bookmark) -> list[ResultReport]:
    """Return the logged results that came after the host's bookmark, up to any damage."""
    try:
        with open(result_log_path(lock_path), "rb") as file:
            return _parse(file.read().partition(b"\0")[0], stored)
    except FileNotFoundError:
        return []


def _parse(log: bytes, stored: Bookmark) -> list[ResultReport]:
    reports: list[ResultReport] = []
    with suppress(ValueError, LookupError, TypeError):
        for entry in map(json.loads, log.splitlines()):
            index = entry["position"]["results"] - stored.results - 1
            if entry["conversation"] == stored.conversation and 0 <= index <= len(reports):
                reports[index:] = [_from_entry(entry, stored)]
    return reports


def _to_entry(report: ResultReport, bookmark: Bookmark) -> dict[str, Any]:
    return {
        "key": report.key,
        "prompted": report.prompted,
        "result": vars(report.result),
        "joined": report.joined,
        "maybe_joined": report.maybe_joined,
        "conversation": bookmark.conversation,
        "position": {name: getattr(bookmark, name) for name in POSITION},
    }


def _from_entry(entry: dict[str, Any], stored: Bookmark) -> ResultReport:
    position = {name: value for name, value in entry["position"].items() if name in POSITION}
    return ResultReport(
        entry["key"],
        entry["prompted"],
        result_from_note(entry["result"]),
        replace(stored, **position),
        entry["joined"],
        entry["maybe_joined"],
    )
