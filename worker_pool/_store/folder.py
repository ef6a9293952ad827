"""The state folder: its layout, and the lock that keeps a second pool out."""

import fcntl
import glob
import hashlib
import os
import time
from pathlib import Path

from worker_pool._errors import PoolLocked, StoreError

LOCK_TRIES = 5
"""One try is not enough: the command line takes the lock briefly to see if a pool is running."""


_held: set["Folder"] = set()


class Folder:
    """The paths in one state folder, and this process's lock on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = path / "pool.db"
        self.old_store = path / "before-upgrade.db"
        self.reserve = path / "reserve"
        self.transcripts = path / "transcripts"
        self.transcripts_glob = f"{glob.escape(str(self.transcripts))}/"
        """How the pattern of each transcript in this folder begins."""
        self.gateway_records = path / "gateways" / "records"
        self.gateway_files = path / "gateways" / "files"
        """Files that agents are handing over, until the pool has queued its own copies."""
        self.cluster = path / "cluster"
        """A node's own files. The pool neither reads nor copies them."""
        self.template_log = path / "template.log"
        self._lock_fd: int | None = None

    def session_lock(self, number: int) -> Path:
        return self.path / "locks" / f"{number}.lock"

    def session_files(self, number: int) -> Path:
        """The folder of one session's files, which `delete`, `export` and `backup` take whole.

        Whoever writes a file in it creates the folders. Its path changes when the state folder
        moves or the session is imported, so the store holds only names that are relative to it.
        """
        return self.path / "sessions" / str(number)

    def inbox(self, number: int) -> Path:
        """The folder of the files that came with the session's prompts."""
        return self.session_files(number) / "inbox"

    def outgoing(self, number: int) -> Path:
        """The folder of the files that the session sends."""
        return self.session_files(number) / "outgoing"

    def transcript_copies(self, number: int) -> Path:
        """The folder of the pool's own link or copy of each of the session's transcripts."""
        return self.session_files(number) / "transcripts"

    def transcript_copy(self, number: int, conversation: str) -> Path:
        """The folder of one conversation's copy. A CLI may use any text as a conversation's id."""
        return (
            self.transcript_copies(number) / hashlib.sha256(conversation.encode()).hexdigest()[:16]
        )

    def agent_data(self, driver: str) -> Path:
        return self.transcripts / driver

    def lock(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
            fd = os.open(self.path / "pool.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StoreError(f"{self.path} can't be the state folder: {error.strerror}") from error
        for _ in range(LOCK_TRIES):
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)
            else:
                self._lock_fd = fd
                _held.add(self)
                return
        os.close(fd)
        raise PoolLocked(f"another pool has {self.path} open: close it, or use another state_dir")

    def unlock(self) -> None:
        if self._lock_fd is not None:
            # Closing the file would not free the lock while a child of the host shares it.
            fcntl.flock(self._lock_fd, fcntl.LOCK_UN)
            self.close_lock()

    def close_lock(self) -> None:
        _held.discard(self)
        fd, self._lock_fd = self._lock_fd, None
        if fd is not None:
            os.close(fd)

    def record_clean_close(self) -> None:
        """Record the store's size and change time, so that the next open can skip its check."""
        assert self._lock_fd is not None
        os.pwrite(self._lock_fd, self._stamp(), 0)

    def is_unchanged_since_close(self) -> bool:
        assert self._lock_fd is not None
        stamp = self._stamp()
        return os.pread(self._lock_fd, len(stamp), 0) == stamp

    def was_ever_closed(self) -> bool:
        assert self._lock_fd is not None
        return os.fstat(self._lock_fd).st_size > 0

    def _stamp(self) -> bytes:
        stat = self.store.stat()
        return f"{stat.st_size:20} {stat.st_ctime_ns:20}\n".encode()


def _close_inherited_locks() -> None:
    """A child that the host forks may outlive it, and must not keep the next pool out."""
    for folder in list(_held):
        folder.close_lock()


os.register_at_fork(after_in_child=_close_inherited_locks)
