"""The operations on a session's messages."""

from collections.abc import Awaitable

from worker_pool import PoolError
from worker_pool.control import _requests as requests
from worker_pool.control import _responses as responses
from worker_pool.control._errors import ApiError, invalid_field
from worker_pool.control._operations.table import (
    Backend,
    fields_of,
    files_of,
    operation,
    session_of,
)
from worker_pool.control._responses import Done


@operation(read_only=True)
async def get_history(backend: Backend, request: requests.ListHistory) -> responses.History:
    """List the newest prompts and sent messages, oldest first. `before` is an entry's cursor."""
    return responses.History(await session_of(backend, request).history(**fields_of(request)))


@operation()
async def send(backend: Backend, request: requests.Send) -> responses.Deliveries:
    """Send a text and files, and wait until they have settled."""
    if request.text is None and not request.files:
        raise invalid_field("text", "is required")
    deliveries = await session_of(backend, request).send(
        request.text or "",
        files=files_of(backend, request.files),
        interim=request.interim,
        final=request.final,
    )
    return responses.Deliveries(deliveries)


@operation()
async def resend(backend: Backend, request: requests.MessageRequest) -> responses.Deliveries:
    """Try again to send a message that was not sent."""
    return responses.Deliveries(await session_of(backend, request).resend(request.handle))


@operation()
async def edit(backend: Backend, request: requests.Edit) -> Done:
    """Change the text of a sent message."""
    return await _through_sink(session_of(backend, request).edit(request.handle, request.text))


@operation()
async def recall(backend: Backend, request: requests.MessageRequest) -> Done:
    """Take back a sent message."""
    return await _through_sink(session_of(backend, request).recall(request.handle))


@operation()
async def transfer(backend: Backend, request: requests.Transfer) -> Done:
    """Move the session to another route."""
    async with session_of(backend, request).transfer(request.route):
        return Done()


async def _through_sink(call: Awaitable[None]) -> Done:
    try:
        await call
    except PoolError:
        raise
    except TimeoutError:
        raise ApiError("sink_failed", "the sink failed with TimeoutError") from None
    except Exception as error:
        # The exception's text is left out, since it may hold the platform's secrets.
        raise ApiError("sink_failed", f"the sink failed with {type(error).__name__}") from None
    return Done()
