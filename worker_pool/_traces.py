"""Reports turns to OpenTelemetry, by its conventions for agents, if the program has a provider.

A program that has set a tracer provider has imported OpenTelemetry. So nothing is imported here
until it has, and the pool needs no setting.

A span can't be handed to another process. So a turn stores only the `traceparent` of its `submit`,
and the host that ends the turn reports it whole, with the times that were recorded. Only the spans
in which the program's own code runs, those of host tools and sends, are made as they happen.

No span may hold a session's text. Titles, the CLIs' names for their tools and the messages of
errors can all quote it, so a step is named by its kind, and an error by its code or class.
"""

import asyncio
import logging
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from worker_pool._results import ErrorCode, Reply, Step
from worker_pool._tasks import ITEMS_PER_STEP, error_name

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

log = logging.getLogger("worker_pool")

Attributes = Mapping[str, str | int | float | None]

HEADER = "traceparent"
SESSION_ID, TURN_ID = "gen_ai.conversation.id", "worker_pool.turn.id"

_turns: "WeakValueDictionary[str, TurnTrace]" = WeakValueDictionary()
"""By the `traceparent` that they stored. A send for any other turn goes under its `submit`."""
_ended_turns: "deque[TurnTrace]" = deque(maxlen=1000)
"""This keeps the latest turns in `_turns`, since a reply is sent after its turn has ended."""


def is_on() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    unset = trace.ProxyTracerProvider, trace.NoOpTracerProvider
    return not isinstance(trace.get_tracer_provider(), unset)


def current() -> str | None:
    """Return the `traceparent` of the current span, for the store or for another process."""
    return _to_traceparent(None) if is_on() else None


@contextmanager
def under(traceparent: str | None) -> Iterator[None]:
    """Make another process's span the current one. A malformed `traceparent` is ignored."""
    if not (traceparent and is_on()):
        yield
        return
    from opentelemetry import context

    token = context.attach(_to_context(traceparent, context.get_current()))
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def submit(session_id: str, turn_id: str) -> Iterator[str | None]:
    """Give the `traceparent` that the turn is to store."""
    if not is_on():
        yield None
        return
    with _as_current(_begin("submit", None, {SESSION_ID: session_id, TURN_ID: turn_id})):
        yield _to_traceparent(None)


@contextmanager
def send(traceparent: str | None, session_id: str, handle: str) -> Iterator[None]:
    if not is_on():
        yield
        return
    attributes = {SESSION_ID: session_id, "worker_pool.message.handle": handle}
    with _as_current(_begin("send", _parent(traceparent), attributes)):
        yield


@contextmanager
def host_tool(traceparent: str | None, name: str, call_id: str) -> Iterator[None]:
    if not is_on():
        yield
        return
    attributes = _tool_attributes(name, call_id, "function")
    with _as_current(_begin(f"execute_tool {name}", _parent(traceparent), attributes)):
        yield


@dataclass
class CliStart:
    """When a session's latest CLI was started, and when it became ready."""

    began_at: float = field(default_factory=time.time)
    ready_at: float | None = None


