"""Makes an operation of a method of `Session` or `Turn`, from that method's own signature.

A new method needs one `method(...)` record. Its parameters become the request's fields, its
docstring the description, and `ClusterSession` or `ClusterTurn` gains the method. The result is:

- ok, if the method returns None.
- The turn's id, or with `wait` its reply, if it returns a `Turn`.
- The value itself, if it returns a dataclass.
- Otherwise an object that has the value under the key `answer`, by default the method's name.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Unpack, cast, get_type_hints

from msgspec import UNSET, Struct, defstruct

from worker_pool import InvalidRequest, Reply, Session, Turn
from worker_pool._operations import requests, table
from worker_pool._operations.errors import ApiError
from worker_pool._operations.responses import Done, UnfinishedTurn
from worker_pool._operations.table import Backend, Operation, TraitFields, Traits

Guard = Callable[[Backend, Any], AbstractContextManager[None]]


@dataclass(frozen=True)
class Method:
    """A method, and the operation that calls it."""

    function: Callable[..., Awaitable[Any]]
    operation: Operation
    returns: Any
    answer: str | None
    """The key under which the operation's result has the method's, unless the two are one."""


METHODS: dict[str, Method] = {}
"""By the method's qualified name, such as `Session.edit`."""


def method(
    function: Callable[..., Awaitable[Any]],
    route: str,
    *,
    name: str | None = None,
    answer: str | None = None,
    guard: Guard | None = None,
    **fields: Unpack[TraitFields],
) -> None:
    """Add a method to the table. Its call runs within `guard`, which may raise an `ApiError`."""
    traits, returns = Traits(**fields), get_type_hints(function)["return"]
    name, parameters = name or function.__name__, [*inspect.signature(function).parameters][1:]
    if (returns is Turn) != (traits.effect == "prompt"):
        raise TypeError(f"{name} must have the effect `prompt` if, and only if, it returns a Turn")
    result: Any = {NoneType: Done, Turn: Reply | UnfinishedTurn}.get(returns, returns)
    if result is returns and not is_dataclass(returns):
        answer = answer or function.__name__
        result = _wrapper(answer, returns)

    async def run(backend: Backend, request: Any) -> Any:
        arguments = _given(request, parameters)
        with guard(backend, request) if guard else nullcontext():
            owner = (
                await known_turn(backend, request)
                if isinstance(request, requests.TurnRequest)
                else session_of(backend, request)
            )
            if "files" in arguments:
                arguments["files"] = _files_of(backend, request.files)
            value = await getattr(owner, function.__name__)(**arguments)
        if returns is Turn:
            return await value if request.wait else UnfinishedTurn(value.id)
        return Done() if returns is NoneType else result(value) if answer else value

    operation = Operation(
        name=name,
        route=route,
        summary=table.summary_of(function),
        run=run,
        request=_request_type(name, function, traits),
        result=result,
        is_stream=False,
        traits=traits,
    )
    table.add(operation)
    METHODS[function.__qualname__] = Method(function, operation, returns, answer)


def session_of(backend: Backend, request: requests.SessionRequest) -> Session:
    if not isinstance(request, requests.CreatingRequest):
        return backend.pool.session(request.id)
    return backend.pool.session(request.id, **_given(request, requests.SESSION_SETTINGS))


async def open_turn_ids(session: Session) -> set[str]:
    return {turn.id for turn in await session.turns(open_only=True)}


async def known_turn(backend: Backend, request: requests.TurnRequest) -> Turn:
    session = session_of(backend, request)
    turn = session.turn(request.turn_id)
    if turn.id not in await open_turn_ids(session):
        try:
            await turn
        except InvalidRequest as error:
            raise ApiError("turn_not_found", str(error)) from None
    return turn


def _given(request: object, names: list[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(request, name)) is not UNSET}


def _request_type(
    name: str, function: Callable[..., Any], traits: Traits
) -> type[requests.ApiRequest]:
    types = get_type_hints(function) | requests.FIELD_TYPES
    fields: list[Any] = [
        (one.name, types[one.name])
        + (() if one.default is one.empty else (UNSET if one.default is ... else one.default,))
        for one in [*inspect.signature(function).parameters.values()][1:]
    ]
    if traits.effect == "prompt":
        fields.append(("wait", bool, False))
    base: type[Struct] = requests.CreatingRequest if traits.creates else requests.SessionRequest
    if function.__qualname__.startswith("Turn."):
        base = requests.TurnRequest
    request = defstruct(_class_name(name), fields, bases=(base,), kw_only=True)
    return cast(type[requests.ApiRequest], request)


@cache
def _wrapper(key: str, kind: Any) -> type[Struct]:
    return defstruct(_class_name(key), [(key, kind)])


def _class_name(name: str) -> str:
    return name.title().replace("_", "")


def _files_of(backend: Backend, files: requests.Files | None) -> list[str | tuple[str, bytes]]:
    """Return a request's files as the pool takes them."""
    files, most = files or [], backend.pool.limits.max_file_bytes
    if any(isinstance(one, requests.Upload) and len(one.data) > most for one in files):
        problem = f"a file is larger than max_file_bytes ({most:,})"
        raise ApiError("too_large", problem, field="files")
    return [one if isinstance(one, str) else (one.name, one.data) for one in files]
