"""Works in a folder that an agent can write, so that nothing it leaves there can mislead the pool.

Every step goes from one folder's descriptor to the next, and follows no link. So a link can't lead
out of the tree even if it appears in mid-work, a named pipe can't block, and no depth is too great.
"""

import errno
import fnmatch
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import BinaryIO, Self

from worker_pool._system.files import (
    SYNC_BYTES,
    AnyPath,
    DurableFile,
    partial_path,
    raise_if_cancelled,
    sync,
    sync_file_system,
)

FOLDER = os.O_RDONLY | os.O_DIRECTORY
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG)
MAX_WALKED_BYTES = 32 * 1024
"""A walk enters no folder with a longer path. `remove` needs no paths, and has no limit."""
FEW_PATHS = 100
"""So many are synced one by one, as a sync of the file system also waits for others' writes."""


class Tree:
    """Each path is relative to the root. A link on its way counts as if nothing were there."""

    def __init__(self, root: AnyPath) -> None:
        self.root = os.fspath(root)
        self._root_fd = _open_folder(self.root, None, follow=True)
        self._fd = os.dup(self._root_fd)
        """The folder that was last used. Only it is open, however deep it lies."""
        self._names: list[str] = []
        self._parents: list[os.stat_result] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)
        os.close(self._root_fd)

    def status(self, path: str) -> os.stat_result | None:
        with missing_ok():
            return os.lstat(self._reach(path), dir_fd=self._fd)
        return None

    def link_target(self, path: str) -> str | None:
        with suppress(OSError):
            return os.readlink(self._reach(path), dir_fd=self._fd)
        return None

    def open(self, path: str) -> BinaryIO:
        """Open a regular file for reading. Anything else raises `FileNotFoundError`."""
        with missing_ok():
            name = self._reach(path)
            if stat.S_ISREG(os.lstat(name, dir_fd=self._fd).st_mode):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                fd = _open_as_owner(name, flags, self._fd, stat.S_IRUSR)
                if stat.S_ISREG(os.fstat(fd).st_mode):
                    return open(fd, "rb")
                os.close(fd)
        raise FileNotFoundError(errno.ENOENT, "there is no such regular file", path)

    def read(self, path: str, max_bytes: int) -> bytes | None:
        """Return a file's contents, or None if there is no regular file, or it is too large."""
        with suppress(FileNotFoundError), self.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            return file.read(size) if size <= max_bytes else None
        return None

    def create(self, path: str, mode: int = 0o600, *, durable: bool = True) -> DurableFile:
        """Make a new file, and the folders above it. Raise `FileExistsError` if it is there."""
        name = self._reach(path, create=True)
        return DurableFile(name, mode=mode, dir_fd=self._fd, durable=durable)

    @contextmanager
    def replacing(self, path: str, *, durable: bool = True) -> Iterator[DurableFile]:
        """Yield a new file, which takes this path only once it is whole."""
        self.remove(partial := partial_path(path))
        with self.create(partial, durable=durable) as file:
            yield file
        if (old := self.status(path)) and stat.S_ISDIR(old.st_mode):
            self.remove(path)
        self.rename(partial, path)
        if durable:
            sync(self._fd)

    def truncate(self, path: str, size: int) -> None:
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(_open_as_owner(self._reach(path), flags, self._fd, stat.S_IWUSR), "wb") as file:
            file.truncate(size)
            sync(file.fileno())

    def make_folder(self, path: str, mode: int = 0o700) -> None:
        self._go(split(path), create=True)
        os.fchmod(self._fd, mode)

    def clear_way_to(self, path: str) -> None:
        """Make the folders above this path, in place of any link or file that is in the way."""
        *folders, _ = split(path)
        with missing_ok():
            self._go(folders, create=True)
            return
        os.unlink(folders[len(self._names)], dir_fd=self._fd)
        self._go(folders, create=True)

    def link(self, path: str, target: str) -> None:
        os.symlink(target, self._reach(path, create=True), dir_fd=self._fd)

    def rename(self, old: str, new: str) -> None:
        old_name = self._reach(old)
        source = os.dup(self._fd)
        try:
            new_name = self._reach(new, create=True)
            os.rename(old_name, new_name, src_dir_fd=source, dst_dir_fd=self._fd)
        finally:
            os.close(source)

    def names(self, path: str) -> list[str]:
        """Return what a folder holds. The root's path is empty."""
        with missing_ok():
            self._go(split(path) if path else [], create=False)
            return sorted(os.listdir(self._fd))
        return []

    def glob(self, pattern: str) -> list[str]:
        found = [""]
        for part in split(pattern):
            found = [
                os.path.join(folder, name)
                for folder in found
                for name in fnmatch.filter(self.names(folder), part)
            ]
        return found

    def walk(
        self, start: str = "", skip: Callable[[str], bool] = lambda _: False
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each path with its status, a folder before its contents. The root is left out."""
        paths = [start] if start else self.names("")[::-1]
        while paths:
            raise_if_cancelled()
            if not skip(path := paths.pop()) and (status := self.status(path)):
                yield path, status
                if stat.S_ISDIR(status.st_mode) and len(os.fsencode(path)) < MAX_WALKED_BYTES:
                    paths += (f"{path}/{name}" for name in self.names(path)[::-1])

    def sync(self) -> None:
        """Put every file and folder on disk. That is far quicker at the end than one by one."""
        is_large = any(islice(self.walk(), FEW_PATHS, None))
        if not (is_large and sync_file_system(self._root_fd)):
            for path, status in self.walk():
                if stat.S_ISREG(status.st_mode):
                    with self.open(path) as file:
                        os.fsync(file.fileno())
                elif stat.S_ISDIR(status.st_mode):
                    self._go(split(path), create=False)
                    os.fsync(self._fd)
        sync(self._root_fd)  # On macOS this empties the drive's cache, once for them all.

    def remove(self, path: str) -> None:
        """Remove a file, a link, or a folder with its contents. A missing one is no error."""
        if not self.status(path):
            return
        unvisited = [[self._reach(path)]]  # For each folder on the way down, the names left in it.
        while unvisited[-1] or len(unvisited) > 1:
            raise_if_cancelled()
            if not unvisited[-1]:
                unvisited.pop()
                emptied = self._leave()
                os.rmdir(emptied, dir_fd=self._fd)
            elif not self._unlink(name := unvisited[-1].pop()):
                self._enter(name)
                # Some tools make their folders read-only, as Go does with its module cache.
                if os.fstat(self._fd).st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.fchmod(self._fd, stat.S_IRWXU)
                unvisited.append(os.listdir(self._fd))

    def _unlink(self, name: str) -> bool:
        """Return False for a folder."""
        with suppress(FileNotFoundError):
            status = os.lstat(name, dir_fd=self._fd)
            if stat.S_ISDIR(status.st_mode):
                return False
            if stat.S_ISREG(status.st_mode) and status.st_blocks * 512 > SYNC_BYTES:
                self._unlink_in_steps(name)
            os.unlink(name, dir_fd=self._fd)
        return True

    def _unlink_in_steps(self, name: str) -> None:
        """Freeing hundreds of megabytes at once holds up the store's commits on the same disk."""
        try:
            fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._fd)
        except OSError:  # It is read-only, or is a program that is running.
            return
        try:
            os.unlink(name, dir_fd=self._fd)
            status = os.fstat(fd)
            # With a link left, the data still belongs to that other name.
            steps = 0 if status.st_nlink else status.st_blocks * 512 // SYNC_BYTES
            for left in reversed(range(steps)):
                raise_if_cancelled()
                os.ftruncate(fd, status.st_size * left // steps)
        finally:
            os.close(fd)

    def _reach(self, path: str, *, create: bool = False) -> str:
        """Go to the folder that holds this path, and return the path's last name."""
        *folders, name = split(path)
        self._go(folders, create=create)
        return name

    def _go(self, names: list[str], *, create: bool) -> None:
        with suppress(FileNotFoundError):  # The way back was lost, so it begins at the root.
            while self._names != names[: len(self._names)]:
                self._leave()
        for name in names[len(self._names) :]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=self._fd)
            self._enter(name)

    def _enter(self, name: str) -> None:
        child = _open_folder(name, self._fd, follow=False)
        self._parents.append(os.fstat(self._fd))
        self._names.append(name)
        self._switch_to(child)

    def _leave(self) -> str:
        """Go up, and return the name of the folder that was left."""
        name, parent = self._names.pop(), self._parents.pop()
        with suppress(OSError):
            self._switch_to(os.open("..", FOLDER, dir_fd=self._fd))
        if not os.path.samestat(parent, os.fstat(self._fd)):
            self._names, self._parents = [], []
            self._switch_to(os.dup(self._root_fd))
            raise FileNotFoundError(errno.ENOENT, "a folder was moved while it was in use", name)
        return name

    def _switch_to(self, fd: int) -> None:
        os.close(self._fd)
        self._fd = fd


