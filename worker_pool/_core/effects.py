"""What a session's machine asks to have done. Each is finished before the next is begun."""

from dataclasses import dataclass

from worker_pool._core.status import Request
from worker_pool._ipc.protocol import Bookmark, Ready, TurnResult
from worker_pool._results import Retirement, State


@dataclass(frozen=True)
class StartWorker:
    generation: int


@dataclass(frozen=True)
class StartRecovery:
    generation: int
    key: str | None
    delay_s: float


@dataclass(frozen=True)
class RecordReady:
    generation: int
    ready: Ready


@dataclass(frozen=True)
class FailWake:
    message: str


@dataclass(frozen=True)
class Dispatch:
    """Mark the turn as dispatched on disk, and only then send it."""

    key: str


@dataclass(frozen=True)
class Settle:
    """Commit the outcome with the bookmark, announce it, and answer with `Settled`."""

    key: str
    result: TurnResult
    bookmark: Bookmark | None = None
    prompted: bool = True


@dataclass(frozen=True)
class SendInterrupt:
    pass


@dataclass(frozen=True)
class SendStopBackgroundTasks:
    pass


@dataclass(frozen=True)
class SendSuspend:
    """Wait for a turn to retire, send `suspend`, and answer with `SuspendSent`."""

    generation: int
    request: Request


@dataclass(frozen=True)
class SuspendRefused:
    """The worker was busy after all: those who wait for the retirement get `deferred`. Like
    `Signal`, it does not wait for earlier effects."""

    generation: int


@dataclass(frozen=True)
class Signal:
    """The backstop: SIGTERM, or with `kill` SIGKILL. It does not wait for earlier effects."""

    kill: bool


@dataclass(frozen=True)
class RecordRetirement:
    retirement: Retirement
    barrier_seconds: float | None
    bookmark: Bookmark | None


@dataclass(frozen=True)
class Announce:
    state: State
    previous: State
    generation: int


Effect = (
    StartWorker
    | StartRecovery
    | RecordReady
    | FailWake
    | Dispatch
    | Settle
    | SendInterrupt
    | SendStopBackgroundTasks
    | SendSuspend
    | SuspendRefused
    | Signal
    | RecordRetirement
    | Announce
)
