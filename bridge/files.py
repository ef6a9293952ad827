"""Opens the files that an agent can write, and so can replace with a link or a named pipe."""

import errno
import os
import stat
from contextlib import suppress
from typing import BinaryIO

FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
MAX_SMALL_BYTES = 1024 * 1024


def open_plain(path: str, *, writes: bool = False) -> BinaryIO:
    """Open a regular file to which no link leads. Anything else raises `FileNotFoundError`."""
    *folders, name = os.path.abspath(path).split("/")
    fd = os.open("/", FOLDER)
    try:
        for folder in filter(None, folders):
            fd = _step(fd, folder, FOLDER)
        fd = _step(fd, name, (os.O_RDWR if writes else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK)
        if stat.S_ISREG(os.fstat(fd).st_mode):
            return open(fd, "r+b" if writes else "rb")
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EISDIR):
            os.close(fd)
            raise
    os.close(fd)
    raise FileNotFoundError(errno.ENOENT, "No such regular file", path)


class HeldFile:
    """Opens a plain file once, and not at each read, since `open_plain` walks the whole path.

    No other file can have the inode of one that is open, so a path with that inode leads to it.
    """

    def __init__(self) -> None:
        self._fd: int | None = None

    def __del__(self) -> None:
        self._close()

    def __deepcopy__(self, _: object) -> "HeldFile":
        return HeldFile()

    def descriptor(self, path: str) -> int:
        """Return a descriptor of the file that is at the path now, or raise like `open_plain`."""
        with suppress(OSError):
            if self._fd is not None and os.path.samestat(os.lstat(path), os.fstat(self._fd)):
                return self._fd
        self._close()
        with open_plain(path) as file:
            self._fd = os.dup(file.fileno())
        return self._fd

    def _close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)


def plain_size(path: str) -> int | None:
    """Return the size of a file that `open_plain` would open, and None for any other path."""
    try:
        with open_plain(path) as file:
            return os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        return None


def read_small(path: str) -> bytes:
    """Return the contents of a file of settings, or nothing if it is not plain or is huge."""
    with suppress(OSError), open_plain(path) as file:
        if os.fstat(file.fileno()).st_size <= MAX_SMALL_BYTES:
            return file.read(MAX_SMALL_BYTES)
    return b""


def _step(folder: int, name: str, flags: int) -> int:
    fd = os.open(name, flags, dir_fd=folder)
    os.close(folder)
    return fd
