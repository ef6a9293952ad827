"""What a session's machine asks the host to do.

The host finishes each ordered effect before it begins the next. An immediate effect does not wait
for those, since they may be held up by a full disk.
"""

from worker_pool._core.phases import SuspendRequest
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    Aside,
    Bookmark,
    Ready,
    TurnResult,
)
from worker_pool._records import record
from worker_pool._results import Retirement, State, SuspendOutcome

# Ordered effects.


@record
class StartWorker:
    generation: int
    schema: str | None = None


@record
class StartRecovery:
    generation: int
    key: str | None
    delay_s: float
    steers: tuple[str, ...] = ()


@record
class RecordReady:
    generation: int
    ready: Ready


@record
class Dispatch:
    """Mark the turn as dispatched on disk, and only then send its prompt to the worker."""

    key: str
    merged: tuple[str, ...] = ()
    """The earlier prompts whose texts go ahead of this one's."""


@record
class FollowTurn:
    """Stream and preview the turn that an attached worker is running."""

    key: str


@record
class SendSteer:
    """Mark the prompt on disk as offered to the turn, and only then send it to the worker."""

    key: str
    turn_key: str


@record
class SendWithdrawSteer:
    key: str


@record
class Unmark:
    """Record that these prompts, which are marked as dispatched, never reached the CLI."""

    keys: tuple[str, ...]


@record
class PostAside:
    """Queue a message that the model has sent the person during its turn."""

    aside: Aside


@record
class RecordOutcome:
    """Commit the outcome with the bookmark, announce it, and answer with `OutcomeRecorded`."""

    key: str
    result: TurnResult
    bookmark: Bookmark | None = None
    prompted: bool = True
    carried: tuple[tuple[str, TurnResult], ...] = ()
    """The keys and outcomes of the prompts that end with this turn, in the same commit."""
    unmarked: tuple[str, ...] = ()
    """The steers that did not join the turn. The same commit removes their dispatched marks."""


@record
class RecordAllowedCalls:
    digests: tuple[str, ...]


@record
class SendInterrupt:
    key: str | None = None


@record
class RecordInterruption:
    """Store why the turn is being stopped, so that the next host would go on stopping it."""

    key: str
    result: TurnResult


@record
class SendStopBackgroundTasks:
    pass


@record
class SendSuspend:
    """Wait for a permit to retire, send `Suspend`, and answer with `SuspendSent`."""

    generation: int
    request: SuspendRequest


@record
class DenyApprovals:
    """Stop waiting for the approver, and send the worker a no for each of these requests."""

    ids: tuple[str, ...]


@record
class RecordRetirement:
    retirement: Retirement
    barrier_seconds: float | None
    bookmark: Bookmark | None


@record
class AnnounceState:
    state: State
    previous: State
    generation: int


@record
class FinishWake:
    """Return from these calls to `wake`, or make them raise if there is a problem."""

    callers: tuple[int, ...]
    problem: str | None = None
    pool_closed: bool = False


@record
class FinishSuspend:
    """Return from these calls to `suspend`. The retirement is on disk by then."""

    callers: tuple[int, ...]
    retirement: Retirement


# Immediate effects.


@record
class AnswerSuspend:
    """Return from these calls to `suspend` at once, because it is deferred or does not apply."""

    callers: tuple[int, ...]
    outcome: SuspendOutcome


@record
class CancelRetirement:
    """The worker was busy after all, so it gives back its permit to retire."""


@record
class Signal:
    """Send SIGTERM to a worker that has missed its deadline, or SIGKILL if `kill` is true."""

    kill: bool


@record
class AskApprover:
    """Put the request to the approver, and answer with `ApproverAnswered`."""

    request: ApprovalAsked


@record
class SendApprovalAnswer:
    answer: ApprovalAnswer


@record
class WithdrawApprovals:
    """Stop waiting for the approver, because the CLI no longer wants these answers."""

    ids: tuple[str, ...]


Ordered = (
    StartWorker
    | StartRecovery
    | RecordReady
    | Dispatch
    | FollowTurn
    | SendSteer
    | SendWithdrawSteer
    | Unmark
    | PostAside
    | RecordOutcome
    | RecordAllowedCalls
    | SendInterrupt
    | RecordInterruption
    | SendStopBackgroundTasks
    | SendSuspend
    | DenyApprovals
    | RecordRetirement
    | AnnounceState
    | FinishWake
    | FinishSuspend
)
Immediate = (
    AnswerSuspend | CancelRetirement | Signal | AskApprover | SendApprovalAnswer | WithdrawApprovals
)
Effect = Ordered | Immediate
CallResult = FinishWake | FinishSuspend | AnswerSuspend
