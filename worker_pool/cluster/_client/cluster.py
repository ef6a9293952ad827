"""The cluster, as a bot sees it: its opening and closing, and the calls that concern all nodes."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self

from worker_pool import (
    ApprovalRequest,
    Event,
    InvalidRequest,
    NodeDown,
    PoolClosed,
    PoolLocked,
    SessionInfo,
    Sink,
    State,
    SuspendResult,
)
from worker_pool import _checks as checks
from worker_pool._approvals import Approver, Decision
from worker_pool._tasks import paced
from worker_pool._tools import Tools, check_tools
from worker_pool.cluster._client import approvals, files
from worker_pool.cluster._client.events import EventFeed
from worker_pool.cluster._client.link import Link
from worker_pool.cluster._client.session import ClusterSession
from worker_pool.cluster._client.sink import ItemTaker, settings_of
from worker_pool.cluster._client.tools import ToolTaker
from worker_pool.cluster._connection import Connection
from worker_pool.cluster._directory import NodeRecord
from worker_pool.cluster._tasks import for_each
from worker_pool.cluster._wire import typed

RESTORES_AT_ONCE = 8
PAGE_SIZE = 200
"""A longer listing is fetched in pages, since decoding it whole would block the loop."""


@dataclass(frozen=True)
class NodeInfo:
    """`live` and `sessions` count workers and open sessions. They are 0 if the node is down."""

    name: str
    up: bool
    draining: bool
    live: int
    sessions: int


class Cluster:
    """Has the calls of `Pool`, and runs the sessions on nodes. Use it with `async with`.

    A call that needs a node tries for `node_timeout_s`, and then raises `NodeDown`. Leaving stops
    no turn: replies wait on the nodes for the next bot. `nats_options` go to `nats.connect`.
    `tools` run in this bot, and replace those that the nodes offer. With None those stay.
    """

    def __init__(
        self,
        servers: str | Sequence[str],
        *,
        sink: Sink | None = None,
        approver: Approver | None = None,
        tools: Tools | None = None,
        name: str = "pool",
        node_timeout_s: float = 30,
        **nats_options: Any,
    ) -> None:
        if sink is not None:
            settings_of(sink)
        checks.approver(approver)
        if not (isinstance(node_timeout_s, int | float) and node_timeout_s > 0):
            raise InvalidRequest(f"node_timeout_s must be above 0, not {node_timeout_s!r}")
        self._connect = partial(Connection, servers, name, nats_options)
        self._connect()  # This checks the arguments, and does no I/O.
        self._sink, self._approver, self._timeout_s = sink, approver, node_timeout_s
        self._tools = None if tools is None else check_tools(tools)
        self._open: Link | None = None
        self._taker: ItemTaker | None = None
        self._events, self._stack = EventFeed(), AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._open:
            raise PoolLocked("this cluster is open already")
        async with AsyncExitStack() as stack:
            connection = await stack.enter_async_context(self._connect())
            stack.callback(setattr, self, "_open", None)
            link = self._open = await stack.enter_async_context(Link(connection, self._timeout_s))
            stack.enter_context(self._events.attached(link))
            if self._approver or (self._sink is not None and settings_of(self._sink).approvals):
                link.follow_nodes(approvals.ApprovalTaker(link, self._approver).follow)
            if self._sink is not None:
                self._taker = await stack.enter_async_context(ItemTaker(link, self._sink))
            if self._tools is not None:
                await stack.enter_async_context(ToolTaker(link, self._tools))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._stack.__aexit__(*details)

    def session(
        self,
        id: str,
        *,
        agent: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        route: str | None = None,
        options: Any = None,
        model: str | None = None,
        instructions: str | None = None,
    ) -> ClusterSession:
        """Return a handle, with no I/O. `cwd` is a folder on the session's node."""
        settings = {"agent": agent, "cwd": _folder(cwd), "route": route, "options": options}
        settings |= {"model": model, "instructions": instructions}
        return ClusterSession(self._link, checks.name("the session id", id), settings)

    async def sessions(
        self,
        *,
        live_only: bool = False,
        memory: bool = True,
        closed: bool = False,
        after: str | None = None,
        limit: int | None = None,
        active_only: bool = False,
    ) -> list[SessionInfo]:
        """List the sessions node by node, in the order of the nodes' names, oldest first."""
        link, nodes, first = self._link(), await self._holders(), None
        fields = {"live_only": live_only, "memory": memory, "closed": closed}
        most = sys.maxsize if limit is None else checks.limit(limit) or 0
        if after is not None:
            first = await link.page_ends.find(checks.name("after", after))
            nodes = [node for node in nodes if node >= first]

        async def on(node: str) -> list[SessionInfo]:
            found: list[SessionInfo] = []
            # The live sessions are few, and one answer shows them as they were at one instant.
            size = limit if live_only else min(most, PAGE_SIZE)
            while True:
                page = await link.call_node(
                    node,
                    "list_sessions",
                    **fields,
                    active_only=active_only,
                    after=found[-1].id if found else after if node == first else None,
                    limit=size,
                )
                listed = page["sessions"]
                found += [replace(typed(one, SessionInfo), node=node) for one in listed]
                if len(listed) != size or len(found) >= most:
                    return found

        # A session that is moving is on two nodes for a moment.
        infos = [*{one.id: one for page in await for_each(nodes, on) for one in page}.values()][
            :limit
        ]
        if infos and limit:
            link.page_ends.remember(infos[-1])
        return infos

    async def count_sessions(self) -> int:
        """Count the open sessions, without reading any."""
        return sum(await self._on_all("count_sessions", "count"))

    async def approvals(self) -> list[ApprovalRequest]:
        """List the open requests node by node, oldest first."""
        lists = await self._on_all("open_requests", "approvals")
        return [typed(one, ApprovalRequest) for requests in lists for one in requests]

    async def answer(self, request_id: str, decision: Decision) -> bool:
        """Decide an open request, on whichever node has it. Return False if none has."""
        checks.answer(request_id, decision)
        return await approvals.answer(self._link(), await self._holders(), request_id, decision)

    async def suspend_all(
        self, *, reason: str = "manual", dry_run: bool = False, force: bool = False
    ) -> list[SuspendResult]:
        """Ask each session to suspend, and wait for those that do so at once."""
        lists = await self._on_all(
            "suspend_all", "results", reason=reason, dry_run=bool(dry_run), force=bool(force)
        )
        return [typed(one, SuspendResult) for results in lists async for one in paced(results)]

    async def sweep(self) -> list[SuspendResult]:
        """Suspend every session that is idle now, and defer no suspend for the others."""
        lists = await self._on_all("sweep", "results")
        return [typed(one, SuspendResult) for results in lists for one in results]

    async def drain(self) -> None:
        """Wait for the running turns and their sends, and then stop calling this bot's sink.

        The nodes go on starting turns, whose replies wait for another bot.
        """

        async def finish(info: SessionInfo) -> None:
            if info.state in (State.WORKING, State.WAITING):
                for turn in (await self.session(info.id).turns(open_only=True))[:1]:
                    await (turn.deliveries() if self._taker else turn)

        await for_each(await self.sessions(live_only=True, memory=False), finish)
        if self._taker:
            await self._taker.stop()

    async def adopt(
        self, id: str, *, tmux_pane: str, route: str | None = None, node: str | None = None
    ) -> ClusterSession:
        """Make a session of the Claude Code in a tmux pane. With several nodes, name its `node`."""
        session, node = self.session(id, route=route), await self._node_with("pane", node)
        await self._link().call_session(
            id, "adopt", {"tmux_pane": tmux_pane, "route": route}, node=node
        )
        return session

    async def take_over(
        self,
        id: str,
        *,
        conversation: str | os.PathLike[str],
        agent: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        route: str | None = None,
        node: str | None = None,
    ) -> ClusterSession:
        """Make a session from a CLI's conversation on a node. With several, name its `node`."""
        session, name = self.session(id, agent=agent, cwd=cwd, route=route), os.fspath(conversation)
        fields = {"conversation": name, "agent": agent, "cwd": _folder(cwd), "route": route}
        await self._link().call_session(
            id, "take_over", fields, node=await self._node_with("conversation", node)
        )
        return session

    async def import_session(
        self,
        path: str | os.PathLike[str],
        *,
        id: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stale: bool = False,
    ) -> ClusterSession:
        """Make a session from an archive on this machine, on the node with the most room."""
        link, archive = self._link(), Path(checks.path("the archive's path", path))
        exported_id, agent = await asyncio.to_thread(files.session_in_archive, archive)
        session = self.session(exported_id if id is None else id)
        async with files.offered(link, [("archive", archive)]) as [(_, name)]:
            fields = {"archive": name, "cwd": _folder(cwd), "stale": bool(stale)}
            await link.call_session(session.id, "import_session", fields, agent=agent)
        return session

    async def backup(self, folder: str | os.PathLike[str]) -> None:
        """Have each node write its backup to `folder/NODE`, on its own machine."""
        await self._on_all("backup", "ok", folder=checks.path("the folder", folder))

    async def purge(self, *, inactive_for: timedelta, dry_run: bool = False) -> list[str]:
        """Delete each session that is at rest and has been inactive that long. Return their ids."""
        if not isinstance(inactive_for, timedelta):
            raise InvalidRequest(f"inactive_for must be a timedelta, not {inactive_for!r}")
        lists = await self._on_all(
            "purge", "ids", inactive_for_s=inactive_for.total_seconds(), dry_run=bool(dry_run)
        )
        return [id for ids in lists for id in ids]

    def events(self) -> AsyncIterator[Event]:
        """Yield every node's events from this call on, until the cluster closes."""
        return self._events.subscribe()

    # Nodes.

    async def nodes(self) -> list[NodeInfo]:
        """Describe each node that has not been evicted, in the order of their names."""
        peers, table = self._link().peers, await self._link().table()

        async def describe(name: str) -> NodeInfo:
            status, draining = await peers.status(name), table[name].state != "active"
            live, sessions = (status.live, status.sessions) if status else (0, 0)
            return NodeInfo(name, status is not None, draining, live, sessions)

        return await for_each(sorted(n for n in table if not peers.is_evicted(n)), describe)

    async def drain_node(self, name: str) -> None:
        """Move every session off a running node. It takes no new ones until it is restarted."""
        await self._record(name)
        await self._link().call_node(name, "drain_node")
        self._link().peers.forget_statuses()

    async def evict_node(self, name: str) -> None:
        """Declare a node that is down to be lost, and restore its sessions on the others."""
        link = self._link()
        if (await self._record(name)).state != "evicted" and await link.peers.status(name):
            raise InvalidRequest(f"node {name!r} is up: drain it and stop it before you evict it")
        await link.keep_trying(lambda: link.directory.change_node(name, state="evicted"))
        await link.table()
        link.peers.forget_statuses()

        async def lost_ids() -> list[str]:
            return [home.id async for home in link.directory.homes_on(name)]

        # Any call on a session of an evicted node makes the node that gets it restore the session.
        try:
            await for_each(
                await link.keep_trying(lost_ids),
                lambda id: self.session(id).turns(limit=0),
                RESTORES_AT_ONCE,
            )
        except NodeDown as error:
            raise NodeDown(
                f"node {name!r} is evicted, but sessions are left ({error}): evict it again"
            ) from None

    def _link(self) -> Link:
        if self._open is None:
            raise PoolClosed("the cluster is not open: use it within `async with`")
        return self._open

    async def _record(self, name: str) -> NodeRecord:
        table = await self._link().table()
        if name not in table:
            raise InvalidRequest(
                f"there is no node {name!r}: use one of {', '.join(sorted(table))}"
            )
        return table[name]

    async def _node_with(self, what: str, node: str | None) -> str:
        nodes = await self._holders()
        if node is None and len(nodes) == 1:
            return nodes[0]
        if node is None or node not in nodes:
            raise InvalidRequest(f"node must name the {what}'s machine: one of {', '.join(nodes)}")
        return node

    async def _holders(self) -> list[str]:
        table = await self._link().table()
        return sorted(name for name, one in table.items() if one.state in ("active", "draining"))

    async def _on_all(self, operation: str, result_field: str, **fields: Any) -> list[Any]:
        """If one node is down the others still act, and then this raises `NodeDown`."""
        link = self._link()
        results = await for_each(
            await self._holders(), lambda node: link.call_node(node, operation, **fields)
        )
        return [result[result_field] for result in results]


def _folder(cwd: object) -> str | None:
    return None if cwd is None else checks.path("cwd", cwd)
