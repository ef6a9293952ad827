"""A session's lock file, which keeps a second worker out and carries notes for the next one."""

import errno
import fcntl
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from worker_pool._records import replace
from worker_pool._system import processes
from worker_pool._system.callers import TREE_VARIABLE, tree_mark
from worker_pool._system.processes import Process
from worker_pool._worker.notes import (
    LockNotes,
    decode_notes,
    encode_notes,
    process_from_note,
    process_to_note,
)


class SessionLock:
    def __init__(self, path: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.tree_mark = tree_mark(os.fstat(self._fd))
        self.notes = LockNotes()

    def try_take(self) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read(self) -> LockNotes | None:
        """Return the last holder's notes. They are not synced, so a reboot makes them void."""
        notes = self.peek()
        return notes if notes and notes.boot == processes.boot_id() else None

    def peek(self) -> LockNotes | None:
        """Return the notes of the worker that holds the lock now."""
        return decode_notes(os.pread(self._fd, os.fstat(self._fd).st_size, 0).partition(b"\n")[0])

    def take_over(self, notes: LockNotes) -> None:
        """With the lock taken, end the last holder's processes, and go on with these notes."""
        left = self.read()
        # Without notes, any use of the file may have left processes, and their mark finds them.
        if left.tree_alive if left else os.fstat(self._fd).st_size:
            ours = left and left.tree_mark == self.tree_mark
            cli = process_from_note(left.cli) if left and ours else None
            if not processes.kill_all(lambda: ([cli] if cli else []) + self.marked()):
                raise ChildProcessError("a process of the session's last CLI can't be ended")
        self.notes = replace(notes, tree_mark=self.tree_mark)
        self.note(worker=process_to_note(processes.myself()), cli=None, tree_alive=False)

    def take_over_turn(self, key: str | None, steers: Sequence[str] = ()) -> bool:
        """Take over with the last holder's notes, and return whether the CLI may have this prompt.

        Without notes, the prompt and all its steers may have reached the CLI.
        """
        self.take_over(self.read() or LockNotes(written=key, steers=dict.fromkeys(steers)))
        return key is not None and self.notes.written == key

    def marked(self) -> list[Process]:
        return processes.marked(TREE_VARIABLE, self.tree_mark)

    def note(self, **changes: Any) -> None:
        vars(self.notes).update(changes)
        # Within the file's first block, a kill can't split a write and a full disk allows it.
        line = encode_notes(self.notes)
        if os.pwrite(self._fd, line, 0) < len(line):
            raise OSError(errno.ENOSPC, "there is no room for the lock file's notes")
