"""A file that a command reads with its own rights, so that the pool never opens the path."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from worker_pool._cli.text import CommandError

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class LocalFile:
    path: str
    size: int

    @classmethod
    def find(cls, path: str) -> "LocalFile":
        with _reading(path):
            found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            raise CommandError(f"the file {path!r} can't be read: it is not a regular file")
        return cls(path, found.st_size)

    @property
    def name(self) -> str:
        return os.path.basename(self.path).encode(errors="replace").decode()

    def chunks(self) -> Iterator[bytes]:
        """Yield exactly `size` bytes, even of a file that is still growing."""
        with _reading(self.path), open(self.path, "rb") as file:
            left = self.size
            while left:
                if not (chunk := file.read(min(left, CHUNK_BYTES))):
                    raise CommandError(f"the file {self.path!r} shrank while it was being read")
                left -= len(chunk)
                yield chunk


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"the file {path!r} can't be read: {error.strerror}") from None
