"""Gives a cluster's handles each method of the table that they don't write themselves."""

import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from types import NoneType
from typing import Any, TypeVar, get_type_hints

from worker_pool import Turn, _schemas
from worker_pool import _checks as checks
from worker_pool._operations.methods import METHODS, Method
from worker_pool.cluster._wire import typed

C = TypeVar("C", bound=type)


def forwarding(handle: C) -> C:
    """Complete a subclass of `Session` or `Turn`. Its `_forward` makes each call on a node."""
    for name, method in METHODS.items():
        owner, _, attribute = name.partition(".")
        if owner == handle.__bases__[0].__name__ and attribute not in vars(handle):
            setattr(handle, attribute, _forwarder(method))
    return handle


def _forwarder(method: Method) -> Callable[..., Awaitable[Any]]:
    signature, hints = inspect.signature(method.function), get_type_hints(method.function)
    encoders: dict[str, Callable[[Any], Any]] = {"not_before": _time, "schema": _schemas.of}
    encoders |= {name: bool for name, hint in hints.items() if hint is bool}

    @wraps(method.function)
    async def forward(handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        _, *given = signature.bind(handle, *args, **kwargs).arguments.items()
        fields = {name: encoders[name](one) if name in encoders else one for name, one in given}
        result = await handle._forward(method.operation, fields)
        if method.returns is NoneType:
            return None
        if method.returns is Turn:
            return handle.turn(result["turn_id"])
        return typed(result[method.answer] if method.answer else result, method.returns)

    return forward


def _time(not_before: Any) -> str | None:
    return None if checks.not_before(not_before) is None else str(not_before.isoformat())
