"""The table of operations, and what all operations share."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from worker_pool import Pool, Session
from worker_pool.control import _requests as requests
from worker_pool.control._approvals import ApprovalQueue
from worker_pool.control._errors import ApiError
from worker_pool.control._outbox import Outbox

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Backend:
    """What the operations act on."""

    pool: Pool
    outbox: Outbox | None = None
    approvals: ApprovalQueue | None = None


@dataclass(frozen=True)
class Operation:
    """One row of the table. If `is_stream`, `run` returns an async iterator of `result`."""

    name: str
    run: Callable[[Backend, Any], Any]
    request: type[requests.ApiRequest]
    result: Any
    read_only: bool
    is_stream: bool


OPERATIONS: dict[str, Operation] = {}


def operation(*, read_only: bool = False) -> Callable[[F], F]:
    """Add a function to the table, under its own name."""

    def register(run: F) -> F:
        hints = get_type_hints(run)
        is_stream = get_origin(hints["return"]) is AsyncIterator
        result = get_args(hints["return"])[0] if is_stream else hints["return"]
        name = run.__name__
        OPERATIONS[name] = Operation(name, run, hints["request"], result, read_only, is_stream)
        return run

    return register


def fields_of(request: requests.ApiRequest) -> dict[str, Any]:
    """Return the request's fields, except the session id, as keyword arguments."""
    return {name: getattr(request, name) for name in request.__struct_fields__ if name != "id"}


def session_of(
    backend: Backend, request: requests.SessionRequest | requests.SuspendSession
) -> Session:
    if not isinstance(request, requests.CreatingRequest):
        return backend.pool.session(request.id)
    return backend.pool.session(
        request.id,
        agent=request.agent,
        cwd=request.cwd,
        route=request.route,
        options=request.options,
    )


def files_of(backend: Backend, files: requests.Files) -> list[str | tuple[str, bytes]]:
    """Return a request's files as the pool takes them."""
    most = backend.pool.limits.max_file_bytes
    if any(isinstance(one, requests.Upload) and len(one.data) > most for one in files):
        problem = f"a file is larger than max_file_bytes ({most:,})"
        raise ApiError("too_large", problem, field="files")
    return [one if isinstance(one, str) else (one.name, one.data) for one in files]
