"""A function of the host that a model may call: how it is described, checked and run."""

import inspect
import logging
import re
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any, get_args

from worker_pool import _schemas
from worker_pool._agents import Start
from worker_pool._errors import InvalidRequest
from worker_pool._tasks import bounded, error_name

log = logging.getLogger("worker_pool")

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,49}")
"""Providers take 64 characters, and each CLI puts a prefix before the name."""
MAX_RESULT_CHARS = 100_000
"""A longer result could fill the model's context, and so fail the whole turn."""
MAX_IMAGE_BYTES = 20_000_000


@dataclass(frozen=True)
class ToolContext:
    """Who a call is for. The pool fills it in, and the model never sees it.

    `turn_id`, `metadata` and `author` are None in a turn that the CLI began by itself.
    """

    session_id: str
    turn_id: str | None
    route: str
    metadata: Any
    author: str | None
    call_id: str
    """Unique across sessions and restarts, so it can serve as an idempotency key."""


class ToolError(Exception):
    """Raise this in a tool to tell the model why. Of any other error it learns only the type."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class Tool:
    """An async function as a tool. Its signature and docstring describe it to the model.

    It returns text, a value that can be JSON, or the bytes of an image. A function that can't be
    described raises `InvalidRequest`.
    """

    def __init__(
        self,
        function: Callable[..., Awaitable[Any]],
        *,
        name: str | None = None,
        description: str | None = None,
        needs_approval: bool = False,
    ) -> None:
        plain = function.func if isinstance(function, partial) else function
        self.function, self.needs_approval = function, bool(needs_approval)
        self.name = check_name(getattr(plain, "__name__", plain) if name is None else name)
        self.description = description or inspect.getdoc(plain) or self.name
        try:
            if not isinstance(self.description, str):
                raise TypeError("its description must be a string")
            self._arguments, self._context_names = _read_signature(function)
            self.input_schema = _schema_of(self._arguments)
        except Exception as error:  # Evaluating an annotation can raise anything.
            raise InvalidRequest(f"the tool {self.name} can't be described: {error}") from None

    async def _check(self, input_json: str) -> dict[str, Any]:
        """Return the function's arguments, or raise `ToolError` if the input does not fit."""
        import msgspec

        try:
            return msgspec.structs.asdict(msgspec.json.decode(input_json, type=self._arguments))
        except msgspec.DecodeError as error:
            raise misfit(str(error)) from None

    async def _wait_until_ready(self) -> None:
        """Return once a call can begin. Until then, it can still be left to the next host."""

    async def _call(self, arguments: dict[str, Any], context: ToolContext) -> str | bytes:
        """Return the result as text, or as an image's bytes."""
        contexts = dict.fromkeys(self._context_names, context)
        return as_result(await bounded(lambda: self.function(**arguments, **contexts), None))


ToolList = Sequence[Tool | Callable[..., Awaitable[Any]]]
Tools = ToolList | Callable[[Start], ToolList | Awaitable[ToolList]]


def by_name(tools: object) -> dict[str, Tool]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise InvalidRequest(f"tools must be a list, not {type(tools).__name__}")
    named: dict[str, Tool] = {}
    for tool in (one if isinstance(one, Tool) else Tool(one) for one in tools):
        if tool.name in named:
            raise InvalidRequest(f"two tools have the name {tool.name}")
        named[tool.name] = tool
    return named


def check_tools(tools: Tools) -> Tools:
    """Describe a list's tools now. Those of a function can be described only at a start."""
    return tools if callable(tools) else [*by_name(tools).values()]


def check_name(name: object) -> str:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        rule = "a letter and then up to 49 letters, digits, _ or -"
        raise InvalidRequest(f"{name!r} can't name a tool: give it a name of {rule}")
    return name


def check_offered(tools: dict[str, Tool], name: str) -> Tool:
    """A CLI that an earlier run of the bot started may know a tool that this run lacks."""
    if name not in tools:
        raise ToolError("This tool has been removed, so nothing was run.")
    return tools[name]


def misfit(problem: str) -> ToolError:
    return ToolError(f"The arguments don't fit the schema, so nothing was run: {problem[:1000]}")


def as_result(value: object) -> str | bytes:
    import msgspec

    try:
        result = value if isinstance(value, str | bytes) else msgspec.json.encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        raise ToolError("The tool ran, but its result is not text, JSON or an image.") from None
    if len(result) > (most := MAX_RESULT_CHARS if isinstance(result, str) else MAX_IMAGE_BYTES):
        raise ToolError(f"The tool ran, but its result is too long: {len(result):,} > {most:,}.")
    return result


@contextmanager
def as_tool_errors(name: str, session_id: str) -> Iterator[None]:
    """Log any other error, and raise a `ToolError` for it. Its text may hold secrets."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        kind, frames = error_name(error), traceback.extract_tb(error.__traceback__)
        place = f"{frames[-1].filename}, line {frames[-1].lineno}"
        log.error("session %r: the tool %s raised %s at %s", session_id, name, kind, place)
        raise ToolError(f"The tool failed with {kind}.") from None


def _read_signature(function: Callable[..., Any]) -> tuple[Any, list[str]]:
    """Return a type for the model's arguments, and the parameters that take the context."""
    import msgspec  # Only a host with tools pays for the import.

    if not inspect.iscoroutinefunction(function):
        raise TypeError("it must be an async function")
    bound = function.keywords if isinstance(function, partial) else {}
    fields: list[Any] = []
    context_names = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        kind, default = parameter.annotation, parameter.default
        if name in bound:  # The model must not replace what the host has chosen.
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {name} can't be passed by name")
        if kind is parameter.empty:
            raise TypeError(f"its parameter {name} has no type")
        if kind is ToolContext or get_args(kind) == (ToolContext, NoneType):
            context_names.append(name)
        else:
            fields.append((name, kind) if default is parameter.empty else (name, kind, default))
    arguments = msgspec.defstruct("_Input", fields, kw_only=True, forbid_unknown_fields=True)
    return arguments, context_names


def _schema_of(arguments: Any) -> dict[str, Any]:
    schema: dict[str, Any] = _schemas.of(arguments)
    del schema["title"]
    if "ToolContext" in schema.get("$defs", ()):
        raise TypeError("a ToolContext must be a parameter of its own")
    return schema
