"""Turns messages into length-prefixed msgpack frames, and bytes back into messages.

A message is a msgpack extension. On the pipe to a host's own worker, its code says which message it
is, and its data lists the fields in order. An attached worker may be of another release, so there
the code is 127, and the data is the message's name and a map of its fields. A reader passes over a
name that it does not know, and a field that is missing has its default.
"""

import struct
import zlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import msgpack

from worker_pool._ipc import protocol

HEADER = struct.Struct("!I")
TYPES: list[Any] = [kind for kind in vars(protocol).values() if is_dataclass(kind)]
# `Hello` keeps the code 13 in every release, so that a host can read any worker's version.
TYPES.insert(13, TYPES.pop(TYPES.index(protocol.Hello)))
CODES = {kind: code for code, kind in enumerate(TYPES)}
FIELDS = [[field.name for field in fields(kind)] for kind in TYPES]
BY_NAME = 127
CODES_BY_NAME = {kind.__name__: code for kind, code in CODES.items()}
FRAME_ERRORS = (ValueError, TypeError, LookupError, msgpack.UnpackException)
"""What decoding raises for bytes that are no message."""
PROTOCOL_VERSION = zlib.crc32(repr((TYPES, FIELDS)).encode())
"""The version is derived from the messages, so that it changes whenever one of them does."""
# Paths and variables need not be UTF-8, and Python holds such bytes as lone surrogates.
UNICODE_ERRORS = "surrogatepass"
PACK_OPTIONS: dict[str, Any] = {"unicode_errors": UNICODE_ERRORS, "buf_size": 1024}
"""With msgpack's default buffer of 256 KB, every message would grow and shrink the heap."""


def encode(message: object, *, by_name: bool = False) -> bytes:
    body = _pack(message, _to_named if by_name else _to_extension)
    return HEADER.pack(len(body)) + body


class Decoder:
    """Yields only whole frames, so a sender that dies in mid-write gives no partial message."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        self._buffer += data
        decoded = []
        while len(self._buffer) >= HEADER.size:
            end = HEADER.size + HEADER.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            if message := _unpack(self._buffer[HEADER.size : end]):
                decoded.append(message)
            del self._buffer[:end]
        return decoded


def _pack(value: object, to_extension: Callable[[object], msgpack.ExtType]) -> bytes:
    packed: bytes = msgpack.packb(value, default=to_extension, **PACK_OPTIONS)
    return packed


def _unpack(data: bytes | bytearray) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_extension, unicode_errors=UNICODE_ERRORS)


def _to_extension(message: object) -> msgpack.ExtType:
    return msgpack.ExtType(CODES[type(message)], _pack([*vars(message).values()], _to_extension))


def _to_named(message: object) -> msgpack.ExtType:
    return msgpack.ExtType(BY_NAME, _pack([type(message).__name__, vars(message)], _to_named))


def _from_extension(code: int, data: bytes) -> Any:
    if code != BY_NAME:
        return TYPES[code](**dict(zip(FIELDS[code], _unpack(data), strict=False)))
    name, values = _unpack(data)
    if (known := CODES_BY_NAME.get(name)) is None:
        return None
    return TYPES[known](**{field: values[field] for field in FIELDS[known] if field in values})
