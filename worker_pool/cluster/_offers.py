"""Passes files and large bodies from one process to another, with nothing stored in NATS.

The sender offers a file under a name, and the receiver asks for it a chunk at a time. So a full
JetStream stops no call, a process that dies leaves nothing behind, and no link is flooded.
"""

import asyncio
import io
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import nats.errors
from nats.aio.msg import Msg

from worker_pool.cluster._connection import CHUNK_BYTES, CHUNK_TIMEOUT_S, Connection, Unavailable

MAX_INLINE_BYTES = 4 * CHUNK_BYTES
MAX_IDLE_S = 60
"""An offer that its sender does not withdraw ends when nobody has read it for this long."""
CHUNK, GONE, DONE = b"+", b"-", b"done"


@dataclass
class _Offer:
    file: IO[bytes]
    is_held: bool
    timer: asyncio.TimerHandle | None = None


class Offers:
    """A name is the last part of the subject on which the sender answers."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._id = connection, uuid.uuid4().hex
        self._offers: dict[str, _Offer] = {}
        self._is_subscribed = False

    async def offer(self, file: IO[bytes], *, held: bool = False) -> str:
        """Take over the open file, and return its name. The sender must `withdraw` a held one."""
        name = f"{self._id}.{uuid.uuid4().hex}"
        self._offers[name] = _Offer(file, held)
        self._keep(name)
        if not self._is_subscribed:
            self._is_subscribed = True
            with suppress(nats.errors.ConnectionClosedError):  # The call itself reports that.
                await self._connection.client.subscribe(
                    self._subject(f"{self._id}.*"), cb=self._answer
                )
        return name

    def withdraw(self, name: str) -> None:
        if offer := self._offers.pop(name, None):
            offer.file.close()
            if offer.timer:
                offer.timer.cancel()

    def close(self) -> None:
        for name in [*self._offers]:
            self.withdraw(name)

    async def fetch(self, name: str, file: IO[bytes]) -> None:
        """Write another process's offer to the file. Only a stall is a timeout."""
        client, subject, offset = self._connection.client, self._subject(name), 0
        try:
            while True:
                answer = await client.request(subject, b"%d" % offset, CHUNK_TIMEOUT_S)
                if answer.data == GONE:
                    raise Unavailable("a file is no longer offered")
                if answer.data == CHUNK:
                    return await client.publish(subject, DONE)
                offset += await asyncio.to_thread(file.write, answer.data[1:])
        except (nats.errors.Error, ConnectionError):
            raise Unavailable("the sender of a file did not answer") from None

    async def read(self, name: str) -> bytes:
        await self.fetch(name, buffer := io.BytesIO())
        return buffer.getvalue()

    async def pack(self, data: bytes, *, held: bool = False) -> bytes:
        """Return JSON as it is if it suits one message, and otherwise `@` and an offer's name."""
        if len(data) <= self._connection.payload_bytes(MAX_INLINE_BYTES):
            return data
        return f"@{await self.offer(io.BytesIO(data), held=held)}".encode()

    async def unpack(self, packed: bytes) -> bytes:
        return await self.read(packed[1:].decode()) if packed[:1] == b"@" else packed

    def withdraw_packed(self, packed: bytes) -> None:
        if packed[:1] == b"@":
            self.withdraw(packed[1:].decode())

    async def _answer(self, message: Msg) -> None:
        name, answer = message.subject.removeprefix(self._subject("")), GONE
        offer = self._offers.get(name)
        if message.data == DONE:
            if offer and not offer.is_held:
                self.withdraw(name)
            return
        if offer:
            self._keep(name)
            with suppress(OSError, ValueError):  # The offer may be withdrawn during the read.
                offer.file.seek(int(message.data))
                size = self._connection.payload_bytes(CHUNK_BYTES)
                answer = CHUNK + await asyncio.to_thread(offer.file.read, size)
        with suppress(nats.errors.Error, OSError):
            await message.respond(answer)

    def _keep(self, name: str) -> None:
        offer = self._offers[name]
        if offer.timer:
            offer.timer.cancel()
        if not offer.is_held:
            offer.timer = asyncio.get_running_loop().call_later(MAX_IDLE_S, self.withdraw, name)

    def _subject(self, name: str) -> str:
        return self._connection.subject(f"files.{name}")
