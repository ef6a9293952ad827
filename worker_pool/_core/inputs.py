"""Everything that can happen to a session.

A `caller` is a number that stands for a waiting call. The effect that answers the call names it.
"""

from dataclasses import field

from worker_pool._core.phases import SuspendRequest
from worker_pool._core.prompts import OpenPrompt
from worker_pool._ipc.protocol import ApprovalAnswer, FromWorker
from worker_pool._records import record
from worker_pool._results import ErrorCode, TurnError

NO_CALLER = 0


@record
class Reopened:
    """The store shows what an earlier pool left unfinished."""

    queued: list[OpenPrompt]
    dispatched: OpenPrompt | None
    was_live: bool
    carried: list[OpenPrompt] = field(default_factory=list)
    """The prompts that were merged into the dispatched one, or offered to it as steers."""
    scheduled: list[OpenPrompt] = field(default_factory=list)
    maybe_run: list[OpenPrompt] = field(default_factory=list)
    """Earlier prompts that may have reached the CLI, and whose outcomes were never recorded."""
    in_backlog: bool = False
    interruption: TurnError | None = None
    """Why the earlier pool was stopping the dispatched prompt's turn."""
    reconfigured: bool = False
    """The session's settings have changed since its CLI started."""


@record
class TakenUp:
    """The session's place in the pool's backlog has come up."""


@record
class Submitted:
    """A prompt is on disk."""

    prompt: OpenPrompt
    marked: bool = False
    """The commit that stored the prompt marked it as dispatched, because the session was idle."""


@record
class Scheduled:
    """A prompt is on disk, and must wait for its `BecameDue`."""

    prompt: OpenPrompt


@record
class BecameDue:
    key: str


@record
class CancelAsked:
    key: str


@record
class DrainAsked:
    """Start no more turns for as long as this pool is open."""


@record
class WakeAsked:
    caller: int = NO_CALLER


@record
class SlotGranted:
    """The session was waiting for one of the `max_live` slots, and has got one."""


@record
class SuspendAsked:
    request: SuspendRequest
    caller: int = NO_CALLER


@record
class InterruptAsked:
    queued: bool


@record
class Reconfigured:
    """The session's options have been replaced on disk."""


@record
class Transferring:
    active: bool


@record
class Closing:
    """Start nothing more. With `force`, don't wait for the running turn either.

    The cause is `stopped` if the session is closed, and `shutdown` if the pool is. A shutdown
    keeps the queue for the next pool.
    """

    cause: ErrorCode
    force: bool
    detach: bool = False


@record
class Closed:
    """The session's close is over, and its id may start afresh."""


@record
class OutcomeRecorded:
    """The outcome of a `RecordOutcome` is on disk, and has been announced."""

    slot_wanted_since: float | None = None
    """Since when another session has been waiting for a slot that no retirement will free."""


@record
class Tick:
    """Time has passed. A tick does nothing if nothing is due, so a late or extra one is safe."""


@record
class SuspendSent:
    """The `Suspend` of a `SendSuspend` is in the pipe."""


@record
class WorkerGone:
    """The pipe has been read to its end, and the worker's process has ended."""

    had_job: bool = True
    """False if no worker could be forked, or if it was ended before it got its job."""


@record
class ApproverAnswered:
    answer: ApprovalAnswer
    remember: bool = False


WorkerEvent = FromWorker | ApproverAnswered | SuspendSent | WorkerGone
"""The inputs that concern one particular worker."""


@record
class WorkerInput:
    """An event of one worker. The machine ignores it if that generation has ended."""

    generation: int
    event: WorkerEvent


Input = (
    Reopened
    | TakenUp
    | Submitted
    | Scheduled
    | BecameDue
    | CancelAsked
    | DrainAsked
    | WakeAsked
    | SlotGranted
    | SuspendAsked
    | InterruptAsked
    | Reconfigured
    | Transferring
    | Closing
    | Closed
    | OutcomeRecorded
    | Tick
    | WorkerInput
)
