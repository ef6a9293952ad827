"""Writes files durably, and whole or not at all. `tree` works in the folders that agents write."""

import fcntl
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, BinaryIO

AnyPath = str | os.PathLike[str]

CHUNK_BYTES = 1024 * 1024
SYNC_BYTES = 4 * CHUNK_BYTES
"""One large sync at the end would hold up the store's commits on the same disk."""

is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)
"""Whoever runs long work on a thread sets this, since nothing else can stop a thread."""


def raise_if_cancelled() -> None:
    if is_cancelled.get()():
        raise InterruptedError("the work was cancelled")


def sync(fd: int) -> None:
    """Put a file on disk. On macOS, `fsync` only hands it to the drive's cache."""
    if sys.platform == "darwin":
        with suppress(OSError):  # Some file systems can't do this.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def sync_file_system(fd: int) -> bool:
    """Put all of this file's file system on disk, or return False if that can't be relied on.

    Before Linux 5.8 `syncfs` hides failed writes, and FUSE does not pass it on to its server.
    """
    if sys.platform != "linux" or [*map(int, re.findall(r"\d+", os.uname().release)[:2])] < [5, 8]:
        return False
    device = os.fstat(fd).st_dev
    on_fuse = rf"(?m)^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - fuse"
    with open("/proc/self/mountinfo", "rb") as mounts:
        if re.search(on_fuse.encode(), mounts.read()):
            return False
    import ctypes

    if ctypes.CDLL(None, use_errno=True).syncfs(fd):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return True


class DurableFile(io.BufferedWriter):
    """A private file that is synced as it grows, and again when its `with` block ends.

    Unless it is `durable`, that last sync is left to the caller, who may have many files to sync.
    """

    def __init__(
        self,
        path: AnyPath,
        flags: int = os.O_EXCL,
        mode: int = 0o600,
        *,
        dir_fd: int | None = None,
        durable: bool = True,
    ) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flags, mode, dir_fd=dir_fd)
        super().__init__(io.FileIO(fd, "w"))
        self._unsynced_bytes, self._syncs_at_end = 0, durable

    def write(self, data: bytes) -> int:  # type: ignore[override]
        raise_if_cancelled()
        if self._unsynced_bytes >= SYNC_BYTES:
            self._sync()
        self._unsynced_bytes += len(data)
        return super().write(data)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._syncs_at_end:
                self._sync()
        finally:
            self.close()

    def _sync(self) -> None:
        self.flush()
        sync(self.fileno())
        self._unsynced_bytes = 0


@contextmanager
def replacing(path: AnyPath) -> Iterator[DurableFile]:
    """Yield a new file, which takes this path only once it is whole."""
    partial = partial_path(path)
    discard(partial)
    try:
        with DurableFile(partial) as file:
            yield file
        os.replace(partial, path)
    finally:
        discard(partial)
    sync_folder(os.path.dirname(path))


def partial_path(path: AnyPath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.partial")


def is_regular(path: AnyPath) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def open_regular(path: AnyPath) -> BinaryIO:
    """Open a file for reading. A link is refused, and a named pipe can't block the call."""
    return open(path, "rb", opener=lambda *_: os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK))


def copy_bytes(source: IO[bytes], target: DurableFile) -> None:
    while chunk := source.read(CHUNK_BYTES):
        target.write(chunk)


def discard(path: AnyPath) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def sync_folder(path: AnyPath) -> None:
    """Put the folder's list of names on disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)
