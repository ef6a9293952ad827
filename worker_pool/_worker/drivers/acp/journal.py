"""Writes a conversation's journal, whose format `bridge.formats.acp` describes."""

import json
import os
from contextlib import suppress

from bridge.tail import Row


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path
        self.output_copy = os.path.join(os.path.splitext(path)[0], "output")
        """The agent's raw output since its last prompt, which is written even with no worker."""

    def append(self, *rows: Row) -> None:
        """Append the rows, starting a new line if a kill or a full disk has torn the last one."""
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
        with open(self.path, "a+b", opener=_open_private) as file:
            if (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n":
                data = b"\n" + data
            file.write(data)

    def clear_output_copy(self) -> None:
        # Output that stays does no harm, since a replay tells it apart by its requests' ids.
        with suppress(OSError):
            os.truncate(self.output_copy, 0)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
