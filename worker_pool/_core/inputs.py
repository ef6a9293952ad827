"""What can happen to a session."""

from dataclasses import dataclass

from worker_pool._core.status import Request
from worker_pool._ipc.protocol import FromWorker
from worker_pool._results import ErrorCode


@dataclass(frozen=True)
class Reopened:
    """The store shows what an earlier pool left unfinished."""

    queued: list[str]
    dispatched: str | None
    was_live: bool


@dataclass(frozen=True)
class Submitted:
    """A prompt is on disk."""

    key: str


@dataclass(frozen=True)
class Woken:
    pass


@dataclass(frozen=True)
class Placed:
    """It was waiting for one of the `max_live` places, and has got one."""


@dataclass(frozen=True)
class SuspendAsked:
    request: Request


@dataclass(frozen=True)
class InterruptAsked:
    queued: bool


@dataclass(frozen=True)
class Reconfigured:
    pass


@dataclass(frozen=True)
class Transferring:
    active: bool


@dataclass(frozen=True)
class Closing:
    """Start nothing more. The cause is `stopped` for a session's close, and `shutdown` for the
    pool's, which keeps the queue. With `force`, don't wait for the running turn."""

    cause: ErrorCode
    force: bool
    detach: bool = False


@dataclass(frozen=True)
class Closed:
    """The session's close is over, and its id may start afresh."""


@dataclass(frozen=True)
class Settled:
    """A `Settle` is done: the outcome is on disk, and has been announced."""

    crowded_since: float | None = None
    """Since when another session has been waiting for a place that nobody is about to leave."""


@dataclass(frozen=True)
class Tick:
    """Time has passed. A tick that nothing is due for does nothing, so none can be stale."""


@dataclass(frozen=True)
class SuspendSent:
    pass


@dataclass(frozen=True)
class Approvals:
    """This many of the worker's requests are waiting for the host's answer."""

    count: int


@dataclass(frozen=True)
class Gone:
    """The pipe is read to its end, and the process has ended."""

    had_job: bool = True
    """False if no worker could be forked, or it never got as far as its job."""


Heard = FromWorker | SuspendSent | Approvals | Gone


@dataclass(frozen=True)
class WorkerInput:
    generation: int
    what: Heard


Event = (
    Reopened
    | Submitted
    | Woken
    | Placed
    | SuspendAsked
    | InterruptAsked
    | Reconfigured
    | Transferring
    | Closing
    | Closed
    | Settled
    | Tick
    | WorkerInput
)
