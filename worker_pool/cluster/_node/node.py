"""A node: an ordinary pool that answers on NATS."""

import asyncio
import inspect
import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Literal, Self

from worker_pool import (
    Agent,
    Event,
    InvalidRequest,
    Limits,
    NodeDown,
    Pool,
    PoolClosed,
    PoolError,
    Start,
    State,
    StateChanged,
)
from worker_pool._operations import Backend
from worker_pool._operations.polling import PolledStreams
from worker_pool._operations.tools import ToolQueue
from worker_pool._tasks import paced
from worker_pool.cluster._connection import Connection, Unavailable
from worker_pool.cluster._node.folder import NodeFolder
from worker_pool.cluster._node.homes import Elsewhere, Homes
from worker_pool.cluster._node.login import LoginCheck
from worker_pool.cluster._node.membership import Membership
from worker_pool.cluster._node.moves import Moves
from worker_pool.cluster._node.operations import NodeOperations
from worker_pool.cluster._node.outbox import NodeApprovals, NodeOutbox
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._node.responder import Responder
from worker_pool.cluster._node.session_calls import SessionCalls
from worker_pool.cluster._node.snapshots import Snapshots
from worker_pool.cluster._router import Router
from worker_pool.cluster._tasks import TaskOwner, for_each

log = logging.getLogger("worker_pool")

CHECK_EVERY_S = 1
PEER_TIMEOUT_S = 30
GATE_POLL_S = 0.05
AUDITS_AT_ONCE = 8
MAX_NAME_CHARS = 100


