"""Runs operations for any transport, and can make each call short and safe to repeat."""

import asyncio
import contextvars
import hashlib
import uuid
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import msgspec

from worker_pool import _traces
from worker_pool._operations.codec import FieldError, convert, to_json
from worker_pool._operations.errors import ApiError, as_api_error, invalid_field
from worker_pool._operations.requests import ApiRequest
from worker_pool._operations.responses import Pending
from worker_pool._operations.table import Backend, Operation

Work = Callable[[], Awaitable[Any]]

MAX_RUNNING = 10_000
MAX_REMEMBERED = 10_000
MAX_KEY_CHARS = 256


def parse(operation: Operation, fields: Mapping[str, Any], *, strict: bool = True) -> ApiRequest:
    """Make an operation's request from plain data. A null in a typed field is left out."""
    typed = _typed_fields(operation.request)
    given = {name: one for name, one in fields.items() if one is not None or name not in typed}
    try:
        return convert(given, operation.request, strict=strict)
    except FieldError as error:
        raise invalid_field(error.field, error.problem) from None


@dataclass(frozen=True)
class _KeyedCall:
    digest: bytes
    task: "asyncio.Task[Any]"


class Service:
    """Answers the operations of one pool. Use it with `async with`.

    Keys are remembered in memory. `instance_id` differs after a restart, so a caller can tell
    that a repeat would no longer be recognised. The key of a prompt or a send also becomes its
    id in the store, which does outlast a restart.
    """

    def __init__(self, backend: Backend, *, is_node: bool = False) -> None:
        self.instance_id = uuid.uuid4().hex
        self._backend, self._is_node = backend, is_node
        self._running: set[asyncio.Task[Any]] = set()
        self._by_key: OrderedDict[str, _KeyedCall] = OrderedDict()

    async def __aenter__(self) -> "Service":
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        if self._backend.outbox:
            self._backend.outbox.release_all()

    async def call(
        self,
        operation: Operation,
        request: ApiRequest,
        *,
        key: str | None = None,
        wait_s: float | None = None,
        receipt: str | None = None,
        traceparent: str | None = None,
    ) -> Any:
        """Return the operation's result, or raise `ApiError`.

        After `wait_s` it returns `Pending`, and a change goes on. A change that is repeated with
        the same `key` runs once, and each repeat gets its result. A client that calls while it
        holds an outbox item gives that item's `receipt`. The call then counts as made by the sink,
        so it does not wait behind that item.
        """
        identity: object = [operation.name, request]
        if key is not None and (field := operation.id_field) and getattr(request, field) is None:
            identity = (await asyncio.to_thread(_digest, [key, identity])).hex()[:32]
            request = msgspec.structs.replace(request, **{field: identity})
        work = partial(self._run, operation, request, traceparent)
        if key is None and wait_s is None and receipt is None:
            return await _with_api_errors(work)
        anew = operation.traits.read_only
        return await self.perform(
            work, identity, anew=anew, key=key, wait_s=wait_s, receipt=receipt
        )

    async def perform(
        self,
        work: Work,
        identity: object,
        *,
        anew: bool,
        key: str | None,
        wait_s: float | None,
        receipt: str | None,
    ) -> Any:
        """Do any work as `call` does an operation. A repeat of a key must have the same `identity`.

        With `anew`, the key is ignored and the work ends with this wait.
        """
        if key is None or anew:
            task = self._start(work, receipt)
        else:
            task = await self._start_once(key, work, identity, receipt)
        try:
            await asyncio.wait([task], timeout=wait_s)
            if task.cancelled():
                raise ApiError("pool_closed", "the pool is closing: ask the next one")
            return task.result() if task.done() else Pending()
        finally:
            if anew:
                task.cancel()

    def forget(self, key: str) -> None:
        """Drop the result of a call that may safely run again."""
        self._by_key.pop(key, None)

    async def open_stream(self, operation: Operation, request: ApiRequest) -> AsyncIterator[Any]:
        """Subscribe to a streaming operation, and return its items."""
        items: AsyncIterator[Any] = await self.call(operation, request)
        return items

    async def _run(self, operation: Operation, request: ApiRequest, traceparent: str | None) -> Any:
        if self._is_node and operation.traits.effect in ("change", "prompt"):
            # Such a call would bypass the cluster, and could be lost in a move of its session.
            problem = f"this pool is a node, and takes `{operation.name}` only from its cluster"
            raise ApiError("invalid_request", problem)
        with _traces.under(traceparent):
            return await operation.run(self._backend, request)

    def _start(self, work: Work, receipt: str | None) -> "asyncio.Task[Any]":
        if len(self._running) >= MAX_RUNNING:
            raise ApiError("queue_full", f"{MAX_RUNNING:,} requests are running already")
        outbox = self._backend.outbox
        context = outbox.context(receipt) if outbox and receipt else contextvars.copy_context()
        task = asyncio.create_task(_with_api_errors(work), context=context)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # Asyncio would log an error whose caller has stopped waiting.

    async def _start_once(
        self, key: str, work: Work, identity: object, receipt: str | None
    ) -> "asyncio.Task[Any]":
        if not 0 < len(key) <= MAX_KEY_CHARS:
            raise ApiError("invalid_request", f"a key must have 1 to {MAX_KEY_CHARS} characters")
        digest = await asyncio.to_thread(_digest, identity)
        if key not in self._by_key:
            self._by_key[key] = _KeyedCall(digest, self._start(work, receipt))
        call = self._by_key[key]
        if call.digest != digest:
            raise ApiError("invalid_request", "this key was used for a different request")
        self._by_key.move_to_end(key)
        if len(self._by_key) > MAX_REMEMBERED + len(self._running):
            del self._by_key[next(old for old, one in self._by_key.items() if one.task.done())]
        return call.task


@cache
def _typed_fields(request: type[ApiRequest]) -> set[str]:
    return {field.name for field in msgspec.structs.fields(request) if field.type is not Any}


async def _with_api_errors(work: Work) -> Any:
    try:
        return await work()
    except Exception as error:
        raise as_api_error(error) from None


def _digest(identity: object) -> bytes:
    return hashlib.sha256(to_json(identity).encode()).digest()
