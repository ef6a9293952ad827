"""Makes a call reach its node exactly once, through lost messages, restarts and moves."""

import asyncio
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from worker_pool import InvalidRequest, NodeDown, PoolClosed, _traces
from worker_pool._recent import Recent
from worker_pool.cluster._connection import Connection, Unavailable
from worker_pool.cluster._directory import Directory
from worker_pool.cluster._offers import Offers
from worker_pool.cluster._peers import NoResponse, Peers
from worker_pool.cluster._wire import RequestHead, to_exception, traits_of

T = TypeVar("T")

MAX_CACHED_HOMES = 10_000
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.01, 0.5


@dataclass
class HeldReceipt:
    """The receipt of the item that a sink is handling. Each new offer of the item changes it."""

    value: str


held_receipt: ContextVar[HeldReceipt | None] = ContextVar("held_receipt", default=None)


class Backoff:
    """Spaces out the tries of one call, and raises `NodeDown` once they have failed too long."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.reset()

    def reset(self) -> None:
        self._since, self._pause_s = time.monotonic(), FIRST_PAUSE_S

    async def pause(self, cause: Unavailable, remark: str = "") -> None:
        if time.monotonic() - self._since >= self._timeout_s:
            raise NodeDown(f"{cause}, after {self._timeout_s:g} s of trying{remark}") from None
        await asyncio.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)


class Router:
    def __init__(self, connection: Connection, timeout_s: float) -> None:
        self.connection, self.timeout_s = connection, timeout_s
        self.directory, self.peers = Directory(connection), Peers(connection)
        self.offers = Offers(connection)
        self.hold_calls_until: asyncio.Task[None] | None = None
        """No call may overtake a new reader of events, which this task subscribes."""
        self.prepare_node: Callable[[str], Awaitable[None]] | None = None
        """If this is set, it is awaited before each try of a call on a session."""
        self._is_closed = False
        self._homes: Recent[str, str] = Recent(MAX_CACHED_HOMES)

    async def call_node(self, node: str, operation: str, /, **fields: Any) -> Any:
        """Return the result as plain data, or raise the node's error under its public type."""

        async def choose() -> str:
            if self.peers.is_evicted(node):
                raise NodeDown(f"node {node!r} has been evicted")
            return node

        return (await self._call(choose, operation, {"fields": fields}))[1]

    async def try_node(self, node: str, operation: str, /, **fields: Any) -> Any:
        """Call a node once, for a caller that has its own loop. This may raise `Unavailable`."""
        packed = await self.offers.pack(_encoded({"fields": fields}))
        return await _Call(self, operation, packed).follow(node, Backoff(self.timeout_s))

    async def call_session(
        self,
        id: str,
        operation: str,
        fields: dict[str, Any],
        *,
        files: Sequence[tuple[str, str]] = (),
        node: str | None = None,
        agent: str | None = None,
    ) -> tuple[str, Any]:
        """Call the session's home, and return that with the result.

        A new session goes to `node`, or else to a node that has its agent.
        """

        async def choose() -> str:
            if (known := self._homes.get(id)) and not self.peers.is_evicted(known):
                return known
            home, _ = await self.directory.home(id)
            if home is None or home.node is None:
                return node or await self.peers.place(
                    fields.get("agent", agent), creating=traits_of(operation).creates
                )
            if self.peers.is_evicted(home.node):  # The chosen node restores the session.
                needed = None if operation == "delete" else home.settings.get("agent")
                return await self.peers.place(needed)
            self._homes[id] = home.node
            return home.node

        body = {"fields": fields, "session": id, "files": files}
        return await self._call(choose, operation, body, id)

    async def keep_trying(self, work: Callable[[], Awaitable[T]]) -> T:
        """Repeat work on JetStream, which fails while the servers elect a leader."""
        backoff = Backoff(self.timeout_s)
        while True:
            self.check_open()
            try:
                return await work()
            except Unavailable as cause:
                await backoff.pause(cause)

    def close(self) -> None:
        self._is_closed = True
        self.offers.close()

    def check_open(self) -> None:
        if self._is_closed:
            raise PoolClosed("the cluster is not open: use it within `async with`")

    async def _call(
        self,
        choose: Callable[[], Awaitable[str]],
        operation: str,
        body: dict[str, Any],
        session: str | None = None,
    ) -> tuple[str, Any]:
        data = _encoded(body)
        if self.hold_calls_until and not self.hold_calls_until.done():
            await asyncio.wait([self.hold_calls_until])
        packed = await self.offers.pack(data, held=True)
        call, backoff = _Call(self, operation, packed), Backoff(self.timeout_s)
        try:
            while True:
                self.check_open()
                try:
                    node = call.bound_to() or await choose()
                    if session and self.prepare_node:
                        await self.prepare_node(node)
                    return node, await call.follow(node, backoff)
                except Unavailable as cause:
                    self._homes.pop(session or "", None)
                    self.peers.forget_statuses()
                    await backoff.pause(cause, ": it may have got the call" if call.doubt else "")
                    with suppress(Unavailable):
                        await self.peers.refresh()
        finally:
            self.offers.withdraw_packed(packed)


class _Call:
    """One call, and what is known of its tries so far."""

    def __init__(self, router: Router, operation: str, body: bytes) -> None:
        self._router, self._peers, self._body = router, router.peers, body
        self._head = RequestHead(operation, uuid.uuid4().hex, traceparent=_traces.current())
        self._retry = traits_of(operation).retry
        self._repeatable = self._retry != "never"
        self.doubt: str | None = None
        """The node that may be running this call, or may have run it."""

    def bound_to(self) -> str | None:
        """Return the node that alone can tell what became of the call, if it needs that one."""
        if self.doubt and self._peers.is_evicted(self.doubt) and self._retry != "safe":
            raise self._unknown("was evicted")
        return None if self._repeatable else self.doubt

    async def follow(self, node: str, backoff: Backoff) -> Any:
        """Ask this node until it has a result. Raise `Unavailable` if the call is to be retried."""
        head, was_pending = self._head, False
        while True:
            self._router.check_open()
            if not (self._repeatable or self.doubt):
                head.instance = self._peers.instances.get(node, "")
            head.receipt = held.value if (held := held_receipt.get()) else None
            try:
                response, result = await self._peers.request(node, head, self._body)
            except NoResponse:
                self.doubt = node
                raise
            if response.status == "restarted":
                if self.doubt:
                    raise self._unknown("restarted")
            elif response.status == "pending":
                if was_pending:  # One `pending` may be only the wait for a refusal.
                    backoff.reset()
                self.doubt, was_pending = node, True
            elif response.error is None:
                self.doubt = node
                return json.loads(await self._router.offers.unpack(result))
            elif response.status == "failed" and response.error.error != "pool_closed":
                raise to_exception(response.error)
            elif response.status == "failed" and not self._repeatable:
                self.doubt = node
                raise self._unknown("shut down")
            else:
                self.doubt, head.key = None, uuid.uuid4().hex
                raise Unavailable(f"node {node!r} refused the call: {response.error.message}")

    def _unknown(self, what: str) -> NodeDown:
        operation = self._head.operation
        return NodeDown(f"node {self.doubt!r} {what} during `{operation}`, which it may have done")


def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return json.dumps(body, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the call's arguments must be JSON: {error}") from None
