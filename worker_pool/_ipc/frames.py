"""Turns messages into length-prefixed msgpack frames, and bytes back into messages."""

import struct
import zlib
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
PROTOCOL_VERSION = zlib.crc32(repr((TYPES, FIELDS)).encode())
"""The version is derived from the messages, so that it changes whenever one of them does."""
# Paths and variables need not be UTF-8, and Python holds such bytes as lone surrogates.
UNICODE_ERRORS = "surrogatepass"
PACK_OPTIONS: dict[str, Any] = {"unicode_errors": UNICODE_ERRORS, "buf_size": 1024}
"""With msgpack's default buffer of 256 KB, every message would grow and shrink the heap."""


def encode(message: object) -> bytes:
    body = _pack(message)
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
            decoded.append(_unpack(self._buffer[HEADER.size : end]))
            del self._buffer[:end]
        return decoded


def _pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_to_extension, **PACK_OPTIONS)
    return packed


def _unpack(data: bytes | bytearray) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_extension, unicode_errors=UNICODE_ERRORS)


def _to_extension(message: object) -> msgpack.ExtType:
    return msgpack.ExtType(CODES[type(message)], _pack(list(vars(message).values())))


def _from_extension(code: int, data: bytes) -> Any:
    return TYPES[code](**dict(zip(FIELDS[code], _unpack(data), strict=False)))
