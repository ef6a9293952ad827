"""Turns messages into length-prefixed msgpack frames, and bytes back into messages."""

import struct
from dataclasses import is_dataclass
from typing import Any

import msgpack

from worker_pool._ipc import protocol

HEADER = struct.Struct("!I")
TYPES: list[Any] = [kind for kind in vars(protocol).values() if is_dataclass(kind)]
CODES = {kind: code for code, kind in enumerate(TYPES)}
# Paths and variables need not be UTF-8, and Python holds such bytes as lone surrogates.
UNICODE_ERRORS = "surrogatepass"


def encode(message: object) -> bytes:
    body = _pack(message)
    return HEADER.pack(len(body)) + body


class Decoder:
    """A frame that its sender never finished stays in the buffer, and is never seen."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        self._buffer += data
        decoded = []
        while len(self._buffer) >= HEADER.size:
            end = HEADER.size + HEADER.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            decoded.append(_unpack(self._buffer[HEADER.size : end]))
            del self._buffer[:end]
        return decoded


def _pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_to_extension, unicode_errors=UNICODE_ERRORS)
    return packed


def _unpack(data: bytes | bytearray) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_extension, unicode_errors=UNICODE_ERRORS)


def _to_extension(message: object) -> msgpack.ExtType:
    return msgpack.ExtType(CODES[type(message)], _pack(list(vars(message).values())))


def _from_extension(code: int, data: bytes) -> Any:
    return TYPES[code](*_unpack(data))
