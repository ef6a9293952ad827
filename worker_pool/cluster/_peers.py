"""Sends single requests to nodes, and knows which nodes there are and which have room."""

import asyncio
import json
import math
import time

import nats.errors

from worker_pool import InvalidRequest
from worker_pool.cluster._connection import Connection, Unavailable
from worker_pool.cluster._directory import Directory, NodeRecord, NodeTable
from worker_pool.cluster._wire import (
    WAIT_S,
    NodeStatus,
    RequestHead,
    ResponseHead,
    frame,
    typed,
    unframe,
)

FRESH_S = 1
STATUS_TIMEOUT_S = 2
STRAGGLER_S = 0.25
"""Once one node has told its status, placement waits this long for the others."""


class NoResponse(Unavailable):
    """A request was sent and got no answer, so the node may be acting on it."""


class Peers:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._directory = connection, Directory(connection)
        self.table: NodeTable = {}
        """The table of nodes as it was last read."""
        self.table_changed = asyncio.Event()
        """This event is set and replaced at each change of `table`."""
        self.instances: dict[str, str] = {}
        """The run of each node that answered last."""
        self._statuses: dict[str, NodeStatus] = {}
        self._surveyed_at = -math.inf
        self._surveying = asyncio.Lock()

    async def refresh(self) -> NodeTable:
        # A directory that is being rebuilt lacks nodes, which must not seem to be gone.
        table = await self._directory.nodes()
        if (table := self.table | table) != self.table:
            self.table = table
            self.table_changed.set()
            self.table_changed = asyncio.Event()
            self.forget_statuses()
        return self.table

    async def record(self, node: str) -> NodeRecord:
        if record := self.table.get(node) or (await self.refresh()).get(node):
            return record
        raise Unavailable(f"the directory has no node {node!r}")

    def is_evicted(self, node: str) -> bool:
        return node in self.table and self.table[node].state == "evicted"

    async def request(
        self, node: str, head: RequestHead, body: bytes, timeout_s: float = 2 * WAIT_S
    ) -> tuple[ResponseHead, bytes]:
        subject, client = (
            self._connection.subject((await self.record(node)).id),
            self._connection.client,
        )
        if not client.is_connected:
            raise Unavailable("NATS can't be reached")
        try:
            message = await client.request(subject, frame(head, body), timeout_s)
        except nats.errors.NoRespondersError:
            raise Unavailable(f"node {node!r} is not connected") from None
        except (nats.errors.Error, OSError):
            raise NoResponse(f"node {node!r} did not answer") from None
        response, result = unframe(message.data, ResponseHead)
        self.instances[node] = response.instance
        return response, result

    async def status(self, node: str) -> NodeStatus | None:
        """Return None if the node does not answer."""
        try:
            head, result = await self.request(
                node, RequestHead("status", ""), b'{"fields": {}}', STATUS_TIMEOUT_S
            )
        except Unavailable:
            return None
        return typed(json.loads(result), NodeStatus) if head.status == "done" else None

    async def statuses(self) -> dict[str, NodeStatus]:
        """Return the recent status of each node that answers promptly."""
        async with self._surveying:
            if time.monotonic() > self._surveyed_at + FRESH_S:
                self._statuses = await self._survey()
                self._surveyed_at = time.monotonic()
        return self._statuses

    def forget_statuses(self) -> None:
        self._surveyed_at = -math.inf

    async def place(
        self, agent: str | None, *, creating: bool = True, leaving: str | None = None
    ) -> str:
        """Choose the node with the most free slots, and of those the one with fewest sessions."""
        statuses = await self.statuses()
        able = {
            node: status
            for node, status in statuses.items()
            if not creating or (status.accepting and agent in (None, *status.agents))
        }
        if able:
            node = min(able, key=lambda n: (able[n].live - able[n].max_live, able[n].sessions, n))
            able[node].live += creating  # Otherwise a burst would all go to one node.
            able[node].sessions += creating
            return node
        self.forget_statuses()
        agents = {name for n, status in statuses.items() if n != leaving for name in status.agents}
        all_up = all(n in statuses or one.state != "active" for n, one in self.table.items())
        if agent and agents and agent not in agents and all_up:
            if leaving:
                raise InvalidRequest(f"no other node has the agent {agent!r}: start one that has")
            raise InvalidRequest(f"unknown agent {agent!r}: use one of {', '.join(sorted(agents))}")
        able_to = f"has the agent {agent!r} and takes" if agent else "takes"
        raise Unavailable(f"no node is up that {able_to} new sessions")

    async def _survey(self) -> dict[str, NodeStatus]:
        nodes = [node for node in await self.refresh() if not self.is_evicted(node)]
        asked = {node: asyncio.create_task(self.status(node)) for node in nodes}
        try:
            for answer in asyncio.as_completed(asked.values()):
                if (status := await answer) and status.accepting:
                    await asyncio.wait(asked.values(), timeout=STRAGGLER_S)
                    break
            return {n: one for n, task in asked.items() if task.done() and (one := task.result())}
        finally:
            for task in asked.values():
                task.cancel()
