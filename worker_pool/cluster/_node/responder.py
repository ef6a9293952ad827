"""Answers the requests on a node's subject, each within a few seconds."""

from functools import partial
from typing import Any

import nats.errors
from nats.aio.msg import Msg

from worker_pool import InvalidRequest, NodeDown, _json, _traces
from worker_pool._operations import OPERATIONS, Backend
from worker_pool._operations.codec import to_json_in_steps
from worker_pool._operations.errors import ApiError, as_api_error
from worker_pool._operations.responses import Pending
from worker_pool._operations.service import Service
from worker_pool.cluster._connection import Unavailable, jetstream
from worker_pool.cluster._node.membership import TRUSTED_S, Membership
from worker_pool.cluster._node.operations import NodeOperations
from worker_pool.cluster._node.session_calls import SessionCalls
from worker_pool.cluster._router import Router
from worker_pool.cluster._tasks import TaskOwner
from worker_pool.cluster._wire import (
    WAIT_S,
    RequestBody,
    RequestHead,
    ResponseHead,
    frame,
    traits_of,
    typed,
    unframe,
)

REFUSED = "refused"


class Responder:
    def __init__(
        self,
        router: Router,
        backend: Backend,
        membership: Membership,
        operations: NodeOperations,
        sessions: SessionCalls,
    ) -> None:
        self._connection, self._offers = router.connection, router.offers
        self._membership = membership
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
        try:
            traits = traits_of(name)
            result = await self._service.perform(
                partial(self._run, head, body),
                [name, body],
                # A slow read goes on between requests, as a change does.
                anew=traits.effect in ("poll", "finish"),
                key=head.key,
                wait_s=WAIT_S,
                receipt=head.receipt,
            )
        except (ApiError, InvalidRequest) as failure:
            error = as_api_error(failure).body
            is_refused = error.error == REFUSED
            return frame(ResponseHead("refused" if is_refused else "failed", instance, error))
        if isinstance(result, Pending):
            return frame(ResponseHead("pending", instance))
        if traits.effect == "read" and not OPERATIONS[name].is_stream:
            # Its result may be large, so it is kept only until it is sent.
            self._service.forget(head.key)
        packed = await self._offers.pack((await to_json_in_steps(result)).encode())
        return frame(ResponseHead("done", instance), packed)

    async def _run(self, head: RequestHead, packed: bytes) -> Any:
        """The body is unpacked once for each key, however often its caller asks for the result."""
        try:
            if traits_of(head.operation).effect != "finish":
                await self._require_service(head)
            body = typed(_parsed(await self._offers.unpack(packed)), RequestBody)
            if body.session is None:
                return await self._operations.run(head.operation, body.fields, head.key)
            with _traces.under(head.traceparent):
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
        except InvalidRequest as refusal:
            raise Unavailable(str(refusal)) from None


def _parsed(body: bytes) -> Any:
    try:
        return _json.loads(body)
    except ValueError as error:
        raise InvalidRequest(f"the call's arguments must be JSON: {error}") from None
