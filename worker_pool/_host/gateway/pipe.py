"""One end of a named pipe, on the event loop."""

import asyncio
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class NamedPipe:
    """A wait that lasts `timeout_s` raises `TimeoutError`, and the pipe's end raises `EOFError`."""

    def __init__(self, path: Path, mode: int, timeout_s: float | None) -> None:
        self._fd = os.open(path, mode | os.O_NONBLOCK | os.O_NOFOLLOW)
        self._timeout_s = timeout_s
        self._loop = asyncio.get_running_loop()
        found = os.fstat(self._fd)
        if not stat.S_ISFIFO(found.st_mode) or found.st_uid != os.geteuid():
            self.close()
            raise PermissionError(f"{path} is not the pool's own pipe")

    async def read_some(self, most: int) -> bytes:
        while True:
            # The wait comes first, since a pipe that has had no writer yet reads as ended.
            await self._wait(self._loop.add_reader, self._loop.remove_reader)
            with suppress(BlockingIOError):
                if data := os.read(self._fd, most):
                    return data
                raise EOFError

    async def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += await self.read_some(min(size - len(data), 1 << 16))
        return bytes(data)

    async def write(self, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            try:
                unwritten = unwritten[os.write(self._fd, unwritten) :]
            except BlockingIOError:
                await self._wait(self._loop.add_writer, self._loop.remove_writer)

    def close(self) -> None:
        os.close(self._fd)

    async def _wait(
        self, watch: Callable[[int, Callable[[], None]], None], unwatch: Callable[[int], object]
    ) -> None:
        ready = asyncio.Event()
        watch(self._fd, ready.set)
        try:
            async with asyncio.timeout(self._timeout_s):
                await ready.wait()
        finally:
            unwatch(self._fd)
