"""The operations on a session and its worker."""

from worker_pool import SessionInfo, SuspendResult
from worker_pool.control import _requests as requests
from worker_pool.control import _responses as responses
from worker_pool.control._errors import ApiError
from worker_pool.control._operations.table import Backend, fields_of, operation, session_of
from worker_pool.control._responses import Done


@operation(read_only=True)
async def get_session(backend: Backend, request: requests.SessionRequest) -> SessionInfo:
    """Describe an open session."""
    if info := await session_of(backend, request).info():
        return info
    raise ApiError("session_not_active", "there is no open session with this id")


@operation()
async def wake(backend: Backend, request: requests.CreatingRequest) -> Done:
    """Start the session's worker, and wait until it is ready."""
    await session_of(backend, request).wake()
    return Done()


@operation()
async def suspend(backend: Backend, request: requests.SuspendSession) -> SuspendResult:
    """Retire the session's worker: now if it is idle, and otherwise after its turn."""
    return await session_of(backend, request).suspend(**fields_of(request))


@operation(read_only=True)
async def wait_dormant(
    backend: Backend, request: requests.SessionRequest
) -> responses.LastRetirement:
    """Wait until the session's worker has exited, and return how it did."""
    return responses.LastRetirement(await session_of(backend, request).wait_dormant())


@operation()
async def configure(backend: Backend, request: requests.Configure) -> Done:
    """Replace the session's options. Its next prompt runs in a new process."""
    await session_of(backend, request).configure(request.options)
    return Done()


@operation()
async def adopt(backend: Backend, request: requests.Adopt) -> Done:
    """Make a session of the Claude Code that a person runs in a tmux pane."""
    await backend.pool.adopt(request.id, **fields_of(request))
    return Done()


@operation()
async def export(backend: Backend, request: requests.Export) -> Done:
    """Wait until the session is at rest, and write its archive on the pool's machine."""
    await session_of(backend, request).export(request.path)
    return Done()


@operation()
async def close(backend: Backend, request: requests.SessionRequest) -> Done:
    """End the conversation, and keep its history."""
    await session_of(backend, request).close()
    return Done()


@operation()
async def delete(backend: Backend, request: requests.SessionRequest) -> Done:
    """End the conversation, and erase everything that is stored of it."""
    await session_of(backend, request).delete()
    return Done()
