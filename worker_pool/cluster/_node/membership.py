"""Keeps a node's entry in the table of nodes, and stops a node that the cluster has refused."""

import asyncio
import time
import uuid

from msgspec.structs import replace

from worker_pool import InvalidRequest
from worker_pool.cluster._connection import Connection, Unavailable
from worker_pool.cluster._directory import Directory, NodeRecord, NodeState, NodeTable
from worker_pool.cluster._node.folder import Identity, NodeFolder
from worker_pool.cluster._node.login import LoginCheck

TRUSTED_S = 2
"""A node that has not read the table for this long may have been evicted, so it reads it first."""


class Membership:
    def __init__(
        self, connection: Connection, folder: NodeFolder, name: str, login: LoginCheck
    ) -> None:
        self.name, self._login = name, login
        self._connection, self._directory, self._folder = connection, Directory(connection), folder
        stored = folder.identity()
        if stored and (stored.cluster, stored.node) == (connection.name, name):
            self._identity = stored
        elif stored and stored.nodes:
            raise InvalidRequest(
                f"this state folder belongs to node {stored.node!r} of the cluster "
                f"{stored.cluster!r}: use those names, or another folder"
            )
        else:  # A folder that no cluster has accepted yet may take any name.
            self._identity = Identity(connection.name, name, uuid.uuid4().hex)
        self._checked_at, self._reconnects = 0.0, -1
        self._checking = asyncio.Lock()

    @property
    def id(self) -> str:
        return self._identity.id

    @property
    def table(self) -> NodeTable:
        return self._identity.nodes

    @property
    def record(self) -> NodeRecord:
        return self.table[self.name]

    async def register(self) -> None:
        await self._login.check_connected()
        await self._login.check_all_if_due()
        await self._folder.save_identity(self._identity)  # The id is on disk before it is shared.
        await self._connection.create_buckets()
        await self.check()

    async def set(self, **fields: NodeState | bool) -> None:
        await self._directory.change_node(self.name, **fields)
        await self.check()

    async def check(self, max_age_s: float = 0) -> NodeTable:
        """Read the table, and put back what it has lost. Raise if this node is refused."""
        needed_since = time.monotonic() - max_age_s
        if self._is_fresh(needed_since):
            return self.table
        async with self._checking:
            if not self._is_fresh(needed_since):
                began, reconnects = time.monotonic(), self._connection.client.stats["reconnects"]
                await self._login.check_connected()
                table = await self._read()
                if table != self.table:
                    await self._folder.save_identity(replace(self._identity, nodes=table))
                    self._identity = replace(self._identity, nodes=table)
                self._refuse_if_evicted(table)
                self._checked_at, self._reconnects = began, reconnects
        return self.table

    async def require_whole_directory(self) -> None:
        """Raise unless a session that has no record in the directory is certain not to exist."""
        for name, record in (await self.check()).items():
            if not (record.listed or record.state in ("drained", "evicted")):
                raise Unavailable(f"the directory waits for node {name!r} to list its sessions")

    def _is_fresh(self, since: float) -> bool:
        reconnects = self._connection.client.stats["reconnects"]
        return self._checked_at > since and self._reconnects == reconnects

    async def _read(self) -> NodeTable:
        table = await self._directory.nodes()
        if not table:
            await self._connection.create_buckets()
        return (
            table
            if self._merged(table) == table
            else await self._directory.change_nodes(self._merged)
        )

    def _merged(self, table: NodeTable) -> NodeTable:
        if self.name in table and table[self.name].id != self.id:
            self._refuse_if_evicted(table)
            raise InvalidRequest(
                f"the name {self.name!r} belongs to another state folder, and this one would run "
                "its prompts again: use that folder, or evict the node and choose a new name"
            )
        known = {self.name: NodeRecord(self.id)} | self.table
        lost = {name: replace(one, listed=False) for name, one in known.items()}
        evicted = {name: one for name, one in known.items() if one.state == "evicted"}
        return (
            lost
            | table
            | {
                n: one
                for n, one in evicted.items()
                if n not in table or table[n].state != "evicted"
            }
        )

    def _refuse_if_evicted(self, table: NodeTable) -> None:
        if table[self.name].state == "evicted":
            raise InvalidRequest(
                f"node {self.name!r} was evicted, and its sessions have gone on elsewhere: "
                "start this machine with a new name and an empty state folder"
            )