def remove(path: AnyPath) -> None:
    """Remove a file, a link, or a folder with its contents. A missing one is no error."""
    if os.path.lexists(path):
        folder, name = os.path.split(os.path.abspath(path))
        with Tree(folder) as tree:
            tree.remove(name)


def split(path: str) -> list[str]:
    """Return the parts of a relative path. Raise `ValueError` if it could leave its folder."""
    parts = path.split("/")
    if not {"", ".", ".."}.isdisjoint(parts):
        raise ValueError("a path in it leaves its folder")
    return parts


@contextmanager
def missing_ok() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NOT_THERE:
            raise


def _open_folder(name: str, parent: int | None, *, follow: bool) -> int:
    fd = _open_as_owner(name, FOLDER if follow else FOLDER | os.O_NOFOLLOW, parent, stat.S_IRWXU)
    if not (mode := os.fstat(fd).st_mode) & stat.S_IXUSR:
        with suppress(OSError):
            os.fchmod(fd, stat.S_IMODE(mode) | stat.S_IXUSR)
    return fd


def _open_as_owner(name: str, flags: int, parent: int | None, needed: int) -> int:
    """An agent may have taken its own rights away, which must not stop a backup or a delete."""
    try:
        return os.open(name, flags, dir_fd=parent)
    except PermissionError:
        mode = stat.S_IMODE(os.lstat(name, dir_fd=parent).st_mode)
        with suppress(NotImplementedError, ValueError):  # It has become a link.
            os.chmod(name, mode | needed, dir_fd=parent, follow_symlinks=False)
        return os.open(name, flags, dir_fd=parent)
