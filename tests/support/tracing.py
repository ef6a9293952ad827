"""Traces a process with OpenTelemetry's SDK, and reads what the SDK's own exporter was given."""

from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))


@dataclass
class Exported:
    name: str
    trace: int
    id: int
    parent: int | None
    began: int
    ended: int
    attributes: dict
    error: str | None
    json: str


class Failing(SpanProcessor):
    def on_end(self, span):
        raise RuntimeError("the collector is down")


def begin():
    trace.set_tracer_provider(provider)


def patch(monkeypatch, other=provider):
    """Trace the test's own process, until it ends. The public setter works only once."""
    exporter.clear()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", other)


def span(name):
    return trace.get_tracer("bot").start_as_current_span(name)


def exported():
    return [
        Exported(
            one.name,
            one.context.trace_id,
            one.context.span_id,
            one.parent and one.parent.span_id,
            one.start_time,
            one.end_time,
            dict(one.attributes),
            None if one.status.is_ok else one.attributes["error.type"],
            one.to_json(),
        )
        for one in exporter.get_finished_spans()
    ]


def paths(spans):
    """Name each span by its ancestors, which must all be among these, and sort the names."""
    by_id = {one.id: one for one in spans}

    def path(one):
        return f"{path(by_id[one.parent])} > {one.name}" if one.parent else one.name

    return sorted(map(path, spans))


async def submit_in_a_span(session, prompt, turn_id):
    with span("update"):
        await session.submit(prompt, turn_id=turn_id)


async def lookup(secret: str) -> str:
    with span("query"):
        pass
    if secret.endswith("!"):
        raise ValueError(secret)
    return secret


async def post(message):
    with span("post"):
        pass
