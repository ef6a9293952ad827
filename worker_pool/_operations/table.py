"""The table of operations. What a transport must know of an operation is a field of its record.

No such field has a default, so a record that forgets one fails mypy and its own import.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, TypeVar, Unpack, get_args, get_origin, get_type_hints

from worker_pool import Pool
from worker_pool._operations.approvals import ApprovalQueue
from worker_pool._operations.outbox import Outbox
from worker_pool._operations.requests import ApiRequest
from worker_pool._operations.tools import ToolQueue

F = TypeVar("F", bound=Callable[..., Any])

SESSION = "/api/sessions/{id}"
TURN = SESSION + "/turns/{turn_id}"

Effect = Literal["read", "poll", "finish", "upkeep", "change", "prompt"]
Retry = Literal["safe", "at_home", "never"]


@dataclass(frozen=True)
class Backend:
    """What the operations act on."""

    pool: Pool
    outbox: Outbox | None = None
    approvals: ApprovalQueue | None = None
    tools: ToolQueue | None = None


@dataclass(frozen=True, kw_only=True)
class Traits:
    effect: Effect
    """What the operation does:

    - `read` changes nothing.
    - `poll` changes nothing and may wait long, so a node begins it anew at each request.
    - `finish` is part of work that was begun, so a node answers it even while it closes.
    - `upkeep` changes no conversation, so a node takes it from its own socket too.
    - `change` changes a session, or the pool.
    - `prompt` queues a turn, so it keeps its order and waits for a move of its session.
    """
    creates: bool
    """True if it creates a session that is new, which then needs a home in a cluster."""
    retires: bool
    """True if the session has no worker afterwards. A node then stores its snapshot first."""
    retry: Retry
    """Whether a call whose answer was lost may be made again.

    With `at_home`, the session's own store knows the repeat by the request's `Operation.id_field`,
    but a restored copy may not.
    """

    @property
    def read_only(self) -> bool:
        return self.effect in ("read", "poll", "finish")


class TraitFields(TypedDict):
    effect: Effect
    creates: bool
    retires: bool
    retry: Retry


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One record of the table. If `is_stream`, `run` returns an async iterator of `result`."""

    name: str
    route: str
    """The HTTP method and path. A name in braces is a field of the request."""
    summary: str
    run: Callable[[Backend, Any], Awaitable[Any]]
    request: type[ApiRequest]
    result: Any
    is_stream: bool
    traits: Traits

    @property
    def id_field(self) -> str | None:
        """The field that a transport fills in, if the caller has not, to make a repeat harmless."""
        if self.traits.retry != "at_home":
            return None
        return "turn_id" if self.traits.effect == "prompt" else "send_id"

    @property
    def http_method(self) -> str:
        return self.route.partition(" ")[0]

    @property
    def path(self) -> str:
        return self.route.partition(" ")[2]


OPERATIONS: dict[str, Operation] = {}


def add(operation: Operation) -> None:
    if operation.name in OPERATIONS or operation.route in (o.route for o in OPERATIONS.values()):
        raise TypeError(f"the name or the route of the operation {operation.name} is taken")
    OPERATIONS[operation.name] = operation


def operation(route: str, **traits: Unpack[TraitFields]) -> Callable[[F], F]:
    """Add a function to the table. Its name, annotations and docstring complete the record."""

    def register(run: F) -> F:
        hints = get_type_hints(run)
        is_stream = get_origin(hints["return"]) is AsyncIterator
        record = Operation(
            name=run.__name__,
            route=route,
            summary=summary_of(run),
            run=run,
            request=hints["request"],
            result=get_args(hints["return"])[0] if is_stream else hints["return"],
            is_stream=is_stream,
            traits=Traits(**traits),
        )
        add(record)
        return run

    return register


def summary_of(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(function) or "").partition("\n\n")[0]


def fields_of(request: ApiRequest) -> dict[str, Any]:
    """Return the request's fields, except the session id, as keyword arguments."""
    return {name: getattr(request, name) for name in request.__struct_fields__ if name != "id"}
