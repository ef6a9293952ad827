"""The bot that the storm keeps killing. It obeys orders from a pipe, and notes all that it sees."""

import asyncio
import logging
import os
import random
import resource
import signal
import time
import traceback
import uuid
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from typing import cast

import worker_pool
from scripts.experiments.chaos import processes
from scripts.experiments.chaos.journal import Entry, StormFolder
from scripts.experiments.chaos.requests import APPROVAL_TIMEOUT_S, Requests, describe
from scripts.experiments.chaos.sink import FlakyPlatform, summary
from worker_pool import (
    Agent,
    InvalidRequest,
    Limits,
    NodeDown,
    Pool,
    PoolClosed,
    Session,
    StateChanged,
    StoreError,
)

SEND_TIMEOUT_S = 0.5
RETRY_S = 0.05
SHUTDOWN_GRACE_S = 0.3
WAIT_FOR_A_REQUEST_S = 15
MAX_DESCRIPTORS = 512
ENDLESS = ("watch", "press_button", "finish")
"""The bot does not wait for these orders when it finishes."""


@dataclass(frozen=True)
class BotSettings:
    folder: StormFolder
    agent: Agent
    max_live: int
    servers: tuple[str, ...] = ()
    """With NATS servers, the bot opens a `Cluster`, and the nodes run the agent."""
    is_released: bool = False
    """True while the bot runs on the released version, which has no tools, buttons or branches."""

    @property
    def limits(self) -> Limits:
        return Limits(
            max_live=self.max_live,
            send_timeout_s=SEND_TIMEOUT_S,
            approval_timeout_s=APPROVAL_TIMEOUT_S,
            shutdown_grace_s=SHUTDOWN_GRACE_S,
        )


def main(settings: BotSettings, seed: str, orders: Connection) -> None:
    prepare_process(settings)
    os.chdir(settings.folder.work)  # The released version's agents work in the host's folder.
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
        self._folder, self._agent = settings.folder, settings.agent
        self._is_released = settings.is_released
        self._tasks: set[asyncio.Task[None]] = set()
        self._leaves = asyncio.Event()
        self._requests = requests = Requests(self._folder, self._begin)
        options: Entry = {"sink": FlakyPlatform(self._folder, rng, requests)}
        if settings.is_released:
            options |= {"approver": lambda request: requests.decide(dict(vars(request)))}
        else:
            options |= {"approver": requests.approve, "tools": requests.tools()}
        if settings.servers:
            from worker_pool.cluster import Cluster

            self._cluster = Cluster(settings.servers, **options)
            self._pool = cast(Pool, self._cluster)
        else:
            options |= {"state_dir": self._folder.state_dir, "limits": settings.limits}
            self._pool = Pool(settings.agent, **options)

    async def run(self, orders: Connection) -> None:
        """Obey orders until the pipe is closed. A redeploy closes the pool under running calls."""
        loop = asyncio.get_running_loop()

        def read_orders() -> None:
            try:
                while not self._leaves.is_set() and orders.poll():
                    self._begin(orders.recv())
            except EOFError:
                loop.remove_reader(orders.fileno())
                self._begin({"do": "finish"})

        async with AsyncExitStack() as stack:
            await self._open(stack)
            loop.add_signal_handler(signal.SIGTERM, self._detach)
            loop.add_reader(orders.fileno(), read_orders)
            self._begin({"do": "watch"})
            if not self._is_released:
                self._begin({"do": "find_buttons"})
            await self._leaves.wait()
            loop.remove_reader(orders.fileno())

    async def _open(self, stack: AsyncExitStack) -> None:
        while True:
            with suppress(StoreError, NodeDown):  # The disk is full, or NATS is down.
                await stack.enter_async_context(self._pool)
                is_released = worker_pool.__file__.startswith(str(self._folder.release))
                return self._folder.note("opened", host=os.getpid(), is_released=is_released)
            await asyncio.sleep(RETRY_S)

    def _begin(self, order: Entry) -> None:
        task = asyncio.create_task(self._obey_until_done(order), name=order["do"])
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _detach(self) -> None:
        self._pool.on_exit = "detach"
        self._leaves.set()

    async def _redeploy(self, how: str) -> None:
        """Stop answering, and go once there is a request or a call to leave behind."""
        self._requests.holds = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._requests.one_is_open.wait(), WAIT_FOR_A_REQUEST_S)
        await asyncio.sleep(random.uniform(0, RETRY_S))
        self._folder.note("redeploying", how=how, open=len(self._requests.open))
        if how == "close":
            self._leaves.set()
        else:
            os.kill(os.getpid(), signal.Signals[how])

    async def _obey_until_done(self, order: Entry) -> None:
        """Repeat an order that fails for lack of room, or of a node. Any other error is a fault."""
        while True:
            try:
                await self._obey(order)
                break
            except (StoreError, NodeDown) as error:
                self._folder.note("refused", cause=str(error), **order)
                await asyncio.sleep(RETRY_S)
            except PoolClosed:
                return
            except Exception:
                self._folder.note("raised", trace=traceback.format_exc(), **order)
                break
        if "number" in order:
            self._folder.note("done", **order)

    async def _obey(self, order: Entry) -> None:
        match order["do"]:
            case "use_up_descriptors":
                ends_at = (now := time.time()) + order["seconds"]
                self._folder.note("blow", kind="no descriptors", began=now, at=ends_at)
                await _use_up_descriptors(order["seconds"])
            case "redeploy":
                await self._redeploy(order["how"])
            case "watch":
                async for event in self._pool.events():
                    if isinstance(event, StateChanged):
                        self._folder.note("state", session_id=event.session_id, state=event.state)
            case "find_buttons":  # The chat still shows what an earlier run has posted.
                for request in await self._pool.approvals():
                    self._begin({"do": "press_button"} | describe(request))
            case "press_button":
                await self._pool.answer(order["id"], await self._requests.decide(order))
            case "finish":
                await asyncio.gather(*(one for one in self._tasks if one.get_name() not in ENDLESS))
                self._leaves.set()
            case "read_archives":
                await self._read_archives()
            case "drain":
                while not await self._another_node_is_active(order["node"], order["of"]):
                    await asyncio.sleep(RETRY_S)
                await self._cluster.drain_node(order["node"])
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
        session = self._pool.session(id, route=f"to-{id}")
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
            case "fork":
                await self._fork(session, order["id"], order["turn_id"])
            case "rewind":
                await session.rewind(order["turn_id"])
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

    async def _fork(self, session: Session, id: str, at: str) -> None:
        try:
            await session.fork(id, at=at, route=f"to-{id}")
        except InvalidRequest:  # An earlier try may have made it.
            if not await self._pool.session(id).info():
                raise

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
