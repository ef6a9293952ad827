"""The events that `Pool.events()` yields."""

from dataclasses import dataclass
from datetime import datetime

from worker_pool._results import Delivery, Reply, Retirement, State


@dataclass(frozen=True, kw_only=True)
class StateChanged:
    session_id: str
    state: State
    previous: State
    generation: int
    at: datetime


@dataclass(frozen=True, kw_only=True)
class TurnEnded:
    session_id: str
    reply: Reply
    agent: str = ""


@dataclass(frozen=True, kw_only=True)
class DeliverySettled:
    session_id: str
    turn_id: str | None
    delivery: Delivery


@dataclass(frozen=True, kw_only=True)
class ToolCalled:
    """A call of a host tool has ended. It has not `succeeded` if it raised or was cut short."""

    session_id: str
    succeeded: bool


@dataclass(frozen=True, kw_only=True)
class WorkerRetired:
    session_id: str
    retirement: Retirement
    barrier_seconds: float | None
    """The time from sending `suspend` to reading `suspend_ready`, or None if that never came."""


@dataclass(frozen=True, kw_only=True)
class EventsMissed:
    """This reader fell behind, and the oldest `count` events were dropped for it."""

    count: int


Event = StateChanged | TurnEnded | DeliverySettled | ToolCalled | WorkerRetired | EventsMissed
