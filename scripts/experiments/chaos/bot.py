"""The bot that the storm keeps killing. It obeys orders from a pipe, and notes all that it sees."""

import asyncio
import logging
import math
import os
import random
import resource
import traceback
import uuid
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from typing import cast

from scripts.experiments.chaos import processes
from scripts.experiments.chaos.journal import Entry, StormFolder
from scripts.experiments.chaos.sink import FlakyPlatform, summary
from worker_pool import (
    Agent,
    ApprovalRequest,
    Limits,
    NodeDown,
    Pool,
    PoolClosed,
    Session,
    StoreError,
)

SEND_TIMEOUT_S = 0.5
RETRY_S = 0.05
LONGEST_APPROVAL_S = 0.1
MAX_DESCRIPTORS = 512


@dataclass(frozen=True)
class BotSettings:
    folder: StormFolder
    agent: Agent
    max_live: int
    servers: tuple[str, ...] = ()
    """With NATS servers, the bot opens a `Cluster`, and the nodes run the agent."""


def main(settings: BotSettings, seed: str, orders: Connection) -> None:
    prepare_process(settings)
    asyncio.run(Bot(settings, random.Random(seed)).run(orders))


def prepare_process(settings: BotSettings) -> None:
    os.environ[processes.MARK] = str(settings.folder.path)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (MAX_DESCRIPTORS + 4 * settings.max_live, hard_limit)
    )
    log_format = "%(created).3f %(process)d %(levelname)s %(message)s"
    logging.basicConfig(filename=settings.folder.host_log, level=logging.INFO, format=log_format)


class Bot:
    def __init__(self, settings: BotSettings, rng: random.Random) -> None:
        self._folder, self._agent, self._rng = settings.folder, settings.agent, rng
        self._cwd = None if settings.servers else self._folder.work
        self._holds = False
        """True once requests for approval are left to the next host."""
        sink = FlakyPlatform(self._folder, rng)
        if settings.servers:
            from worker_pool.cluster import Cluster

            self._cluster = Cluster(settings.servers, sink=sink, approver=self._approve)
            self._pool = cast(Pool, self._cluster)
        else:
            self._pool = Pool(
                settings.agent,
                state_dir=self._folder.state_dir,
                sink=sink,
                approver=self._approve,
                limits=Limits(max_live=settings.max_live, send_timeout_s=SEND_TIMEOUT_S),
            )

    async def run(self, orders: Connection) -> None:
        """Obey orders until the pipe is closed."""
        readable, loop = asyncio.Event(), asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            await self._open(stack)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            loop.add_reader(orders.fileno(), readable.set)
            with suppress(EOFError):
                while await readable.wait():
                    readable.clear()
                    while orders.poll():
                        tasks.create_task(self._obey_until_done(orders.recv()))
            loop.remove_reader(orders.fileno())

    async def _open(self, stack: AsyncExitStack) -> None:
        while True:
            with suppress(StoreError, NodeDown):  # The disk is full, or NATS is down.
                await stack.enter_async_context(self._pool)
                return self._folder.note("opened", host=os.getpid())
            await asyncio.sleep(RETRY_S)

    async def _approve(self, request: ApprovalRequest) -> bool:
        noted = {"turn_id": request.turn_id, "id": request.id, "host": os.getpid()}
        self._folder.note("approving", **noted)
        await asyncio.sleep(math.inf if self._holds else self._rng.uniform(0, LONGEST_APPROVAL_S))
        self._folder.note("approved", **noted)
        return True

    async def _obey_until_done(self, order: Entry) -> None:
        """Repeat an order that fails for lack of room, or of a node. Any other error is a fault."""
        while True:
            try:
                return await self._obey(order)
            except (StoreError, NodeDown) as error:
                self._folder.note("refused", cause=str(error), **order)
                await asyncio.sleep(RETRY_S)
            except PoolClosed:
                return None
            except Exception:
                return self._folder.note("raised", trace=traceback.format_exc(), **order)

    async def _obey(self, order: Entry) -> None:
        match order["do"]:
            case "use_up_descriptors":
                await _use_up_descriptors(order["seconds"])
            case "hold_approvals":
                self._holds = True
            case "read_archives":
                await self._read_archives()
            case "drain":
                while not await self._another_node_is_active(order["node"], order["of"]):
                    await asyncio.sleep(RETRY_S)
                await self._cluster.drain_node(order["node"])
                self._folder.note("drained", node=order["node"], number=order["number"])
            case "count_sessions":
                if (count := await self._pool.count_sessions()) != order["expected"]:
                    raise AssertionError(
                        f"the nodes hold {count} sessions, not {order['expected']}"
                    )
            case _:
                await self._call_session(order)

    async def _another_node_is_active(self, name: str, node_count: int) -> bool:
        """The other nodes may not have started yet, or may still be restarting after a drain."""
        nodes = await self._cluster.nodes()
        is_active = any(node.name != name and not node.draining for node in nodes)
        return is_active and len(nodes) == node_count

    async def _call_session(self, order: Entry) -> None:
        id = order["session_id"]
        session = self._pool.session(id, cwd=self._cwd, route=f"to-{id}")
        match order["do"]:
            case "submit":
                await self._submit(session, order)
            case "suspend":
                await session.suspend()
            case "cancel":
                await session.turn(order["turn_id"]).cancel()
            case "send_file":
                await self._send_file(session, f"{id}-{uuid.uuid4().hex}.txt")
            case "export" if await session.info():
                await session.export(self._folder.archives / id)
            case "report":
                turn = session.turn(order["turn_id"])
                statuses = [delivery.status for delivery in await turn.deliveries()]
                self._folder.note("stored", statuses=statuses, **summary(await turn))

    async def _submit(self, session: Session, order: Entry) -> None:
        id, extras = order["turn_id"], {}
        if "when_busy" in order:
            extras["when_busy"] = order["when_busy"]
        if order.get("file"):
            extras["files"] = [(f"file-of-{id}.txt", id.encode())]
        if "not_before" in order:
            extras["not_before"] = datetime.fromtimestamp(order["not_before"], UTC)
        await session.submit(order["prompt"], turn_id=id, metadata=id, **extras)
        if order.get("cancel_at_once"):
            await session.turn(id).cancel()
        self._folder.note("accepted", turn_id=id)

    async def _send_file(self, session: Session, name: str) -> None:
        [delivery] = await session.send(files=[(name, name.encode())])
        self._folder.note("file settled", name=name, status=delivery.status)

    async def _read_archives(self) -> None:
        """Note the outcomes in each session's last archive, with a pool that runs no turn."""
        state_dir, work_dir = self._folder.imports / "state", self._folder.imports / "work"
        async with Pool(self._agent, state_dir=state_dir, work_dir=work_dir) as pool:
            await pool.drain()
            for archive in self._folder.archives.glob("s*[0-9]"):
                copy = await pool.import_session(archive)
                still_open = {turn.id for turn in await copy.turns(open_only=True)}
                for turn in await copy.turns():
                    if turn.id not in still_open:
                        self._folder.note("archived", **summary(await turn))


async def _use_up_descriptors(seconds: float) -> None:
    """Take every free descriptor, as a leak elsewhere in a host would, and then free them."""
    loop, held = asyncio.get_running_loop(), []
    until = loop.time() + seconds
    while loop.time() < until:
        with suppress(OSError):
            while True:
                held.append(os.dup(2))
        await asyncio.sleep(0.01)
    for fd in held:
        os.close(fd)
