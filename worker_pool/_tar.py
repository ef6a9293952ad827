"""Reads a gzipped tar from outside, in memory and time that its size on disk bounds."""

import gzip
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

MAX_HEADER_BYTES = 64 * 1024
"""`tarfile` reads a long name, a pax header or a sparse map whole, whatever size that claims."""
MAX_EXPANSION = 300
"""`export` compresses nothing better than 230 to 1, not even zeros."""
SMALL_BYTES = 16 * 1024 * 1024
"""An archive may unpack to this much more, since another tool may compress it better."""
MAX_MANIFEST_BYTES = 16 * 1024 * 1024
CHUNK_BYTES = 1024 * 1024


class _Stream:
    """Raises `ValueError` rather than read past `end`.

    It counts its own position, since `tarfile` asks so often that `gzip` would take longer to tell
    it than to decompress.
    """

    def __init__(self, file: gzip.GzipFile) -> None:
        self.end, self.problem = 0, ""
        self._file, self._position = file, 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if 0 < position - self._position <= tarfile.BLOCKSIZE:
            self._position += len(self._file.read(position - self._position))
        elif position != self._position:
            self._position = self._file.seek(position)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.end - self._position:
            raise ValueError(self.problem)
        data = self._file.read(size)
        self._position += len(data)
        return data


class Reader(tarfile.TarFile):
    """Reads the members once and in order, with `next`. A bomb raises `ValueError`."""

    def __init__(self, stream: _Stream, packed_bytes: int) -> None:
        self._stream, self._max_bytes = stream, SMALL_BYTES + MAX_EXPANSION * packed_bytes
        super().__init__(fileobj=cast(IO[bytes], stream))

    def next(self) -> tarfile.TarInfo | None:
        stream = self._stream
        stream.end = self.offset + MAX_HEADER_BYTES
        stream.problem = f"a member's header has more than {MAX_HEADER_BYTES:,} bytes"
        member = super().next()
        stream.end = self._max_bytes
        stream.problem = f"it unpacks to more than {MAX_EXPANSION} times its size"
        if self.offset > self._max_bytes:  # This is where the member's contents end.
            raise ValueError(stream.problem)
        if self.pax_headers or (member and (member.issparse() or member.size < 0)):
            raise ValueError("it has a global header, a sparse file or a negative size")
        # `TarFile` would keep every member, and a folder may have millions.
        self.members.clear()  # type: ignore[attr-defined]
        return member

    def chunks(self, member: tarfile.TarInfo) -> Iterator[bytes]:
        """Yield the contents of the member that `next` has just returned."""
        if not member.isreg():
            raise ValueError(f"its member {member.name!r} is a link or a device")
        self._stream.seek(member.offset_data)
        for start in range(0, member.size, CHUNK_BYTES):
            size = min(CHUNK_BYTES, member.size - start)
            if len(chunk := self._stream.read(size)) < size:
                raise ValueError(f"its member {member.name!r} is cut short")
            yield chunk

    def read_on(self) -> bool:
        """Read some of what follows the last member. At the end, gzip checks its checksum."""
        return bool(self._stream.read(CHUNK_BYTES))


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Reader]:
    with gzip.GzipFile(path) as file, Reader(_Stream(file), os.path.getsize(path)) as tar:
        yield tar
