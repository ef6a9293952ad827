"""The storm's folder, and its own record of events, which owes nothing to the pool's store."""

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Entry = dict[str, Any]

TAG = re.compile(r"\{\{id:(t\d+)\}\}")
"""Each prompt begins with its turn id in this form. An echo leaves it out, as it does a directive,
so a notice that quotes an earlier reply is not taken for that reply's prompt."""
ECHOED_TAG = re.compile(r"#(t\d+)#")
"""Each prompt ends with its turn id in this form, which its echo keeps."""
MARKER = re.compile(rb"\{\{id:(t\d+)\}\}|s\d+ #(t\d+)#|file-of-(t\d+)\.txt")
HANDED_OVER = re.compile(r"<earlier_conversation>.*?</earlier_conversation>", re.DOTALL)
"""This is the history that the pool puts before a prompt, if the CLI does not have it."""


def marks(data: bytes) -> set[str]:
    """Return the turns whose prompt, echo or file is named in these bytes."""
    return {b"".join(groups).decode() for groups in MARKER.findall(data)}


class StormFolder:
    """The paths of one storm. Only what lies under `disk` is hit when the disk fills."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.disk = path / "disk"
        self.state_dir = self.disk / "state"
        self.home = self.disk / "home"
        self.work = path / "work"
        self.release = path / "release"
        self.archives = path / "archives"
        self.imports = path / "imports"
        self.locks = path / "locks"
        self.host_log = path / "host.log"
        self.journal = path / "journal.jsonl"
        self.overlaps = path / "overlaps"
        """This file gets a session's id whenever its CLI starts beside the last one's processes."""
        self.commands_run = path / "commands-run"
        """This file gets a turn's id whenever a real CLI runs that turn's shell command."""
        for folder in (self.disk, self.work, self.archives, self.locks):
            folder.mkdir()
        self.overlaps.touch()
        self.commands_run.touch()
        # The journal stays open, so that a host that is out of descriptors can still write to it.
        self.journal_fd = os.open(self.journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, what: str, **facts: object) -> None:
        """Append an entry. It has a line end on both sides, so a torn entry spoils no other."""
        entry = json.dumps({"what": what, "at": time.time(), **facts}, default=str)
        os.write(self.journal_fd, f"\n{entry}\n".encode())


class JsonLines:
    """Reads the whole lines that a file has gained, and skips those that are not JSON."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def read(self) -> Iterator[Entry]:
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                try:
                    yield json.loads(line)
                except ValueError:
                    continue
