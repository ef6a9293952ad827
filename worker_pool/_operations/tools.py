"""Tools whose functions run in clients, which poll for the calls.

A call goes to one client, and never to another. The pool stores it as begun only once a client
polls, so one that is made while there is none can still run after a restart.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec

from worker_pool import (
    InvalidRequest,
    Start,
    StoreError,
    Tool,
    ToolContext,
    ToolError,
    _schemas,
    _traces,
)
from worker_pool._operations.codec import to_json
from worker_pool._operations.requests import AnswerToolCall, DeclaredTool, TakeToolCalls
from worker_pool._operations.responses import ToolCall, ToolCalls
from worker_pool._system import files
from worker_pool._tasks import Changes, Timer
from worker_pool._tools import as_result, by_name, check_name, misfit

FILE_NAME = "tools.json"
LEASE_S = 5
"""A client with a name that lets this long pass between two polls is taken for dead."""
NOT_RUN = "No bot took the call, so nothing was run."
CLIENT_GONE = "The bot went away during the call, so its outcome is unknown."


@dataclass(eq=False)
class _Waiting:
    call: ToolCall
    answer: "asyncio.Future[AnswerToolCall]"
    is_taken: bool = False
    client: UUID | None = None
    lease: Timer = field(init=False)

    def give_up(self) -> None:
        if not self.answer.done():
            self.answer.set_exception(ToolError(CLIENT_GONE if self.is_taken else NOT_RUN))


class ToolQueue:
    """Give it to `Pool` as its `tools`, and to `control.serve` as `tools`.

    It keeps what clients have declared in the pool's `state_dir`, for the next pool.
    """

    def __init__(self, state_dir: str | os.PathLike[str]) -> None:
        self._path = Path(state_dir, FILE_NAME).expanduser().absolute()
        self._declaring = asyncio.Lock()
        self._waiting: dict[str, _Waiting] = {}
        self._polls: dict[object, TakeToolCalls] = {}
        """The latest poll of each client that is polling now."""
        self._is_finishing = False
        self._changes = Changes()

    async def __call__(self, start: Start) -> list[Tool]:
        try:
            async with self._declaring:  # A bot declares to a new node as it sends a prompt there.
                declared = json.loads(await asyncio.to_thread(self._path.read_bytes))
        except FileNotFoundError:
            return []
        if declared is None:
            question = ToolCall(os.urandom(16).hex(), None, None, None, start)
            declared = (await self._ask(question)).result
            return await asyncio.to_thread(self._described, _typed(declared), start)
        return [_Remote(one, self, start) for one in _typed(declared)]

    async def declare(self, tools: Sequence[DeclaredTool] | None) -> None:
        async with self._declaring:
            await asyncio.to_thread(self._described, tools or (), None)
            try:
                await asyncio.to_thread(self._save, to_json(tools).encode())
            except OSError as error:
                raise StoreError(f"the tools can't be stored: {error.strerror}") from None

    async def take(self, poll: TakeToolCalls) -> ToolCalls:
        """Wait until there is a call for this client, or one that it holds has ended."""
        client = poll.client or object()

        def news() -> tuple[list[_Waiting], list[str]]:
            held = set(poll.holding)
            new = [
                one
                for id, one in self._waiting.items()
                # The answer that gave this client the call may have been lost.
                if (one.client == client and id not in held if one.is_taken else is_open())
            ]
            return new[: poll.limit], [*(held - self._waiting.keys())]

        def is_open() -> bool:
            return self._polls.get(client) is poll and not self._is_finishing

        self._polls[client] = poll
        self._changes.notify()
        self._renew(poll.client, poll.wait_s + LEASE_S)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(poll.wait_s):
                    await self._changes.until(
                        lambda: any(news()) or self._polls.get(client) is not poll
                    )
            new, ended = news()
        finally:
            if self._polls.get(client) is poll:
                del self._polls[client]
        for one in new:
            one.is_taken, one.client = True, poll.client
        self._renew(poll.client, LEASE_S + (poll.wait_s if client in self._polls else 0))
        return ToolCalls([one.call for one in new], ended)

    def answer(self, answer: AnswerToolCall) -> bool:
        """Return False if the call is no longer open."""
        waiting = self._waiting.get(answer.id)
        if waiting is None or waiting.answer.done():
            return False
        waiting.answer.set_result(answer)
        return True

    @asynccontextmanager
    async def served(self, grace_s: float) -> AsyncIterator[None]:
        """After the block no call is handed out, and those that clients have get the grace."""
        self._is_finishing = False
        try:
            yield
            self._is_finishing = True
            if taken := [one.answer for one in self._waiting.values() if one.is_taken]:
                await asyncio.wait(taken, timeout=grace_s)
        finally:
            self._is_finishing = True
            for one in self._waiting.values():
                one.give_up()

    async def _wait_for_client(self) -> None:
        await self._changes.until(
            lambda: not self._is_finishing and any(one.limit for one in self._polls.values())
        )

    async def _ask(self, call: ToolCall) -> AnswerToolCall:
        waiting = _Waiting(call, asyncio.get_running_loop().create_future())
        self._waiting[call.id], waiting.lease = waiting, Timer(waiting.give_up)
        self._changes.notify()
        try:
            answer = await waiting.answer
        finally:
            waiting.lease.set(None)
            del self._waiting[call.id]
            self._changes.notify()
        if answer.error is not None:
            raise ToolError(answer.error)
        return answer

    def _renew(self, client: UUID | None, seconds: float) -> None:
        for one in self._waiting.values():
            if client and one.client == client:
                one.lease.set(asyncio.get_running_loop().time() + seconds)

    def _described(self, declared: Sequence[DeclaredTool], start: Start | None) -> list[Tool]:
        """Check a client's list. That is slow, so it is not repeated for a stored one."""
        for one in declared:
            try:
                if one.input_schema.get("type") != "object":
                    raise InvalidRequest('its input_schema must have the type "object"')
                _schemas.to_json(one.input_schema)
            except InvalidRequest as error:
                raise InvalidRequest(f"the tool {one.name} can't be described: {error}") from None
        return [*by_name(_Remote(one, self, start) for one in declared).values()]

    def _save(self, data: bytes) -> None:
        with files.replacing(self._path) as file:
            file.write(data)


def _typed(declared: object) -> list[DeclaredTool]:
    return msgspec.convert(declared, list[DeclaredTool])


class _Remote(Tool):
    def __init__(self, declared: DeclaredTool, queue: ToolQueue, start: Start | None) -> None:
        self.name, self.needs_approval = check_name(declared.name), declared.needs_approval
        self.description = declared.description or self.name
        self.input_schema = {"properties": {}} | declared.input_schema
        self._queue, self._start = queue, start

    async def _check(self, input_json: str) -> dict[str, Any]:
        arguments: dict[str, Any] = json.loads(input_json)
        if problem := await asyncio.to_thread(_schemas.problem, self.input_schema, arguments):
            raise misfit(problem)
        return arguments

    async def _wait_until_ready(self) -> None:
        await self._queue._wait_for_client()

    async def _call(self, arguments: dict[str, Any], context: ToolContext) -> str | bytes:
        assert self._start
        call = ToolCall(
            context.call_id, self.name, arguments, context, self._start, _traces.current()
        )
        answer = await self._queue._ask(call)
        return as_result(answer.result if answer.image is None else answer.image)
