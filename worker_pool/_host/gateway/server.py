"""Serves the calls of one session's gateway. `_gateway_protocol` describes the steps."""

import asyncio
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from worker_pool import _gateway_protocol as protocol
from worker_pool._delivery import files
from worker_pool._errors import InvalidRequest, PoolClosed, PoolError, StoreError
from worker_pool._gateway_protocol import GatewayRequest
from worker_pool._host.gateway.pipe import NamedPipe
from worker_pool._store.folder import Folder
from worker_pool._tasks import Tasks

Perform = Callable[[str, GatewayRequest, list[Path]], Awaitable[dict[str, Any]]]

CALLS_AT_ONCE = 4
"""Further calls wait in the pipe, whose buffer bounds them."""
SILENCE_S = 20
"""A command that reads or writes nothing for this long is taken to be gone."""
CALL_LINE_BYTES = 33


class GatewayServer:
    def __init__(
        self,
        folder: Path,
        code_digest: str,
        *,
        session_id: str,
        state: Folder,
        max_file_bytes: int,
        perform: Perform,
        tasks: Tasks,
    ) -> None:
        self.folder = folder
        self._code_digest, self._session_id, self._state = code_digest, session_id, state
        self._max_file_bytes, self._perform, self._tasks = max_file_bytes, perform, tasks
        self._serving: set[str] = set()
        # The host is a writer too, or the pipe would report its end whenever a command exits.
        self._calls = NamedPipe(folder / protocol.CALLS, os.O_RDWR, None)
        self._accepting = tasks.spawn(self._accept())
        self._accepting.add_done_callback(lambda _: self._calls.close())

    def stop(self) -> None:
        """Take no more calls. Those under way go on to their end."""
        self._accepting.cancel()

    async def _accept(self) -> None:
        slots, unfinished = asyncio.Semaphore(CALLS_AT_ONCE), b""
        while True:
            *lines, rest = (unfinished + await self._calls.read_some(CALL_LINE_BYTES)).split(b"\n")
            unfinished = rest[-CALL_LINE_BYTES:]
            for line in lines:
                call_id = line.decode(errors="replace")
                # The pipe may still hold the first try of a call that is being repeated.
                if protocol.CALL_ID.fullmatch(call_id) and call_id not in self._serving:
                    await slots.acquire()
                    self._serving.add(call_id)
                    serving = self._tasks.spawn(self._serve(call_id))
                    serving.add_done_callback(lambda _: slots.release())

    async def _serve(self, call_id: str) -> None:
        # If the command goes away, or the pipes can't be made, there is nobody to tell.
        with suppress(OSError, EOFError), ExitStack() as stack:
            stack.callback(self._serving.remove, call_id)
            to_command = self._make_pipe(f"{call_id}.out", os.O_RDWR, stack)
            with ExitStack() as receiving:
                from_command = self._make_pipe(f"{call_id}.in", os.O_RDONLY, receiving)
                answer = await self._answer(call_id, from_command)
            await to_command.write(json.dumps(answer).encode() + b"\n")

    def _make_pipe(self, name: str, mode: int, stack: ExitStack) -> NamedPipe:
        path = self.folder / name
        path.unlink(missing_ok=True)  # A host that was killed during this call has left it.
        os.mkfifo(path, 0o600)
        stack.callback(path.unlink, missing_ok=True)
        pipe = NamedPipe(path, mode, SILENCE_S)
        stack.callback(pipe.close)
        return pipe

    async def _answer(self, call_id: str, pipe: NamedPipe) -> dict[str, Any]:
        received: list[Path] = []
        try:
            request = await self._read_request(pipe)
            for name, size in request.files:
                with _disk_errors():
                    self._state.gateway_files.mkdir(parents=True, exist_ok=True)
                    folder = tempfile.mkdtemp(dir=self._state.gateway_files)
                received.append(Path(folder, files.safe_name(name)))
                await _read_file(pipe, received[-1], size)
            return await self._perform(call_id, request, received)
        except PoolClosed as error:
            return {"error": protocol.CLOSING, "message": str(error)}
        except PoolError as error:
            return {"error": "refused", "message": str(error)}
        finally:
            for path in received:
                await asyncio.to_thread(shutil.rmtree, path.parent, ignore_errors=True)

    async def _read_request(self, pipe: NamedPipe) -> GatewayRequest:
        code, size = protocol.HEADER.unpack(await pipe.read(protocol.HEADER.size))
        if hashlib.sha256(code).hexdigest() != self._code_digest:
            raise InvalidRequest(f"{protocol.CODE_VARIABLE} is not the code of this gateway")
        if size > protocol.MAX_REQUEST_BYTES:
            raise InvalidRequest("the text is too long")
        try:
            request = GatewayRequest.decode(await pipe.read(size))
            same_pool = os.path.realpath(request.state_dir) == os.path.realpath(self._state.path)
        except (ValueError, TypeError, RecursionError):
            raise InvalidRequest("the command and the pool are of different versions") from None
        if not (same_pool and request.session_id == self._session_id):
            raise InvalidRequest("an agent can speak only in its own session")
        files.check([(name, b"") for name, _ in request.files])
        for name, size in request.files:
            if size > self._max_file_bytes:
                limit = f"max_file_bytes is {self._max_file_bytes:,}"
                raise InvalidRequest(f"the file {files.safe_name(name)!r} is too large: {limit}")
        return request


async def _read_file(pipe: NamedPipe, path: Path, size: int) -> None:
    def append(chunk: bytes) -> None:
        with _disk_errors(), open(path, "ab") as file:
            file.write(chunk)

    for start in range(0, size or 1, files.CHUNK_BYTES):
        await asyncio.to_thread(append, await pipe.read(min(files.CHUNK_BYTES, size - start)))


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"the pool can't store the file: {error.strerror}") from None
