"""The operations on a session and its worker."""

from worker_pool import Session, SessionInfo
from worker_pool._operations import requests, responses
from worker_pool._operations.errors import ApiError
from worker_pool._operations.methods import method, session_of
from worker_pool._operations.responses import Done
from worker_pool._operations.table import SESSION, Backend, fields_of, operation

method(
    Session.wake, f"POST {SESSION}/wake", effect="change", creates=True, retires=False, retry="safe"
)
method(
    Session.suspend,
    f"POST {SESSION}/suspend",
    effect="upkeep",
    creates=False,
    retires=True,
    retry="safe",
)
method(
    Session.configure,
    f"POST {SESSION}/configure",
    effect="change",
    creates=True,
    retires=False,
    retry="safe",
)
method(
    Session.rewind,
    f"POST {SESSION}/rewind",
    effect="change",
    creates=False,
    retires=True,
    retry="never",
)
method(
    Session.export,
    f"POST {SESSION}/export",
    effect="change",
    creates=False,
    retires=False,
    retry="safe",
)
method(
    Session.close,
    f"POST {SESSION}/close",
    effect="change",
    creates=False,
    retires=True,
    retry="never",
)
method(
    Session.delete,
    f"POST {SESSION}/delete",
    effect="change",
    creates=False,
    retires=False,
    retry="never",
)


@operation(f"GET {SESSION}", effect="read", creates=False, retires=False, retry="safe")
async def get_session(backend: Backend, request: requests.SessionRequest) -> SessionInfo:
    """Describe an open session."""
    if info := await session_of(backend, request).info():
        return info
    raise ApiError("session_not_active", "there is no open session with this id")


@operation(f"POST {SESSION}/wait-dormant", effect="read", creates=False, retires=True, retry="safe")
async def wait_dormant(
    backend: Backend, request: requests.SessionRequest
) -> responses.LastRetirement:
    """Wait until the session's worker has exited, and return how it did."""
    return responses.LastRetirement(await session_of(backend, request).wait_dormant())


@operation(f"POST {SESSION}/fork", effect="change", creates=False, retires=False, retry="never")
async def fork(backend: Backend, request: requests.Fork) -> Done:
    """Make the session `new_id`, which has this conversation up to the turn `at`."""
    fields = fields_of(request)
    await session_of(backend, request).fork(fields.pop("new_id"), **fields)
    return Done()


@operation(f"POST {SESSION}/take-over", effect="change", creates=True, retires=False, retry="never")
async def take_over(backend: Backend, request: requests.TakeOver) -> Done:
    """Make a session from a copy of a conversation that a CLI made on the pool's machine."""
    await backend.pool.take_over(request.id, **fields_of(request))
    return Done()


@operation(f"POST {SESSION}/adopt", effect="change", creates=True, retires=False, retry="safe")
async def adopt(backend: Backend, request: requests.Adopt) -> Done:
    """Make a session of the Claude Code that a person runs in a tmux pane."""
    await backend.pool.adopt(request.id, **fields_of(request))
    return Done()