class Node:
    """Serves a pool to a cluster while it is open: use it with `async with`.

    `worker-pool serve --nats` runs one. Use this class where an agent needs an `args` or `env`
    function. Opening raises `InvalidRequest` if the cluster refuses this state folder, or
    if NATS needs no login and there is any agent but `Demo`. `pool` is for reading and suspending:
    a session must change only through a `Cluster`.
    """

    def __init__(
        self,
        servers: str | Sequence[str],
        agents: Agent | Mapping[str, Agent],
        *,
        node: str,
        state_dir: str | os.PathLike[str],
        work_dir: str | os.PathLike[str],
        limits: Limits = Limits(),  # noqa: B008 (it is frozen)
        on_exit: Literal["interrupt", "detach"] = "detach",
        name: str = "pool",
        **nats_options: Any,
    ) -> None:
        if not (isinstance(node, str) and 0 < len(node) <= MAX_NAME_CHARS and node.isprintable()):
            raise InvalidRequest(
                f"a node's name must be 1 to {MAX_NAME_CHARS} printable characters"
            )
        named = {agents._kind.name: agents} if isinstance(agents, Agent) else agents
        self.name, self._agents = node, list(named)
        self._connection = Connection(servers, name, nats_options)
        self._login = LoginCheck(self._connection, list(named.values()))
        outbox, approvals = NodeOutbox(lambda id: self._homes.find(id)), NodeApprovals()
        self._tools = ToolQueue(state_dir)
        self.pool = Pool(
            {key: self._gated(agent) for key, agent in named.items()},
            state_dir=state_dir,
            work_dir=work_dir,
            sink=outbox,
            approver=approvals,
            tools=self._tools,
            limits=limits,
            on_exit=on_exit,
        )
        self._outbox, self._approvals = outbox, approvals
        self._tasks, self._stack = TaskOwner(), AsyncExitStack()
        self._failure: PoolError | None = None
        self._failed = asyncio.Event()
        self._audited_at_reconnect: int | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._stack.__aexit__(*details)

    async def serve_forever(self) -> None:
        """Raise when the node can't go on, as when it finds that it has been evicted."""
        await self._failed.wait()
        raise self._failure or PoolClosed("the node has stopped")

    async def _open(self, stack: AsyncExitStack) -> None:
        pool, connection, folder = self.pool, self._connection, NodeFolder(self.pool.state_dir)
        stack.enter_context(folder.locked())
        membership = self._membership = Membership(connection, folder, self.name, self._login)
        await stack.enter_async_context(connection)
        router = Router(connection, PEER_TIMEOUT_S)
        stack.callback(router.offers.close)
        # The pool opens only after this, or an evicted node would run its queued prompts.
        await router.keep_trying(membership.register)
        if await router.peers.status(self.name):
            raise InvalidRequest(
                f"node {self.name!r} is running already, from a copy of this folder"
            )
        homes = self._homes = Homes(pool, folder, router.directory, membership, self._changed)
        await homes.load()
        snapshots = Snapshots(pool, homes, membership, connection, folder, self._tasks)
        moves = Moves(pool, homes, snapshots, membership, router, folder)
        self._snapshots = snapshots
        backend = Backend(pool, self._outbox, tools=self._tools)
        streams = await stack.enter_async_context(PolledStreams())
        operations = NodeOperations(
            backend,
            self._outbox,
            self._approvals,
            self._agents,
            membership,
            homes,
            snapshots,
            moves,
            streams,
        )
        sessions = SessionCalls(
            backend, router, membership, homes, snapshots, moves, folder, streams, self._tasks
        )
        responder = Responder(router, backend, membership, operations, sessions)
        # The responder outlasts the pool, so that bots can acknowledge the pool's last sends.
        await stack.enter_async_context(responder)
        events = pool.events()
        await stack.enter_async_context(pool)
        await stack.enter_async_context(self._tasks)
        self._tasks.spawn(self._follow(events))
        await self._note_sessions_of_plain_pool()
        await router.keep_trying(snapshots.start)
        # A restart ends a drain, so that an upgraded node takes sessions again.
        await router.keep_trying(lambda: membership.set(state="active"))
        if not membership.record.listed:
            await router.keep_trying(self._audit)
        self._tasks.spawn(self._keep_checking())
        self._tasks.spawn(self._keep_mending())
        stack.callback(responder.stop_taking_work)
        await router.keep_trying(responder.listen)

    def _gated(self, agent: Agent) -> Agent:
        """Return the agent with an `env` function that lets a CLI start only at its home."""

        async def env(start: Start) -> Any:
            with self._homes.use(start.session_id) as resident:
                while resident.in_transit:
                    await asyncio.sleep(GATE_POLL_S)
                if resident.disputed:
                    raise Elsewhere
            given = agent.env(start) if callable(agent.env) else agent.env
            return await given if inspect.isawaitable(given) else given

        return replace(agent, env=env)

    def _changed(self, resident: Resident) -> None:
        if not resident.live:
            self._snapshots.request(resident)

    async def _follow(self, events: AsyncIterator[Event]) -> None:
        async for event in events:
            if isinstance(event, StateChanged) and (resident := self._homes.find(event.session_id)):
                with resident.changing():
                    resident.live = event.state is not State.DORMANT

    async def _note_sessions_of_plain_pool(self) -> None:
        """A state folder that has served one machine brings its sessions into the cluster."""
        for closed in (False, True):
            async for info in paced(await self.pool.sessions(memory=False, closed=closed)):
                with self._homes.use(info.id) as resident:
                    async with resident.deciding:
                        if resident.record is None and await self._homes.exists(info.id):
                            await self._homes.set_phase(resident, "home", 0)

    async def _keep_checking(self) -> None:
        try:
            while not self._connection.client.is_closed:
                with suppress(Unavailable):
                    await self._membership.check()
                await self._login.check_all_if_due()
                await asyncio.sleep(CHECK_EVERY_S)
            raise NodeDown("NATS has closed the connection for good: check the node's login")
        except InvalidRequest as refusal:
            self.pool.on_exit, self._failure = "interrupt", refusal
        except PoolError as error:
            self._failure = error
        self._failed.set()

    async def _keep_mending(self) -> None:
        """Finish the moves that were cut short, and put back what JetStream may have lost."""
        while True:
            try:
                reconnects = self._connection.client.stats["reconnects"]
                if reconnects != self._audited_at_reconnect or not self._membership.record.listed:
                    await self._finish_moves()
                    await self._audit()
                await self._finish_moves()
            except PoolError as error:
                log.warning("the node can't mend its records: %s", error)
            except Unavailable:
                pass
            await asyncio.sleep(CHECK_EVERY_S)

    async def _finish_moves(self) -> None:
        for resident in [*self._homes.moving]:
            if not resident.deciding.locked():
                with self._homes.use(resident.id), suppress(Unavailable):
                    async with resident.deciding:
                        await self._homes.finish_move(resident)

    async def _audit(self) -> None:
        async def audit(resident: Resident) -> None:
            if resident.in_transit:  # Its move holds its lock, and may be waiting for this audit.
                return
            with self._homes.use(resident.id), suppress(Elsewhere):
                async with resident.deciding:
                    if await self._homes.audit(resident) | await self._snapshots.is_lost(resident):
                        resident.version += 1
                        self._snapshots.request(resident)

        reconnects = self._connection.client.stats["reconnects"]
        await for_each(self._homes.held(), audit, AUDITS_AT_ONCE)
        await self._membership.set(listed=True)
        self._audited_at_reconnect = reconnects
