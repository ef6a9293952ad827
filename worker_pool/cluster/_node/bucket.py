"""The bucket of snapshots, in the format of NATS's object store.

The client's own store gives each upload a random subject, which nobody can find once the upload is
cut short. Here a snapshot has two fixed subjects, and each upload goes to the one not in use. So a
delete knows every place where chunks can be, and needs no room to write.

One chunk is under way at a time, and only a chunk has a deadline. A slow link so takes longer,
and still carries the cluster's other messages.
"""

import asyncio
import base64
import hashlib
import json
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO

from nats.js.api import ObjectInfo, RawStreamMsg
from nats.js.errors import NotFoundError

from worker_pool.cluster._connection import (
    CHUNK_BYTES,
    CHUNK_TIMEOUT_S,
    Connection,
    StoreFull,
    Unavailable,
    jetstream,
)

SLOTS = ("-a", "-b")
CHUNKS_AT_ONCE = 2
LIST_TIMEOUT_S = 1
NO_MESSAGE = 10037


class SnapshotMissing(Unavailable):
    def __init__(self) -> None:
        super().__init__("JetStream has lost a snapshot, or a part of one")


class Bucket:
    """One name has one writer at a time: the session's home."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._bucket = connection, connection.snapshot_bucket
        self._stream = f"OBJ_{self._bucket}"
        self._js = connection.client.jetstream(timeout=CHUNK_TIMEOUT_S)
        self._permits = asyncio.Semaphore(CHUNKS_AT_ONCE)

    async def info(self, name: str) -> ObjectInfo | None:
        """There are two descriptions only if a node was killed before it had erased the older."""
        described = [one async for one in self._messages(self._info_subject(name))]
        info = ObjectInfo.from_response(json.loads(described[-1])) if described else None
        return None if info and info.deleted else info

    async def put(self, name: str, file: IO[bytes]) -> str:
        """Store the file, and return its digest. The earlier snapshot stays until this is whole."""
        earlier = await self.info(name)
        slot = name + SLOTS[bool(earlier and earlier.nuid == name + SLOTS[0])]
        await self._erase(self._chunk_subject(slot))
        try:
            info = await self._put_chunks(name, slot, file)
            async with jetstream():
                stored = await self._js.publish(
                    self._info_subject(name), json.dumps(info.as_dict()).encode()
                )
        except StoreFull:  # After any other failure the last write may still land.
            await self._erase(self._chunk_subject(slot))
            raise
        if earlier:
            await self._erase(self._info_subject(name), before=stored.seq)
            await self._erase(self._chunk_subject(earlier.nuid))
        return info.digest or ""

    async def get(self, name: str, file: IO[bytes]) -> str:
        """Write the snapshot to the file, and return its digest."""
        if (info := await self.info(name)) is None:
            raise SnapshotMissing
        hashed, left = hashlib.sha256(), info.chunks
        async for chunk in self._messages(
            self._chunk_subject(info.nuid), int(info.description or 1)
        ):
            hashed.update(chunk)
            await asyncio.to_thread(file.write, chunk)
            if not (left := (left or 0) - 1):
                break
        if _digest(hashed.digest()) != info.digest:
            raise SnapshotMissing
        return info.digest

    async def delete(self, name: str) -> None:
        info = await self.info(name)
        for slot in {*(name + one for one in SLOTS), *([info.nuid] if info else [])}:
            await self._erase(self._chunk_subject(slot))
        await self._erase(self._info_subject(name))

    async def remove_abandoned(self) -> None:
        """Remove what is left of the uploads that an earlier release began and did not finish."""
        counts = await self._count_chunks()
        suspects = {subject for subject in counts if not subject.endswith(SLOTS)}
        if not suspects:
            return
        await asyncio.sleep(CHUNK_TIMEOUT_S)  # A node of that release may be uploading now.
        later_counts = await self._count_chunks()
        async for described in self._messages(f"$O.{self._bucket}.M.>"):
            suspects.discard(self._chunk_subject(json.loads(described)["nuid"]))
        for subject in suspects:
            if later_counts.get(subject) == counts[subject]:
                await self._erase(subject)

    async def _put_chunks(self, name: str, slot: str, file: IO[bytes]) -> ObjectInfo:
        hashed, sequences = hashlib.sha256(), []
        size = self._connection.payload_bytes(CHUNK_BYTES)
        while chunk := await asyncio.to_thread(file.read, size):
            async with self._permits, jetstream():
                sequences.append((await self._js.publish(self._chunk_subject(slot), chunk)).seq)
            hashed.update(chunk)
        return ObjectInfo(
            name=name,
            bucket=self._bucket,
            nuid=slot,
            # A late chunk of an earlier try may stand before this one.
            description=str(sequences[0]),
            size=file.tell(),
            chunks=len(sequences),
            digest=_digest(hashed.digest()),
            mtime=datetime.now(UTC).isoformat(),
        )

    async def _messages(self, subject: str, sequence: int = 1) -> AsyncIterator[bytes]:
        while message := await self._next(subject, sequence):
            sequence = (message.seq or 0) + 1
            yield message.data or b""

    async def _next(self, subject: str, sequence: int = 1) -> RawStreamMsg | None:
        """After deletes, 2.9.10 can be wrong about a subject's last message and its count."""
        async with self._permits, jetstream():
            try:
                return await self._js.get_msg(self._stream, sequence, subject, next=True)
            except NotFoundError as error:
                if error.err_code == NO_MESSAGE:  # A server that is starting has no stream.
                    return None
                raise

    async def _count_chunks(self) -> dict[str, int]:
        async with jetstream():
            info = await self._js.stream_info(self._stream, self._chunk_subject("*"))
        return info.state.subjects or {}

    async def _erase(self, subject: str, *, before: float = math.inf) -> None:
        """Delete the subject's messages one by one, which overwrites them.

        A purge would leave their bytes in the server's files, and 2.9.10 would go on counting them
        toward its limit until it restarts.
        """
        while (first := await self._next(subject)) and (start := first.seq or 0) < before:
            async with jetstream():
                for sequence in sorted({start, *await self._list(subject)}):
                    if start <= sequence < before:
                        await self._js.delete_msg(self._stream, sequence)

    async def _list(self, subject: str) -> list[int]:
        """List messages without fetching their data. A replica that lags may leave some out."""
        sequences = []
        headers = await self._js.subscribe(
            subject, stream=self._stream, ordered_consumer=True, headers_only=True
        )
        with suppress(TimeoutError):
            try:
                while True:
                    listed = (await headers.next_msg(LIST_TIMEOUT_S)).metadata
                    sequences.append(listed.sequence.stream)
                    if not listed.num_pending:
                        break
            finally:
                await headers.unsubscribe()
        return sequences

    def _chunk_subject(self, slot: str) -> str:
        return f"$O.{self._bucket}.C.{slot}"

    def _info_subject(self, name: str) -> str:
        return f"$O.{self._bucket}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"


def _digest(sha256: bytes) -> str:
    return f"SHA-256={base64.urlsafe_b64encode(sha256).decode()}"
