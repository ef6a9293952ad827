"""Makes one call through the session's gateway. `_gateway_protocol` describes the steps."""

import errno
import json
import os
import select
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from worker_pool._cli.client import ErrorResponse, Json, Unreachable
from worker_pool._cli.text import CommandError
from worker_pool._gateway_protocol import CALLS, GatewayRequest

POLL_S = 0.005
CHUNK_BYTES = 1 << 16


def call(
    folder: Path, code: str, request: GatewayRequest, contents: Iterable[bytes], timeout_s: float
) -> Json:
    """Make the call, where `contents` yields the bytes of the request's files."""
    deadline = time.monotonic() + timeout_s
    with ExitStack() as stack:
        try:
            to_host, from_host = _connect(folder, stack, deadline)
        except OSError as error:
            raise CommandError(_why_closed(folder, error)) from None
        try:
            with suppress(BrokenPipeError):  # The host has refused early, and its answer says why.
                _write(to_host, chain([request.encode(code)], contents), deadline)
            answer: Json = json.loads(_read(from_host, deadline))
        except TimeoutError:
            raise Unreachable(f"the pool did not answer within {timeout_s:g} s") from None
        except ValueError:
            raise Unreachable("the pool stopped before it answered") from None
    if "error" in answer:
        raise ErrorResponse(answer)
    return answer


def _connect(folder: Path, stack: ExitStack, deadline: float) -> tuple[int, int]:
    def open_pipe(name: str, mode: int) -> int:
        fd = os.open(folder / name, mode | os.O_NONBLOCK)
        stack.callback(os.close, fd)
        return fd

    call_id = uuid.uuid4().hex
    _write(open_pipe(CALLS, os.O_WRONLY), [f"{call_id}\n".encode()], deadline)
    while time.monotonic() < deadline:
        try:
            return open_pipe(f"{call_id}.in", os.O_WRONLY), open_pipe(f"{call_id}.out", os.O_RDONLY)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENXIO):
                raise
        # This open fails once the host is gone, which ends the wait.
        os.close(os.open(folder / CALLS, os.O_WRONLY | os.O_NONBLOCK))
        time.sleep(POLL_S)
    raise TimeoutError


def _why_closed(folder: Path, error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "nothing was done, as the pool is too busy or is hung"
    if error.errno in (errno.ENXIO, errno.EPIPE):
        return "nothing was done, as no pool is running now. Your turn's answer will still be sent"
    return f"nothing was done, as {folder} can't be used ({error.strerror}): a sandbox must show it"


def _write(fd: int, chunks: Iterable[bytes], deadline: float) -> None:
    for chunk in chunks:
        unwritten = memoryview(chunk)
        while unwritten:
            _wait([], [fd], deadline)
            with suppress(BlockingIOError):
                unwritten = unwritten[os.write(fd, unwritten) :]


def _read(fd: int, deadline: float) -> bytes:
    """Read one line, or as much of it as came before the pipe closed."""
    data = bytearray()
    while not data.endswith(b"\n"):
        try:
            if not (chunk := os.read(fd, CHUNK_BYTES)):
                break
            data += chunk
        except BlockingIOError:
            _wait([fd], [], deadline)
    return bytes(data)


def _wait(readers: list[int], writers: list[int], deadline: float) -> None:
    if not any(select.select(readers, writers, [], max(0, deadline - time.monotonic()))):
        raise TimeoutError
