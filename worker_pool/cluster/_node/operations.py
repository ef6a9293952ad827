"""The operations on a whole node: the table's, and those that only a cluster needs."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from worker_pool import NoListener, PoolError, RetryLater, SuspendOutcome
from worker_pool._operations import OPERATIONS, Backend
from worker_pool._operations.errors import ErrorBody
from worker_pool._operations.polling import Batch, PolledStreams
from worker_pool._operations.service import parse
from worker_pool._tasks import paced
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._directory import Home
from worker_pool.cluster._node.homes import Homes
from worker_pool.cluster._node.membership import Membership
from worker_pool.cluster._node.moves import Moves
from worker_pool.cluster._node.outbox import NodeApprovals, NodeOutbox
from worker_pool.cluster._node.snapshots import Snapshots
from worker_pool.cluster._wire import POLL_S, NodeStatus, SinkSettings, to_exception, typed


async def run_operation(backend: Backend, name: str, fields: dict[str, Any]) -> Any:
    return await OPERATIONS[name].run(backend, parse(OPERATIONS[name], fields))


async def tagged(items: AsyncIterator[Any], keep: Callable[[Any], bool]) -> AsyncIterator[Any]:
    """Pair each item of a stream with the name of its type."""
    async for item in items:
        if keep(item):
            yield type(item).__name__, item


@dataclass
class NodeOperations:
    _backend: Backend
    _outbox: NodeOutbox
    _approvals: NodeApprovals
    _agents: list[str]
    _membership: Membership
    _homes: Homes
    _snapshots: Snapshots
    _moves: Moves
    _streams: PolledStreams
    is_closing: bool = False

    async def run(self, name: str, fields: dict[str, Any], key: str) -> Any:
        own: dict[str, Callable[..., Awaitable[Any]]] = {
            "status": self._status,
            "take_items": self._take_items,
            "end_poll": self._end_poll,
            "ack_item": self._ack_item,
            "take_approvals": self._approvals.poll,
            "ask_user": self._approvals.ask_user,
            "poll_stream": self._poll_stream,
            "drain_node": self._moves.drain,
            "arrive": self._arrive,
        }
        if name in own:
            return await own[name](**fields)
        if name == "backup":
            os.makedirs(fields["folder"], 0o700, exist_ok=True)
            fields = {
                "folder": os.path.join(fields["folder"], self._membership.name.replace("/", "_"))
            }
        result = await run_operation(self._backend, name, fields)
        if name == "events":
            self._streams.open(key, tagged(result, self._is_of_home))
            return key
        if name == "list_sessions":
            return type(result)([self._homes.describe(one) async for one in paced(result.sessions)])
        if name == "purge" and not fields.get("dry_run"):
            await self._erase_snapshots(result.ids)
        elif name in ("suspend_all", "sweep"):
            ids = (
                one.session_id for one in result.results if one.outcome is SuspendOutcome.SUSPENDED
            )
            await self._snapshots.flush([one for id in ids if (one := self._homes.find(id))])
        return result

    async def _status(self) -> NodeStatus:
        if self.is_closing:
            raise Unavailable("it is shutting down")
        pool = self._backend.pool
        return NodeStatus(
            live=len(await pool.sessions(live_only=True, memory=False)),
            sessions=await pool.count_sessions(),
            max_live=pool.limits.max_live,
            max_file_bytes=pool.limits.max_file_bytes,
            agents=self._agents,
            accepting=self._membership.record.state == "active",
        )

    async def _take_items(self, bot: str, settings: Any, holding: list[str], limit: int) -> Any:
        items = await self._outbox.poll(bot, typed(settings, SinkSettings), holding, limit)
        return {"items": items, "timeout_s": self._backend.pool.limits.send_timeout_s}

    async def _end_poll(self, bot: str) -> None:
        self._outbox.end_poll(bot)

    async def _ack_item(
        self,
        receipt: str,
        status: str,
        platform_id: str | None = None,
        after_s: float = 0,
        error: Any = None,
        maybe_received: bool = False,
    ) -> None:
        if status == "sent":
            self._outbox.ack(receipt, "sent", platform_id=platform_id)
        elif status == "no_listener":
            self._outbox.fail(receipt, NoListener(maybe_received=maybe_received))
        elif status == "retry":
            self._outbox.fail(receipt, RetryLater(after_s))
        else:
            self._outbox.fail(receipt, error and to_exception(typed(error, ErrorBody)))

    async def _poll_stream(self, id: str, position: int) -> Batch:
        return await self._streams.poll(id, position, POLL_S)

    async def _arrive(self, home: Any, revision: int) -> None:
        await self._moves.arrive(typed(home, Home), revision)

    def _is_of_home(self, event: object) -> bool:
        """Erasing the old copy of a session ends its scheduled turns, which go on at its home."""
        resident = self._homes.find(getattr(event, "session_id", ""))
        return not (resident and resident.in_transit)

    async def _erase_snapshots(self, ids: list[str]) -> None:
        for id in ids:
            with self._homes.use(id) as resident:
                with suppress(Unavailable, PoolError):
                    await self._snapshots.release_if_gone(resident)
                resident.version += 1
                self._snapshots.request(resident)  # This tries again if that failed.
