"""Declares the bot's tools to each node, and runs the calls that the nodes hand out."""

import asyncio
import base64
import json
import logging
from contextlib import suppress
from typing import Any, Self

from worker_pool import Limits, PoolError, Start, Tool, ToolError, _traces
from worker_pool._operations.responses import ToolCall, ToolCalls
from worker_pool._tasks import Changes, bounded
from worker_pool._tools import Tools, as_tool_errors, by_name, check_offered
from worker_pool.cluster._client.link import RETRY_S, Link
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._tasks import TaskOwner, for_each
from worker_pool.cluster._wire import POLL_S, typed

log = logging.getLogger("worker_pool")

CALLS_PER_POLL = 100


class ToolTaker:
    """Leaving its `async with` block gives the running calls the default `shutdown_grace_s`."""

    def __init__(self, link: Link, tools: Tools) -> None:
        self._link, self._tools = link, tools
        self._limit = CALLS_PER_POLL
        self._followed: set[str] = set()
        """The nodes that may hand this bot a call, or whose calls it runs."""
        self._asked: set[str] = set()
        """The nodes that have taken the tools, or have refused them."""
        self._changes = Changes()

    async def __aenter__(self) -> Self:
        await for_each(await self._link.table(), self._try_to_declare)
        self._link.prepare_node = self._declare_if_new
        self._link.follow_nodes(self._follow)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._limit = 0
        if kind is None or issubclass(kind, Exception):
            with suppress(TimeoutError):
                async with asyncio.timeout(Limits.shutdown_grace_s):
                    await for_each([*self._followed], self._poll)  # This ends each earlier poll.
                    await self._changes.until(lambda: not self._followed)

    async def _declare(self, node: str) -> bool:
        """Return False if the node refuses the tools, and raise `Unavailable` if it is down."""
        tools = self._tools
        fields = {"per_start": True} if callable(tools) else {"tools": _declared(by_name(tools))}
        try:
            await self._link.try_node(node, "declare_tools", **fields)
        except PoolError as error:
            if node not in self._asked:
                log.warning("node %r did not take the tools: %s", node, error)
            self._asked.add(node)
            return False
        self._asked.add(node)
        return True

    async def _try_to_declare(self, node: str) -> bool:
        with suppress(Unavailable):
            return await self._declare(node)
        return False

    async def _declare_if_new(self, node: str) -> None:
        """A node that has joined since must have the tools before it starts a session."""
        if node not in self._asked:
            await self._declare(node)

    async def _poll(self, node: str, **fields: object) -> ToolCalls | None:
        fields = {"client": self._link.bot_id, "limit": self._limit, "wait_s": 0} | fields
        with suppress(Unavailable, PoolError):
            return typed(await self._link.try_node(node, "take_tool_calls", **fields), ToolCalls)
        return None

    async def _follow(self, node: str) -> None:
        while not await self._try_to_declare(node):
            await asyncio.sleep(RETRY_S)
        running: dict[str, asyncio.Task[None]] = {}
        self._followed.add(node)
        try:
            async with TaskOwner() as tasks:
                while self._limit or running:
                    news = await self._poll(node, holding=[*running], wait_s=POLL_S)
                    if news is None:
                        await asyncio.sleep(RETRY_S)
                        continue
                    for id in news.ended:
                        running.pop(id).cancel()
                    for call in news.calls:
                        running[call.id] = tasks.spawn(self._answer(node, call))
        finally:
            self._followed.discard(node)
            self._changes.notify()

    async def _answer(self, node: str, call: ToolCall) -> None:
        try:
            with (
                as_tool_errors(call.tool or "list", call.start.session_id),
                _traces.under(call.traceparent),
            ):
                answer = await self._run(call)
        except ToolError as error:
            answer = {"error": str(error)}
        while True:  # A result outlasts an outage. The call's end cancels this.
            with suppress(Unavailable):
                with suppress(PoolError):  # The call has ended.
                    await self._link.try_node(node, "answer_tool_call", id=call.id, **answer)
                return
            await asyncio.sleep(RETRY_S)

    async def _run(self, call: ToolCall) -> dict[str, Any]:
        tools = await self._choose(call.start)
        if call.tool is None or call.context is None:
            return {"result": _declared(tools)}
        tool = check_offered(tools, call.tool)
        result = await tool._call(await tool._check(json.dumps(call.input)), call.context)
        if isinstance(result, str):
            return {"result": result}
        return {"image": base64.b64encode(result).decode()}

    async def _choose(self, start: Start) -> dict[str, Tool]:
        given: Any = self._tools
        return by_name(await bounded(lambda: given(start), None) if callable(given) else given)


def _declared(tools: dict[str, Tool]) -> list[dict[str, Any]]:
    names = ("name", "description", "input_schema", "needs_approval")
    return [{name: getattr(tool, name) for name in names} for tool in tools.values()]
