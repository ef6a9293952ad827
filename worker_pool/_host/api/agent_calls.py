"""Performs what an agent asks through its gateway, and lets it touch only its own messages."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from worker_pool import _checks as checks
from worker_pool._delivery import storage
from worker_pool._delivery.sink import MessageKind
from worker_pool._errors import InvalidRequest, PoolError
from worker_pool._gateway_protocol import GatewayRequest
from worker_pool._host.api import sending
from worker_pool._host.api.lifetime import SessionSpec
from worker_pool._host.api.session import Session
from worker_pool._host.registry import Registry
from worker_pool._tasks import error_name


async def perform(
    registry: Callable[[], Registry], call_id: str, request: GatewayRequest, files: list[Path]
) -> dict[str, Any]:
    """Return the same JSON as the control API does for the call."""
    spec = SessionSpec(request.session_id)
    session = Session(registry, spec)
    async with registry().hold(session.id) as runner:
        await runner.requests.hear_worker()
        if not runner.status.active:  # A `send` would start the session afresh.
            raise InvalidRequest("the session is closed")
        if (turn := runner.current_turn) and not turn.deliver:
            raise InvalidRequest("this turn is kept out of the chat, and can change nothing there")
        if request.action == "send":
            message = request.text, files, MessageKind.INTERIM
            sent = await sending.send(registry(), spec, *message, final=request.final, call=call_id)
            return {"ok": True, "deliveries": [asdict(delivery) for delivery in sent]}
        if request.action not in ("edit", "recall"):
            raise InvalidRequest("an agent can only send, edit and recall")
        handle, store = checks.handle(request.handle), registry().context.store
        if await store.run(storage.is_of_another_author, runner.row.number, handle):
            raise InvalidRequest(
                f"{request.handle} is not a message that you sent in this conversation"
            )
        try:
            if request.action == "edit":
                await session.edit(request.handle, request.text)
            else:
                await session.recall(request.handle)
        except PoolError:
            raise
        except Exception as error:  # The text of the sink's exception may hold secrets.
            raise PoolError(f"the platform failed with {error_name(error)}") from None
        return {"ok": True}
