"""A session's lock file, and the notes that its holder leaves there for the next one."""

import fcntl
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from worker_pool._ipc.protocol import TurnResult
from worker_pool._system import processes
from worker_pool._system.processes import Process

TREE_VARIABLE = "WORKER_POOL_TREE"
"""Marks all that a session's CLI starts, so that it is found even with no ancestor left."""
NOTED_TEXT_CHARS = 300
"""Keeps the notes within one page. A longer text is left to the transcript."""


@dataclass
class LockNotes:
    """Kept as one line of JSON, since the next holder may be of a later release."""

    boot: str = field(default_factory=processes.boot_id)
    worker: list[Any] | None = None
    cli: list[Any] | None = None
    tree_alive: bool = False
    tree_mark: str | None = None
    """In a copy of the state folder it is another file's, and the processes are not ours."""
    written: str | None = None
    """The key of the last prompt that may have reached the CLI. Noted before it is written."""
    pasted: dict[str, Any] | None = None
    """How to find the last prompt that was pasted into an adopted terminal."""
    ending: dict[str, Any] | None = None
    """How that turn ended, as far as the transcript can't say."""


class SessionLock:
    def __init__(self, path: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        file = os.fstat(self._fd)
        self.tree_mark = f"{file.st_dev}:{file.st_ino}"
        self.notes = LockNotes()

    def try_take(self) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read(self) -> LockNotes | None:
        """The last holder's notes. None if there are none to be trusted."""
        notes = self.peek()
        return notes if notes and notes.boot == processes.boot_id() else None

    def peek(self) -> LockNotes | None:
        """The notes of whoever holds the lock now, and so is of this boot."""
        line = os.pread(self._fd, os.fstat(self._fd).st_size, 0).partition(b"\n")[0]
        with suppress(ValueError, TypeError):
            return LockNotes(**json.loads(line))
        return None

    def take_over(self, notes: LockNotes) -> None:
        """With the lock taken, end what the last holder left, and go on with these notes."""
        left = self.read()
        if left.tree_alive if left else os.fstat(self._fd).st_size:  # The mark needs no notes.
            ours = left if left and left.tree_mark == self.tree_mark else None
            cli = [Process(*ours.cli)] if ours and ours.cli else []
            if not processes.kill_all(lambda: cli + self.marked()):
                raise ChildProcessError("a process of the session's last CLI can't be ended")
        self.notes = replace(notes, tree_mark=self.tree_mark)
        self.note(worker=identity(processes.myself()), cli=None, tree_alive=False)

    def take_over_turn(self, key: str | None) -> bool:
        """Take over with the last holder's notes. Whether this prompt may have reached the CLI:
        with no notes to say otherwise, one that was dispatched may have."""
        self.take_over(self.read() or LockNotes(written=key))
        return key is not None and self.notes.written == key

    def marked(self) -> list[Process]:
        return processes.marked(TREE_VARIABLE, self.tree_mark)

    def note(self, **changes: Any) -> None:
        vars(self.notes).update(changes)
        # One write in place: a kill can't split it, and a full disk doesn't refuse it.
        os.pwrite(self._fd, json.dumps(vars(self.notes)).encode() + b"\n", 0)

    def note_result(self, ending: TurnResult) -> None:
        """For a host that dies before it has stored this: some endings leave no row."""
        if self.notes.ending and ending.outcome == "interrupted":
            # The worker noted why it would cut the turn off. The CLI knows only that it did.
            ending = replace(TurnResult(**self.notes.ending), usage=ending.usage)
        text = ending.text if len(ending.text) <= NOTED_TEXT_CHARS else ""
        message = ending.error_message[:NOTED_TEXT_CHARS]
        self.note(ending=vars(ending) | {"text": text, "error_message": message})


def identity(process: Process | None) -> list[Any] | None:
    return [process.pid, process.started] if process else None
