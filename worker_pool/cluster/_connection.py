"""The connection to NATS, and the buckets that one cluster keeps in JetStream."""

import asyncio
import inspect
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote

import nats.errors
from nats.aio.client import Client
from nats.js.errors import APIError, NotFoundError
from nats.js.kv import KeyValue

from worker_pool import InvalidRequest, NodeDown

log = logging.getLogger("worker_pool")

CONNECT_TIMEOUT_S = 10
JETSTREAM_TIMEOUT_S = 2
CHUNK_BYTES = 64 * 1024
CHUNK_TIMEOUT_S = 5
HEADER_BYTES = 4096
NOT_CLUSTERED = 10074
OUT_OF_ROOM = (10002, 10023)
"""JetStream's codes for an account and for a server that are at their limits."""
ROOM = "room"
"""The subject on which one of the nodes is asked to make room in JetStream."""
URL = re.compile(r"(\w+://)?(?:(.*)@)?(.*)", re.DOTALL)
DEFAULT_OPTIONS = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.25, "ping_interval": 5}


class Unavailable(Exception):
    """NATS or a node can't serve a call now. The caller may try again."""


class NoNodes(Unavailable):
    """The directory does not exist, since the first node creates it."""


class StoreFull(Unavailable):
    """JetStream takes no more writes."""


@asynccontextmanager
async def jetstream() -> AsyncIterator[None]:
    """Turn each failure of JetStream into `Unavailable`. A write that failed may still land."""
    try:
        yield
    except (nats.errors.Error, TimeoutError, ConnectionError) as error:
        cause = getattr(error, "description", None) or type(error).__name__
        if getattr(error, "err_code", None) in OUT_OF_ROOM:
            raise StoreFull(f"JetStream is full ({cause})") from None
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
        self._urls, login = _split_login([url.strip() for url in urls])
        has_own_login = options.keys() & {"user", "token"}
        self.name, self.options = name, options if has_own_login else login | options
        self.client = Client()
        self._js = self.client.jetstream(timeout=JETSTREAM_TIMEOUT_S)
        self._directory: KeyValue | None = None
        self.snapshot_bucket = f"{name}-snapshots"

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

        options: dict[str, Any] = DEFAULT_OPTIONS | {"error_cb": on_error} | self.options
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

    def payload_bytes(self, most: int) -> int:
        return min(most, self.client.max_payload - HEADER_BYTES)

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
        try:
            await self._js.object_store(self.snapshot_bucket)
        except NotFoundError:
            await self._js.create_object_store(self.snapshot_bucket, replicas=replicas)
        try:
            await self._js.key_value(bucket := f"{self.name}-directory")
        except NotFoundError:
            await self._js.create_key_value(bucket=bucket, replicas=replicas)


def _split_login(urls: list[str]) -> tuple[list[str], dict[str, str]]:
    """Turn the login that the URLs share into options, since the client would not decode it."""
    parts = [match.groups("") for url in urls if (match := URL.fullmatch(url))]
    logins = {login for _, login, _ in parts if login}
    if len(logins) != 1:
        return urls, {}
    user, colon, password = map(unquote, logins.pop().partition(":"))
    options = {"user": user, "password": password} if colon else {"token": user}
    return [scheme + address for scheme, _, address in parts], options
