"""Checks that NATS refuses a client with no login, since any client can run an agent's commands.

A server's own claim is no proof: before 2.9.23, one with a `users` list and a system account asks
for a login and also takes a client that has none (CVE-2023-47090). So the check is such a client.
"""

import asyncio
import math
import ssl
import time
from contextlib import suppress
from typing import Any
from urllib.parse import ParseResult

import nats.errors
from nats.aio.client import Client

from worker_pool import Agent, Demo, InvalidRequest
from worker_pool.cluster._connection import JETSTREAM_TIMEOUT_S, Connection, Unavailable

CHECK_ALL_EVERY_S = 60
TRANSPORT_OPTIONS = ("tls_hostname", "tls_handshake_first")


class LoginCheck:
    """Each method raises `InvalidRequest` for a server that is open to all."""

    def __init__(self, connection: Connection, agents: list[Agent]) -> None:
        self._connection, self._client = connection, connection.client
        self._is_needed = not all(isinstance(one, Demo) for one in agents)
        self._checked_reconnects, self._all_due_at = -1, -math.inf

    async def check_connected(self) -> None:
        """Check the node's own server, once for each connection to it."""
        reconnects, url = self._client.stats["reconnects"], self._client.connected_url
        if self._is_needed and reconnects != self._checked_reconnects:
            if not (url and await self._refuses(url)):
                raise Unavailable("NATS can't be reached, to check that it needs a login")
            self._checked_reconnects, self._all_due_at = reconnects, -math.inf

    async def check_all_if_due(self) -> None:
        """Check each server that answers, since a client of any of them reaches this node."""
        if self._is_needed and time.monotonic() >= self._all_due_at:
            await asyncio.gather(*map(self._refuses, self._client.servers))
            self._all_due_at = time.monotonic() + CHECK_ALL_EVERY_S

    async def _refuses(self, url: ParseResult) -> bool:
        """Return False if the server gives no clear answer."""
        address = url.netloc.rpartition("@")[2]
        verdict = await _try_without_login(f"{url.scheme}://{address}", self._connection.options)
        if verdict == "accepted":
            raise InvalidRequest(
                f"the NATS server {address} takes a client with no login, which could run any "
                "command on this node: give it `authorization { user: …, password: … }`, and "
                "put the login in the URL. With a system account it needs version 2.9.23"
            )
        return verdict == "refused"


async def _try_without_login(url: str, options: dict[str, Any]) -> str:
    async def ignore(_: Exception) -> None:
        pass

    client = _Stranger()
    try:
        async with asyncio.timeout(2 * JETSTREAM_TIMEOUT_S):
            await client.connect(
                url,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=ignore,
                **{name: options[name] for name in TRANSPORT_OPTIONS if name in options},
            )
            await client.flush()
    except (nats.errors.Error, OSError) as error:
        is_refused = isinstance(error, ssl.SSLError) or "authorization" in str(error).lower()
        return "refused" if is_refused else "unknown"
    finally:
        with suppress(Exception):
            await client.close()
    return "accepted"


class _Stranger(Client):
    @property
    def ssl_context(self) -> ssl.SSLContext:
        """It shows no certificate, which would be a login, and has no secret for an impostor."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