class TurnTrace:
    """One turn's span. Make one only if `is_on`."""

    def __init__(
        self, traceparent: str | None, session_id: str, agent: str, turn_id: str, queued_at: float
    ) -> None:
        self._parent, self._queued_at = _to_context(traceparent), queued_at
        self._name = f"invoke_agent {agent}"
        self._attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            SESSION_ID: session_id,
            TURN_ID: turn_id,
        }
        self._span: Span | None = None
        self.traceparent = traceparent or _to_traceparent(self.context())
        """That of the turn's `submit`, or else of its own span."""
        _turns[self.traceparent or ""] = self

    def context(self) -> "Context":
        """Return the parent for a child. The span is made only when it first gets one."""
        from opentelemetry import trace

        if self._span is None:
            began_at = min(self._queued_at, time.time())  # A scheduled turn may be cancelled.
            self._span = _begin(self._name, self._parent, self._attributes, began_at)
        return trace.set_span_in_context(self._span, self._parent)

    def add_step(self, step: Step) -> None:
        attributes = _tool_attributes(step.kind, step.id, "extension")
        error = step.status if step.status in ("failed", "denied") else None
        times = step.started_at.timestamp(), _seconds(step.ended_at)
        self._add(f"execute_tool {step.kind}", attributes, *times, error)

    def add_wait(self, reply: Reply, start: CliStart | None) -> None:
        """Add the time until the prompt went to the CLI, and the part of it that was a start."""
        waited_until = _seconds(reply.started_at or reply.ended_at) or time.time()
        if self._queued_at <= waited_until:
            self._add("wait", {}, self._queued_at, waited_until, None)
        if start and start.began_at < waited_until:
            ready_at = min(start.ready_at or waited_until, waited_until)
            if ready_at > self._queued_at:
                error = None if start.ready_at else _error(reply)
                self._add("start", {}, max(start.began_at, self._queued_at), ready_at, error)

    def end(self, reply: Reply, steps: Sequence[Step]) -> None:
        self._add_steps(steps)
        usage = reply.usage
        attributes: Attributes = {
            "worker_pool.turn.outcome": reply.outcome.value,
            "gen_ai.response.model": reply.model,
            "gen_ai.usage.input_tokens": usage.input_tokens + usage.cached_tokens
            if usage
            else None,
            "gen_ai.usage.output_tokens": usage.output_tokens if usage else None,
            "worker_pool.usage.cost_usd": usage.cost_usd if usage else None,
        }
        self._end(attributes, _seconds(reply.ended_at), _error(reply))

    def leave(self) -> None:
        """The next host reports this turn. The children that it has here still need a parent."""
        if self._span:
            self._end({"worker_pool.turn.outcome": "left_open"}, None, None)

    def _add_steps(self, steps: Sequence[Step]) -> None:
        """Add a few at a time, since the SDK would hold the host's loop for 30 ms over 200."""
        for step in steps[:ITEMS_PER_STEP]:
            self.add_step(step)
        if rest := steps[ITEMS_PER_STEP:]:
            asyncio.get_running_loop().call_soon(self._add_steps, rest)

    def _add(
        self,
        name: str,
        attributes: Attributes,
        began: float,
        ended: float | None,
        error: str | None,
    ) -> None:
        _finish(_begin(name, self.context(), attributes, began), error, ended)

    def _end(self, attributes: Attributes, at: float | None, error: str | None) -> None:
        from opentelemetry import trace

        span = trace.get_current_span(self.context())
        span.set_attributes(_known(attributes))
        _finish(span, error, at)
        self._span = trace.NonRecordingSpan(span.get_span_context())
        _ended_turns.append(self)


def _error(reply: Reply) -> str | None:
    """A turn that was stopped on request has not gone wrong."""
    code = reply.error and reply.error.code
    return code.value if code and code is not ErrorCode.STOPPED else None


def _tool_attributes(name: str, call_id: str, type: str) -> Attributes:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.type": type,
    }


def _parent(traceparent: str | None) -> "Context":
    turn = _turns.get(traceparent) if traceparent else None
    return turn.context() if turn else _to_context(traceparent)


def _begin(
    name: str, parent: "Context | None", attributes: Attributes, at: float | None = None
) -> "Span":
    from opentelemetry import trace

    with _surviving_the_provider():
        return trace.get_tracer("worker_pool").start_span(
            name, parent, attributes=_known(attributes), start_time=_nanoseconds(at)
        )
    return trace.INVALID_SPAN


def _finish(span: "Span", error: str | None, at: float | None = None) -> None:
    from opentelemetry import trace

    with _surviving_the_provider():
        if error:
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(at))


@contextmanager
def _as_current(span: "Span") -> Iterator[None]:
    from opentelemetry import trace

    error = None
    try:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield
    except BaseException as raised:
        error = error_name(raised)
        raise
    finally:
        _finish(span, error)


@contextmanager
def _surviving_the_provider() -> Iterator[None]:
    """A sampler or a span processor is the program's code, and its failure must cost no reply."""
    try:
        yield
    except Exception as error:
        log.warning("the tracer provider failed with %s", type(error).__name__)


def _to_context(traceparent: str | None, otherwise: "Context | None" = None) -> "Context":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({HEADER: str(traceparent)}, otherwise)


def _to_traceparent(context: "Context | None") -> str | None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, context)
    return headers.get(HEADER)


def _known(attributes: Attributes) -> dict[str, str | int | float]:
    return {name: value for name, value in attributes.items() if value is not None}


def _seconds(at: datetime | None) -> float | None:
    return at.timestamp() if at else None


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1e9)
