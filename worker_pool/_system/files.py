"""Copies, links and removes files. An agent may control them, so no symbolic link is followed."""

import fcntl
import io
import os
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
COMPARED_BYTES = 4096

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


class DurableFile(io.BufferedWriter):
    """A private file that is synced as it grows, and again when its `with` block ends."""

    def __init__(self, path: AnyPath, flags: int = os.O_EXCL, mode: int = 0o600) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flags, mode)
        super().__init__(io.FileIO(fd, "w"))
        self._unsynced_bytes = 0

    def write(self, data: bytes) -> int:  # type: ignore[override]
        raise_if_cancelled()
        if self._unsynced_bytes >= SYNC_BYTES:
            self._sync()
        self._unsynced_bytes += len(data)
        return super().write(data)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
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
    remove(partial)
    try:
        with DurableFile(partial) as file:
            yield file
        os.replace(partial, path)
    finally:
        remove(partial)
    sync_folder(os.path.dirname(path))


def partial_path(path: AnyPath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.partial")


def is_regular(path: AnyPath) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def leads_out_of(folder: str | None, path: str) -> bool:
    """True if the path is written as one inside the folder, but a link on it leads elsewhere."""
    if folder is None:
        return False
    real = os.path.join(os.path.realpath(folder), "")
    is_written_inside = path.startswith((os.path.join(folder, ""), real))
    return is_written_inside and not os.path.join(os.path.realpath(path), "").startswith(real)


def open_regular(path: AnyPath) -> BinaryIO:
    """Open a file for reading. A link is refused, and a named pipe can't block the call."""
    return open(path, "rb", opener=lambda *_: os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK))


def walk(root: AnyPath) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the root and everything under it, each folder before its contents."""
    paths = [os.fspath(root)]
    while paths:
        raise_if_cancelled()
        path = paths.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path)
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                paths += (os.path.join(path, name) for name in sorted(os.listdir(path))[::-1])


def copy_bytes(source: IO[bytes], target: DurableFile) -> None:
    while chunk := source.read(CHUNK_BYTES):
        target.write(chunk)


def copy(source: AnyPath, target: AnyPath) -> None:
    """Copy a file, or every file in a folder, so that the two share nothing."""
    for original, duplicate in _file_pairs(source, target):
        with (
            suppress(FileNotFoundError),
            open_regular(original) as reader,
            DurableFile(duplicate, os.O_TRUNC) as writer,
        ):
            copy_bytes(reader, writer)


def mirror(source: AnyPath, target: AnyPath) -> None:
    """Bring the target up to date with a file, or with every file in a folder.

    A hard link costs nothing. Where there can be none, only what was appended is copied.
    """
    for original, duplicate in _file_pairs(source, target):
        with suppress(FileNotFoundError):
            if not _link(original, duplicate):
                _copy_what_is_new(original, duplicate)


def remove(path: AnyPath) -> None:
    """Remove a file, a link, or a folder with its contents. A missing one is no error."""
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
        return
    for folder, status in walk(path):
        # Some tools make their folders read-only, as Go does with its module cache.
        if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, stat.S_IRWXU)
    import shutil  # At the top, this would load three compression libraries into every worker.

    shutil.rmtree(path)


def erase(path: AnyPath) -> None:
    """Remove the path, and free its large files in steps. A reader sees those files shrink.

    Freeing hundreds of megabytes at once holds up the store's commits on the same disk.
    """
    with suppress(OSError):  # `remove` mends the cause, or reports it.
        for file, status in walk(path):
            if stat.S_ISREG(status.st_mode) and status.st_size > SYNC_BYTES:
                _remove_in_steps(file)
    remove(path)


def sync_folder(path: AnyPath) -> None:
    """Put the folder's list of names on disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def sync_folders_under(root: AnyPath) -> None:
    for path, status in walk(root):
        if stat.S_ISDIR(status.st_mode):
            sync_folder(path)


def _remove_in_steps(path: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.unlink(path)
        status = os.fstat(fd)
        if status.st_nlink == 0:  # Otherwise the data still belongs to another name.
            # A sparse file can be far larger than the disk, so the steps follow its blocks.
            steps = status.st_blocks * 512 // SYNC_BYTES
            for left in reversed(range(steps)):
                raise_if_cancelled()
                os.ftruncate(fd, status.st_size * left // steps)
    finally:
        os.close(fd)


def _file_pairs(source: AnyPath, target: AnyPath) -> Iterator[tuple[str, str]]:
    """Yield each regular file of the source with its path in the target, whose folder is made."""
    for path, status in walk(source):
        if stat.S_ISREG(status.st_mode):
            duplicate = os.fspath(target) + path.removeprefix(os.fspath(source))
            os.makedirs(os.path.dirname(duplicate), mode=0o700, exist_ok=True)
            yield path, duplicate


def _link(original: str, duplicate: str) -> bool:
    """Return False if the two can't be linked, as when they are on different file systems."""
    if is_regular(duplicate) and os.path.samestat(os.lstat(original), os.lstat(duplicate)):
        return True
    partial = partial_path(duplicate)
    remove(partial)
    try:
        os.link(original, partial, follow_symlinks=False)
    except OSError:
        return False
    os.replace(partial, duplicate)
    return True


def _copy_what_is_new(original: str, duplicate: str) -> None:
    with open_regular(original) as reader:
        shared_bytes = _shared_prefix_bytes(reader, duplicate)
        if shared_bytes and shared_bytes == os.fstat(reader.fileno()).st_size:
            return
        reader.seek(shared_bytes)
        target = DurableFile(duplicate, os.O_APPEND) if shared_bytes else replacing(duplicate)
        with target as writer:
            copy_bytes(reader, writer)


def _shared_prefix_bytes(original: BinaryIO, duplicate: str) -> int:
    """Return the duplicate's size if the original starts with it, judged by its two ends, or 0."""
    if not is_regular(duplicate):
        return 0
    with open_regular(duplicate) as file:
        size = os.fstat(file.fileno()).st_size
        count = min(size, COMPARED_BYTES)
        same = all(
            os.pread(file.fileno(), count, offset) == os.pread(original.fileno(), count, offset)
            for offset in (0, size - count)
        )
    return size if same else 0
