"""Makes one call through the session's gateway. `_gateway_protocol` describes the steps."""

import errno
import json
import os
import select
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from worker_pool._cli.client import ErrorResponse, Json, Unreachable
from worker_pool._cli.text import CommandError
from worker_pool._gateway_protocol import CALLS, CLOSING, GatewayRequest

POLL_S = 0.005
NEXT_HOST_POLL_S = 0.1
CHUNK_BYTES = 1 << 16


class _HostGone(Exception):
    pass


def call(
    folder: Path,
    code: str,
    request: GatewayRequest,
    contents: Callable[[], Iterable[bytes]],
    timeout_s: float,
) -> Json:
    """Make the call, once a host runs. `contents` gives the bytes of the request's files."""
    deadline, call_id, may_be_done = time.monotonic() + timeout_s, uuid.uuid4().hex, False
    while time.monotonic() < deadline:
        with ExitStack() as stack, suppress(_HostGone):
            try:
                to_host, from_host = _connect(folder, call_id, stack, deadline)
            except OSError as error:
                if error.errno in (errno.ENXIO, errno.EPIPE):
                    raise _HostGone from None
                if may_be_done:
                    break
                raise CommandError(_why_closed(folder, error)) from None
            may_be_done = True
            chunks = chain([request.encode(code)], contents())
            try:
                return _exchange(to_host, from_host, chunks, deadline)
            except TimeoutError:
                raise Unreachable(f"the pool did not answer within {timeout_s:g} s") from None
        time.sleep(NEXT_HOST_POLL_S)
    if may_be_done:
        raise Unreachable("the pool stopped before it answered")
    cause = f"no pool has run for {timeout_s:g} s"
    raise CommandError(f"nothing was done, as {cause}. Your turn's answer will still be sent")


def _exchange(to_host: int, from_host: int, chunks: Iterable[bytes], deadline: float) -> Json:
    with suppress(BrokenPipeError):  # The host has refused early, and its answer says why.
        _write(to_host, chunks, deadline)
    try:
        answer: Json = json.loads(_read(from_host, deadline))
    except ValueError:
        raise _HostGone from None
    if answer.get("error") == CLOSING:
        raise _HostGone
    if "error" in answer:
        raise ErrorResponse(answer)
    return answer


def _connect(folder: Path, call_id: str, stack: ExitStack, deadline: float) -> tuple[int, int]:
    def open_pipe(name: str, mode: int) -> int:
        fd = os.open(folder / name, mode | os.O_NONBLOCK)
        stack.callback(os.close, fd)
        return fd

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
