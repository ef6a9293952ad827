"""Copies files from one `Tree` to another, also while an agent is writing them."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from worker_pool._system.files import CHUNK_BYTES, DurableFile
from worker_pool._system.tree import Tree

SQLITE_MAGIC = b"SQLite format 3\0"
SQLITE_LOGS = ("-wal", "-journal")
SQLITE_INDEX = "-shm"
WAL_HEADER_BYTES = 32
DATABASE_TRIES = 20

Span = tuple[int, int]
"""An offset in a file, and a length."""


def copy(
    source: Tree, old: str, target: Tree, new: str, skip: Callable[[str], bool] = lambda _: False
) -> None:
    """Copy a file or a folder, in place of any earlier copy. An empty path means the root.

    A link is copied as a link. Sockets, pipes and devices hold no data, and are left out.
    """
    companions: set[str] = set()
    for path, status in source.walk(old, lambda path: path in companions or skip(path)):
        duplicate = "/".join(filter(None, (new, path.removeprefix(old).lstrip("/"))))
        if stat.S_ISDIR(status.st_mode):
            target.make_folder(duplicate, 0o700 | status.st_mode & 0o777)
        elif link := stat.S_ISLNK(status.st_mode) and source.link_target(path):
            target.remove(duplicate)
            target.link(duplicate, link)
        elif stat.S_ISREG(status.st_mode) and _is_database(source, path):
            _copy_database(source, path, target, duplicate)
            companions.update(path + ending for ending in (*SQLITE_LOGS, SQLITE_INDEX))
        elif stat.S_ISREG(status.st_mode):
            _copy_file(source, path, target, duplicate)


def data_spans(file: BinaryIO, size: int, end: int = 0) -> Iterator[Span]:
    """Yield where a file has data after `end`. One with holes can be far larger than the disk."""
    while end < size:
        try:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = min(size, os.lseek(file.fileno(), start, os.SEEK_HOLE))
        except OSError as error:
            if error.errno != errno.ENXIO:  # That only says that no data follows.
                raise
            return
        if start < end:
            yield start, end - start


def copy_data(reader: BinaryIO, writer: DurableFile, start: int = 0) -> None:
    """Append the reader's file from this offset on, and leave its holes as holes."""
    size, shift = os.fstat(reader.fileno()).st_size, writer.tell() - start
    for first, length in data_spans(reader, size, start):
        for offset in range(first, first + length, CHUNK_BYTES):
            writer.seek(offset + shift)
            writer.write(
                os.pread(reader.fileno(), min(CHUNK_BYTES, first + length - offset), offset)
            )
    writer.truncate(size + shift)


def _copy_file(source: Tree, old: str, target: Tree, new: str) -> None:
    target.remove(new)
    with suppress(FileNotFoundError), source.open(old) as reader:
        status = os.fstat(reader.fileno())
        with target.create(new, 0o400 | status.st_mode & 0o777, durable=False) as writer:
            copy_data(reader, writer)
            os.utime(writer.fileno(), (status.st_mtime, status.st_mtime))


def _is_database(tree: Tree, path: str) -> bool:
    return _head(tree, path, len(SQLITE_MAGIC)) == SQLITE_MAGIC


def _copy_database(source: Tree, old: str, target: Tree, new: str) -> None:
    """Copy an SQLite file and then its log, as a crash at one moment would have left them.

    A page that changes in the file meanwhile comes from the log, so the log's copy has it too,
    unless the log has begun again. With no log, the file must not have changed at all.
    """

    def version() -> object:
        if header := _head(source, f"{old}-wal", WAL_HEADER_BYTES):
            return header
        return (status := source.status(old)) and (status.st_mtime_ns, status.st_size)

    for _ in range(DATABASE_TRIES):
        before = version()
        for ending in ("", *SQLITE_LOGS):
            _copy_file(source, old + ending, target, new + ending)
        if version() == before:
            return


def _head(tree: Tree, path: str, size: int) -> bytes:
    with suppress(FileNotFoundError), tree.open(path) as file:
        return os.pread(file.fileno(), size, 0)
    return b""
