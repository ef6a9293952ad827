"""The state folder: its layout, and the lock that keeps a second pool out."""

import fcntl
import os
import time
from pathlib import Path

from worker_pool._errors import PoolLocked, StoreError
from worker_pool._store import homes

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
        self.real_path = Path(os.path.realpath(path))
        """An agent's paths begin with this one, since a sandbox and a CLI both resolve links."""
        self.sessions = self.real_path / "sessions"
        self.commands = self.real_path / "bin"
        self.logins = self.real_path / "logins"
        self.transcripts = path / "transcripts"
        """Where formats 1 and 2 kept the transcripts that they could choose a place for."""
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
        return self.sessions / str(number)

    def session_path(self, number: int) -> str:
        """The same as text, which is much quicker to make for a long listing."""
        return f"{self.sessions}/{number}"

    def inbox(self, number: int) -> Path:
        """The folder of the files that came with the session's prompts."""
        return self.session_files(number) / homes.INBOX

    def outgoing(self, number: int) -> Path:
        """The folder of the files that the session sends."""
        return self.session_files(number) / homes.OUTGOING

    def has_files(self, number: int) -> bool:
        return os.path.lexists(self.session_files(number))

    def home(self, number: int) -> Path:
        return self.session_files(number) / homes.HOME

    def cwd(self, number: int, stored: str) -> str:
        """A working folder inside the session's own is stored by its name, so that it can move."""
        return stored and os.path.join(self.session_path(number), stored)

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
