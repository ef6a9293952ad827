"""The connection to NATS, and the buckets that one cluster keeps in JetStream."""

import asyncio
import inspect
import io
import logging
import re
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any, cast

import nats.errors
from nats.aio.client import Client
from nats.js.errors import APIError, NotFoundError
from nats.js.kv import KeyValue
from nats.js.object_store import ObjectStore

from worker_pool import InvalidRequest, NodeDown

log = logging.getLogger("worker_pool")

CONNECT_TIMEOUT_S = 10
JETSTREAM_TIMEOUT_S = 2
SLOWEST_BYTES_PER_S = 1_000_000
TRANSFER_TTL_S = 3600
"""An object in transit is removed by its user. This removes those of a process that died."""
HEADER_BYTES = 4096
NOT_CLUSTERED = 10074
DEFAULT_OPTIONS = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.25, "ping_interval": 5}


class Unavailable(Exception):
    """NATS or a node can't serve a call now. The caller may try again."""


class NoNodes(Unavailable):
    """The directory does not exist, since the first node creates it."""


@asynccontextmanager
async def jetstream(timeout_s: float | None = None) -> AsyncIterator[None]:
    """Turn each failure of JetStream into `Unavailable`. A write that failed may still land."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except (nats.errors.Error, TimeoutError, ConnectionError) as error:
        cause = getattr(error, "description", None) or type(error).__name__
        raise Unavailable(f"JetStream is not available ({cause})") from None


class Connection:
    """`servers` is one URL, several with commas between them, or a list of URLs."""

    def __init__(self, servers: str | Sequence[str], name: str, options: dict[str, Any]) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)):
            raise InvalidRequest("a cluster's name must be 1 to 64 letters, digits, - or _")
        urls = servers.split(",") if isinstance(servers, str) else servers
        if not (urls and all(isinstance(url, str) and url.strip() for url in urls)):
            raise InvalidRequest("servers must be a NATS URL, or a list of them")
        if unknown := options.keys() - inspect.signature(Client.connect).parameters.keys():
            raise InvalidRequest(f"{min(unknown)} is no option of a cluster, or of nats.connect")
        self.name, self._urls, self._options = name, [url.strip() for url in urls], options
        self.client = Client()
        self._js = self.client.jetstream(timeout=JETSTREAM_TIMEOUT_S)
        self._directory: KeyValue | None = None
        self.snapshots = Objects(self.client, f"{name}-snapshots")
        self.transfers = Objects(self.client, f"{name}-transfers")

    async def __aenter__(self) -> "Connection":
        """No error quotes a URL, since a URL may hold a password."""
        deadline, cause, is_open = asyncio.timeout(CONNECT_TIMEOUT_S), "no answer", False

        async def on_error(error: Exception) -> None:
            nonlocal cause
            refused = "authorization" in str(error).lower()
            before, cause = cause, "it refused the login" if refused else type(error).__name__
            if is_open and cause != before:
                log.warning("the connection to NATS failed: %s", cause)
            elif refused and not (is_open or deadline.expired()):
                deadline.reschedule(0)

        options: dict[str, Any] = DEFAULT_OPTIONS | {"error_cb": on_error} | self._options
        try:
            async with deadline:
                await self.client.connect(self._urls, **options)
        except (nats.errors.Error, OSError) as error:
            with suppress(Exception):
                await self.client.close()
            cause = cause if isinstance(error, TimeoutError) else type(error).__name__
            raise NodeDown(f"NATS can't be reached ({cause}): check its URL and login") from None
        is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(nats.errors.Error, OSError):
            async with asyncio.timeout(JETSTREAM_TIMEOUT_S):
                await self.client.close()

    def subject(self, node_id: str) -> str:
        return f"worker-pool.{self.name}.{node_id}"

    async def directory(self) -> KeyValue:
        # The client would keep a request while it reconnects, and send it after its caller left.
        if not self.client.is_connected:
            raise Unavailable("NATS can't be reached")
        if self._directory is None:
            try:
                self._directory = await self._js.key_value(f"{self.name}-directory")
            except NotFoundError:
                raise NoNodes(f"the cluster {self.name!r} has no nodes") from None
        return self._directory

    async def create_buckets(self) -> None:
        """Create the buckets that are missing, with three replicas unless the server is alone."""
        async with jetstream():
            try:
                await self._create_buckets(replicas=3)
            except APIError as error:
                if error.err_code != NOT_CLUSTERED:
                    raise
                await self._create_buckets(replicas=1)

    async def _create_buckets(self, replicas: int) -> None:
        for objects, ttl in (self.snapshots, None), (self.transfers, TRANSFER_TTL_S):
            try:
                await self._js.object_store(objects.bucket)
            except NotFoundError:
                await self._js.create_object_store(objects.bucket, ttl=ttl, replicas=replicas)
        try:
            await self._js.key_value(bucket := f"{self.name}-directory")
        except NotFoundError:
            await self._js.create_key_value(bucket=bucket, replicas=replicas)

    async def pack(self, data: bytes) -> bytes:
        """Return JSON as it is if it fits in a message, and otherwise `@` and an object's name."""
        if len(data) <= self.client.max_payload - HEADER_BYTES:
            return data
        await self.transfers.put(name := uuid.uuid4().hex, io.BytesIO(data))
        return f"@{name}".encode()

    async def unpack(self, packed: bytes) -> bytes:
        return await self.transfers.read(packed[1:].decode()) if packed[:1] == b"@" else packed

    async def discard(self, packed: bytes) -> None:
        if packed[:1] == b"@":
            await self.transfers.discard(packed[1:].decode())


class ObjectMissing(Unavailable):
    """The object store does not have this object, or has only a part of it."""


class Objects:
    """One bucket of the object store."""

    def __init__(self, client: Client, bucket: str) -> None:
        self.bucket, self._stream = bucket, f"OBJ_{bucket}"
        self._js = client.jetstream(timeout=JETSTREAM_TIMEOUT_S)
        self._store = ObjectStore(bucket, self._stream, self._js)

    async def put(self, name: str, file: IO[bytes]) -> str:
        """Store the file, and return its digest."""
        async with jetstream():
            return (await self._store.put(name, cast(io.BufferedIOBase, file))).digest or ""

    async def get(self, name: str, file: IO[bytes]) -> str:
        """Write the object to the file, and return its digest."""
        async with jetstream():
            try:
                info = await self._store.get_info(name)
            except NotFoundError:
                await self._js.stream_info(self._stream)  # A server that is starting has no stream.
                raise ObjectMissing(f"JetStream has lost an object of {self.bucket}") from None
            # The client would wait for ever for a chunk that is gone.
            chunks = f"$O.{self.bucket}.C.{info.nuid}"
            state = (await self._js.stream_info(self._stream, subjects_filter=chunks)).state
            if (state.subjects or {}).get(chunks, 0) != (info.chunks or 0):
                raise ObjectMissing(f"JetStream has lost a part of an object of {self.bucket}")
        async with jetstream(5 * JETSTREAM_TIMEOUT_S + (info.size or 0) / SLOWEST_BYTES_PER_S):
            result = await self._store.get(name, cast(io.BufferedIOBase, file))
        file.flush()
        return (result.info.digest if result.info else None) or ""

    async def read(self, name: str) -> bytes:
        await self.get(name, buffer := io.BytesIO())
        return buffer.getvalue()

    async def delete(self, name: str) -> None:
        async with jetstream():
            with suppress(NotFoundError):
                await self._store.delete(name)

    async def discard(self, name: str) -> None:
        """Delete an object in transit. If that fails, the bucket's TTL removes it."""
        with suppress(Unavailable):
            await self.delete(name)
