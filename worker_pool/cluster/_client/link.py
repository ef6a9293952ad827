"""A bot's open connection to the cluster, and the tasks that follow each node."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakValueDictionary

from worker_pool import InvalidRequest, NodeDown, SessionInfo
from worker_pool._recent import Recent
from worker_pool.cluster._connection import Connection, NoNodes, Unavailable
from worker_pool.cluster._directory import NodeTable
from worker_pool.cluster._router import Router
from worker_pool.cluster._tasks import TaskOwner

log = logging.getLogger("worker_pool")

REFRESH_S = 1
RESTART_FOLLOWER_S = 1
RETRY_S = 0.25
MAX_PAGE_ENDS = 1000

Follower = Callable[[str], Coroutine[Any, Any, None]]


@dataclass
class _PromptQueue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    failure: str | None = None


class Link(Router):
    def __init__(self, connection: Connection, timeout_s: float) -> None:
        super().__init__(connection, timeout_s)
        self.bot_id = uuid.uuid4().hex
        self.tasks, self.page_ends = TaskOwner(), PageEnds(self)
        self._queues: WeakValueDictionary[str, _PromptQueue] = WeakValueDictionary()

    async def __aenter__(self) -> Self:
        self.tasks.spawn(self._keep_refreshing())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        await self.tasks.__aexit__()

    async def table(self) -> NodeTable:
        """Read the table of nodes. It is empty until the first node has started."""

        async def read() -> NodeTable:
            with suppress(NoNodes):
                await self.peers.refresh()
            return self.peers.table

        return await self.keep_trying(read)

    @asynccontextmanager
    async def in_order(self, session_id: str) -> AsyncIterator[None]:
        """Send one session's prompts one at a time, so that a retry can't change their order."""
        queue, began = self._queues.setdefault(session_id, _PromptQueue()), time.monotonic()
        async with queue.lock:
            # Otherwise each waiting prompt would add its own timeout to those before it.
            if queue.failure and time.monotonic() - began >= self.timeout_s:
                raise NodeDown(
                    f"the prompt was not sent, as an earlier one failed: {queue.failure}"
                )
            queue.failure = None
            try:
                yield
            except NodeDown as error:
                queue.failure = str(error)
                raise

    def follow_nodes(self, follow: Follower) -> "asyncio.Task[None]":
        """Run `follow` for each node, and for each that joins, until that node is evicted."""

        async def keep_following(node: str) -> None:
            while True:
                try:
                    return await follow(node)
                except Exception:  # A follower that stayed dead would hold up the node for ever.
                    log.exception("following node %r failed, and starts again", node)
                await asyncio.sleep(RESTART_FOLLOWER_S)

        async def supervise() -> None:
            followers: dict[str, asyncio.Task[None]] = {}
            async with TaskOwner() as tasks:
                while True:
                    for node in self.peers.table:
                        if node not in followers:
                            followers[node] = tasks.spawn(keep_following(node))
                        if self.peers.is_evicted(node):
                            followers[node].cancel()
                    await self.peers.table_changed.wait()

        return self.tasks.spawn(supervise())

    async def read_stream(self, node: str, id: str) -> AsyncIterator[tuple[str, Any]]:
        """Yield each item's type name and data. `RemoteError` means that the stream is gone."""
        position, ended = 0, False
        while not ended:
            batch = await self.call_node(node, "poll_stream", id=id, position=position)
            position, ended = batch["position"], batch["ended"]
            for item in batch["items"]:
                yield item

    async def _keep_refreshing(self) -> None:
        while True:
            with suppress(Unavailable):
                await self.peers.refresh()
            await asyncio.sleep(REFRESH_S)


class PageEnds:
    """Remembers the node on which each page of `sessions` ended, as that session may be deleted."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._nodes: Recent[str, str] = Recent(MAX_PAGE_ENDS)

    def remember(self, last: SessionInfo) -> None:
        self._nodes[last.id] = last.node or ""

    async def find(self, id: str) -> str:
        if id in self._nodes:
            return self._nodes[id]
        home, _ = await self._router.keep_trying(lambda: self._router.directory.home(id))
        if not (home and home.node):
            raise InvalidRequest(f"after names no session: {id!r}")
        return home.node
