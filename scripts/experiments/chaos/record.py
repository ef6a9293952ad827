"""The storm's own record of what happened, which owes nothing to the pool's store."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


@dataclass(frozen=True)
class Site:
    """The folder of one storm."""

    path: Path

    @property
    def state_dir(self) -> Path:
        return self.path / "state"

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def overlaps(self) -> Path:
        """Gets a session's id whenever its CLI starts beside something left by the last one."""
        return self.path / "overlaps"

    def note(self, what: str, **facts: object) -> None:
        # A line end on both sides, so that a line which a kill tears spoils no other.
        line = f"\n{json.dumps({'what': what, **facts})}\n"
        with open(self.journal, "ab", buffering=0) as journal:
            journal.write(line.encode())


class Follower:
    """Reads the lines that a file of JSON has gained."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def read(self) -> Iterator[Entry]:
        with open(self._path, "rb") as file:
            file.seek(self._offset, os.SEEK_SET)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                try:
                    yield json.loads(line)
                except ValueError:
                    continue
