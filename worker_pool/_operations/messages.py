"""The operations on a session's messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from worker_pool import PoolError, Session
from worker_pool._operations import requests
from worker_pool._operations.errors import ApiError, invalid_field
from worker_pool._operations.methods import method, session_of
from worker_pool._operations.responses import Done
from worker_pool._operations.table import SESSION, Backend, operation
from worker_pool._tasks import error_name


@contextmanager
def _needs_content(backend: Backend, request: Any) -> Iterator[None]:
    if not (request.text or request.files):
        raise invalid_field("text", "is required")
    yield


@contextmanager
def _through_sink(backend: Backend, request: Any) -> Iterator[None]:
    try:
        yield
    except PoolError:
        raise
    except Exception as error:
        # The exception's text is left out, since it may hold the platform's secrets.
        raise ApiError("sink_failed", f"the sink failed with {error_name(error)}") from None


method(
    Session.history,
    f"GET {SESSION}/history",
    name="get_history",
    effect="read",
    creates=False,
    retires=False,
    retry="safe",
)
method(
    Session.send,
    f"POST {SESSION}/send",
    answer="deliveries",
    guard=_needs_content,
    effect="change",
    creates=True,
    retires=False,
    retry="at_home",
)
method(
    Session.resend,
    f"POST {SESSION}/resend",
    answer="deliveries",
    effect="change",
    creates=False,
    retires=False,
    retry="never",
)
method(
    Session.edit,
    f"POST {SESSION}/edit",
    guard=_through_sink,
    effect="change",
    creates=False,
    retires=False,
    retry="safe",
)
method(
    Session.recall,
    f"POST {SESSION}/recall",
    guard=_through_sink,
    effect="change",
    creates=False,
    retires=False,
    retry="safe",
)


@operation(f"POST {SESSION}/transfer", effect="change", creates=False, retires=False, retry="safe")
async def transfer(backend: Backend, request: requests.Transfer) -> Done:
    """Move the session to another route."""
    async with session_of(backend, request).transfer(request.route):
        return Done()
