"""The key-value bucket that holds the table of nodes, and each session's home.

A read may be stale, so only a compare-and-set that succeeds decides anything.
"""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Literal

import msgspec
import nats.errors
from msgspec import Struct
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError

from worker_pool._operations.codec import to_json
from worker_pool.cluster._connection import (
    JETSTREAM_TIMEOUT_S,
    ROOM,
    Connection,
    StoreFull,
    jetstream,
)

NODES = "nodes"
FULL_PAUSE_S = 0.2

NodeState = Literal["active", "draining", "drained", "evicted"]
Coverage = Literal["whole", "conversation", "outdated"]


class NodeRecord(Struct, frozen=True):
    id: str
    """The id that the node's state folder made for itself. The node's subject is made from it."""
    state: NodeState = "active"
    listed: bool = False
    """True once the directory has the home of every session that the node holds."""


NodeTable = dict[str, NodeRecord]


class Home(Struct, frozen=True, kw_only=True):
    id: str = ""
    node: str | None = None
    """None for a session that was deleted."""
    epoch: int = 0
    """A count of the changes of `node`, by which a node can tell a record that is out of date."""
    snapshot: str | None = None
    """The digest of the last snapshot."""
    coverage: Coverage = "whole"
    """What that snapshot holds, as in `SessionInfo.snapshot`."""
    stale: bool = True
    """True if a turn may have run since that snapshot."""
    settings: dict[str, Any] = {}
    """The session's first `agent`, `cwd`, `route` and `options`, for a restore with no snapshot."""


def key_of(session_id: str) -> str:
    """An id is any text, and a key or a file's name is not."""
    return hashlib.sha256(session_id.encode()).hexdigest()[:32]


class Directory:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def nodes(self) -> NodeTable:
        return msgspec.convert((await self._get(NODES))[0] or {}, NodeTable)

    async def change_nodes(self, change: Callable[[NodeTable], NodeTable]) -> NodeTable:
        while True:
            value, revision = await self._get(NODES)
            table = change(before := msgspec.convert(value or {}, NodeTable))
            if table == before or await self._replace(NODES, table, revision):
                return table

    async def change_node(self, name: str, **fields: Any) -> NodeTable:
        """Set fields of one node's record. Nothing changes the record of an evicted node."""

        def change(table: NodeTable) -> NodeTable:
            if name not in table or table[name].state == "evicted":
                return table
            return table | {name: msgspec.structs.replace(table[name], **fields)}

        return await self.change_nodes(change)

    async def home(self, session_id: str) -> tuple[Home | None, int]:
        """Return the record, if there is one, and the revision to give to `replace_home`."""
        value, revision = await self._get(f"home.{key_of(session_id)}")
        return value and msgspec.convert(value, Home), revision

    async def replace_home(self, session_id: str, home: Home, revision: int) -> int | None:
        """Return the new revision, or None if the record is no longer at `revision`."""
        return await self._replace(f"home.{key_of(session_id)}", home, revision)

    async def homes_on(self, node: str) -> AsyncIterator[Home]:
        """Read the whole directory, and yield the homes that name this node."""
        async with jetstream():
            watcher = await (await self._connection.directory()).watch("home.*")
            try:
                while entry := await watcher.updates(5 * JETSTREAM_TIMEOUT_S):  # type: ignore[no-untyped-call]
                    if entry.value and (value := json.loads(entry.value))["node"] == node:
                        yield msgspec.convert(value, Home)
            finally:
                await watcher.stop()  # type: ignore[no-untyped-call]

    async def _get(self, key: str) -> tuple[Any, int]:
        async with jetstream():
            try:
                entry = await (await self._connection.directory()).get(key)
            except KeyNotFoundError as error:  # An operator may have left a delete marker.
                return None, error.entry.revision if error.entry else 0
        return json.loads(entry.value or b"null"), entry.revision or 0

    async def _replace(self, key: str, value: object, revision: int) -> int | None:
        """Turns need the directory, so in a full JetStream a snapshot gives way to it."""
        for pause_s in FULL_PAUSE_S, 0:  # An upload may be about to give its room back.
            with suppress(StoreFull):
                return await self._write(key, value, revision)
            await asyncio.sleep(pause_s)
        with suppress(nats.errors.Error):
            await self._connection.client.request(
                self._connection.subject(ROOM), timeout=JETSTREAM_TIMEOUT_S
            )
        return await self._write(key, value, revision)

    async def _write(self, key: str, value: object, revision: int) -> int | None:
        async with jetstream():
            bucket = await self._connection.directory()
            try:
                return await bucket.update(key, to_json(value).encode(), last=revision)
            except KeyWrongLastSequenceError:
                return None
