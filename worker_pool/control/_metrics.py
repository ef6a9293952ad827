"""Prometheus metrics, counted from the pool's events. No label holds anything a user wrote."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from worker_pool import (
    DeliverySettled,
    DeliveryStatus,
    ErrorCode,
    Event,
    EventsMissed,
    Exit,
    Outcome,
    SessionInfo,
    State,
    StateChanged,
    ToolCalled,
    TurnEnded,
    WorkerRetired,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BARRIER_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2)
RESUME_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
WAIT_BUCKETS_S = (0.01, 0.1, 0.5, 1, 2, 5, 15, 60, 120, 300, 900, 3600)
MAX_MODELS = 50
"""Each session may name a model of its own, so those past this number are counted as "other"."""
BACKSTOPS = {Exit.TERMINATED: ("sigterm",), Exit.KILLED: ("sigterm", "sigkill")}


class Metrics:
    """One pool's metrics. They have their own registry, so they can't clash with the host's."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._sessions = self._gauge("sessions", "Open sessions.", "state")
        self._queued = self._gauge("queued_prompts", "Prompts that wait for their turn.")
        self._oldest = self._gauge(
            "oldest_pending_suspend_seconds", "Age of the oldest deferred suspend, or 0."
        )
        self._turns = self._counter("turns", "Turns that ended.", outcome=Outcome)
        self._errors = self._counter("turn_errors", "Turns that ended in an error.", code=ErrorCode)
        self._tokens = self._counter(
            "tokens", "Tokens of ended turns.", agent=(), model=(), kind=()
        )
        self._cost = self._counter("cost_usd", "Cost of ended turns.", agent=(), model=())
        self._wait = self._histogram("prompt_wait", "A prompt's wait for its turn.", WAIT_BUCKETS_S)
        self._requests = self._gauge("open_requests", "Requests that wait for an answer.")
        self._calls = self._counter("tool_calls", "Calls of host tools.", status=("done", "failed"))
        self._models: set[str] = set()
        self._deliveries = self._counter("deliveries", "Settled messages.", status=DeliveryStatus)
        self._retirements = self._counter("retirements", "Workers that exited.", exit=Exit)
        self._misses = self._counter("barrier_misses", "Suspends with no confirmed barrier.")
        self._backstops = self._counter(
            "backstops", "Signals sent to a late worker.", signal=BACKSTOPS[Exit.KILLED]
        )
        self._missed = self._counter("events_missed", "Events that these metrics did not count.")
        self._barrier = self._histogram("barrier", "Suspend to its barrier.", BARRIER_BUCKETS_S)
        self._resume = self._histogram("resume", "A cold resume, until ready.", RESUME_BUCKETS_S)
        self._resuming_since: dict[str, datetime] = {}

    @asynccontextmanager
    async def following(self, events: AsyncIterator[Event]) -> AsyncIterator[None]:
        async def follow() -> None:
            async for event in events:
                self.count(event)

        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def count(self, event: Event) -> None:
        match event:
            case StateChanged():
                self._time_resume(event)
            case TurnEnded():
                self._count_turn(event)
            case DeliverySettled(delivery=delivery):
                self._deliveries.labels(delivery.status).inc()
            case ToolCalled(succeeded=succeeded):
                self._calls.labels("done" if succeeded else "failed").inc()
            case WorkerRetired():
                self._count_retirement(event)
            case EventsMissed(count=count):
                self._missed.inc(count)
                self._resuming_since.clear()

    def render(self, active: list[SessionInfo], open_count: int, requests: int) -> bytes:
        """`active` has the sessions with a worker or a waiting prompt. The rest are dormant."""
        states, now = [info.state for info in active], datetime.now(UTC)
        for state in State:
            self._sessions.labels(state).set(states.count(state))
        self._sessions.labels(State.DORMANT).inc(max(0, open_count - len(active)))
        self._queued.set(sum(info.queued for info in active))
        self._requests.set(requests)
        pending = filter(None, (info.suspend_pending_since for info in active))
        self._oldest.set((now - min(pending, default=now)).total_seconds())
        return generate_latest(self._registry)

    def _count_turn(self, event: TurnEnded) -> None:
        reply, model = event.reply, event.reply.model or ""
        self._turns.labels(reply.outcome).inc()
        if reply.error:
            self._errors.labels(reply.error.code).inc()
        if reply.queued_at and reply.started_at:
            self._wait.observe(max(0, (reply.started_at - reply.queued_at).total_seconds()))
        if not (usage := reply.usage):
            return
        if len(self._models) < MAX_MODELS:
            self._models.add(model)
        labels = event.agent, model if model in self._models else "other"
        for kind in ("input", "output", "cached"):
            self._tokens.labels(*labels, kind).inc(max(0, getattr(usage, f"{kind}_tokens")))
        if usage.cost_usd is not None:
            self._cost.labels(*labels).inc(max(0, usage.cost_usd))

    def _time_resume(self, change: StateChanged) -> None:
        since = self._resuming_since.pop(change.session_id, None)
        if change.state is State.STARTING and change.generation > 1:
            self._resuming_since[change.session_id] = change.at
        elif since and change.state not in (State.RETIRING, State.DORMANT):
            self._resume.observe(max(0, (change.at - since).total_seconds()))

    def _count_retirement(self, event: WorkerRetired) -> None:
        retirement = event.retirement
        self._retirements.labels(retirement.exit).inc()
        if event.barrier_seconds is not None:
            self._barrier.observe(event.barrier_seconds)
        if not retirement.barrier_confirmed and retirement.exit is not Exit.CRASHED:
            self._misses.inc()
        for signal in BACKSTOPS.get(retirement.exit, ()):
            self._backstops.labels(signal).inc()

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"worker_pool_{name}", meaning, labels, registry=self._registry)

    def _counter(self, name: str, meaning: str, **label: Iterable[str]) -> Counter:
        """Make a counter with every label value at 0, so that a rate sees its first increment."""
        counter = Counter(f"worker_pool_{name}", meaning, label, registry=self._registry)
        for values in label.values():
            for value in values:
                counter.labels(value)
        return counter

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"worker_pool_{name}_seconds"
        return Histogram(name, meaning, buckets=buckets, registry=self._registry)
