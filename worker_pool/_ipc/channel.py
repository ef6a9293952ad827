"""One end of a pipe, written and read without ever blocking."""

import os
from typing import Any

from worker_pool._ipc.frames import Decoder, encode

CHUNK_BYTES = 64 * 1024
CHUNKS_PER_READ = 16
"""One call reads more than a pipe holds, but returns even if the writer never stops."""


def read_available(fd: int) -> tuple[bytes, bool]:
    """Return the bytes that a non-blocking descriptor holds now, and whether it has ended.

    An end that follows some bytes may be seen only by the next call.
    """
    data = b""
    try:
        for _ in range(CHUNKS_PER_READ):
            data += (chunk := os.read(fd, CHUNK_BYTES))
            if len(chunk) < CHUNK_BYTES:
                return data, not chunk
    except BlockingIOError:
        pass
    except ConnectionError:
        return data, True
    return data, False


class Backlog:
    """Buffers the bytes that a non-blocking descriptor has not accepted yet."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._unsent = bytearray()

    def __len__(self) -> int:
        return len(self._unsent)

    def write(self, data: bytes) -> None:
        self._unsent += data
        self.flush()

    def flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: os.write(self._fd, self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # The peer is gone. What it wrote can still be read.


class Channel:
    def __init__(self, fd: int, *, by_name: bool = False) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.backlog = Backlog(fd)
        self.ended = False
        self._decoder, self._by_name = Decoder(), by_name

    def send(self, *messages: object) -> None:
        self.backlog.write(b"".join(encode(one, by_name=self._by_name) for one in messages))

    def receive(self) -> list[Any]:
        data, self.ended = read_available(self.fd)
        return self._decoder.feed(data)
