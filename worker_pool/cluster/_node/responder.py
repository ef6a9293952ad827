"""Answers the requests on a node's subject, each within a few seconds."""

import json
from functools import partial
from typing import Any

import nats.errors
from nats.aio.msg import Msg

from worker_pool import InvalidRequest, NodeDown
from worker_pool.cluster._connection import Connection, Unavailable, jetstream
from worker_pool.cluster._node.membership import TRUSTED_S, Membership
from worker_pool.cluster._node.operations import NodeOperations
from worker_pool.cluster._node.session_calls import SessionCalls
from worker_pool.cluster._tasks import TaskOwner
from worker_pool.cluster._wire import (
    WAIT_S,
    RequestBody,
    RequestHead,
    ResponseHead,
    frame,
    typed,
    unframe,
)
from worker_pool.control._codec import to_json
from worker_pool.control._errors import ApiError
from worker_pool.control._operations import OPERATIONS, Backend, Operation
from worker_pool.control._requests import ApiRequest
from worker_pool.control._responses import Pending
from worker_pool.control._service import Service

ALWAYS_ANSWERED = {"status", "ack_item", "end_poll", "read_file"}
"""These finish work that was begun, so they are answered while the node closes or is in doubt."""
POLLS = {"take_items", "take_approvals", "poll_stream", "get_reply", "get_deliveries"}
KEYLESS = ALWAYS_ANSWERED | POLLS
"""These begin anew at each request, and nothing is remembered of them."""
READS = {name for name, one in OPERATIONS.items() if one.read_only and not one.is_stream}
"""A slow read goes on between requests. Its result may be large, so it is kept only until sent."""
REFUSED = "refused"


class PackedRequest(ApiRequest):
    """The body is unpacked once for each key, however often its caller asks for the result."""

    body: bytes


class Responder:
    def __init__(
        self,
        connection: Connection,
        backend: Backend,
        membership: Membership,
        operations: NodeOperations,
        sessions: SessionCalls,
    ) -> None:
        self._connection, self._membership = connection, membership
        self._operations, self._sessions = operations, sessions
        self._service, self._tasks = Service(backend), TaskOwner()
        self._is_listening = self._is_closing = False

    async def __aenter__(self) -> "Responder":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._service.__aexit__()
        await self._tasks.wait(timeout_s=0.1)  # The callers hear at once that the node has gone.
        self._is_listening = False
        await self._tasks.__aexit__()

    async def listen(self) -> None:
        async def on_message(message: Msg) -> None:
            if self._is_listening:
                self._tasks.spawn(self._respond(message))

        client = self._connection.client
        async with jetstream():
            if not self._is_listening:
                await client.subscribe(self._connection.subject(self._membership.id), cb=on_message)
                self._is_listening = True
            await client.flush(WAIT_S)

    def stop_taking_work(self) -> None:
        self._is_closing = self._operations.is_closing = True

    async def _respond(self, message: Msg) -> None:
        try:
            await message.respond(await self._response(*unframe(message.data, RequestHead)))
        except (Unavailable, nats.errors.Error, OSError):
            return  # The caller asks again, with the same key.

    async def _response(self, head: RequestHead, body: bytes) -> bytes:
        name, instance = head.operation, self._service.instance_id
        if head.instance not in (None, instance):
            return frame(ResponseHead("restarted", instance))
        operation = Operation(
            name, partial(self._run, head), PackedRequest, Any, name in KEYLESS, False
        )
        try:
            result = await self._service.call(
                operation, PackedRequest(body), key=head.key, wait_s=WAIT_S, receipt=head.receipt
            )
        except ApiError as error:
            if error.body.error == REFUSED:
                return frame(ResponseHead("refused", instance, error.body))
            return frame(ResponseHead("failed", instance, error.body))
        if isinstance(result, Pending):
            return frame(ResponseHead("pending", instance))
        if name in READS:
            self._service.forget(head.key)
        packed = await self._connection.pack(to_json(result).encode())
        return frame(ResponseHead("done", instance), packed)

    async def _run(self, head: RequestHead, _: Backend, request: PackedRequest) -> Any:
        try:
            if head.operation not in ALWAYS_ANSWERED:
                await self._require_service(head)
            body = typed(json.loads(await self._connection.unpack(request.body)), RequestBody)
            if body.session is None:
                return await self._operations.run(head.operation, body.fields, head.key)
            return await self._sessions.run(head, body.session, body)
        except Unavailable as cause:
            raise ApiError(REFUSED, str(cause)) from None
        except NodeDown as error:
            raise ApiError("node_down", str(error)) from None

    async def _require_service(self, head: RequestHead) -> None:
        if self._is_closing and not (head.operation == "take_items" or head.receipt):
            raise Unavailable("it is shutting down")
        try:
            await self._membership.check(TRUSTED_S)
        except InvalidRequest:
            raise Unavailable("it has been evicted") from None
