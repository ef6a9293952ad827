"""What a session's machine asks the host to do.

The host finishes each ordered effect before it begins the next. An immediate effect does not wait
for those, since they may be held up by a full disk.
"""

from dataclasses import dataclass

from worker_pool._core.phases import SuspendRequest
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    Aside,
    Bookmark,
    Ready,
    TurnResult,
)
from worker_pool._results import Retirement, State, SuspendOutcome

# Ordered effects.


@dataclass(frozen=True)
class StartWorker:
    generation: int
    schema: str | None = None


@dataclass(frozen=True)
class StartRecovery:
    generation: int
    key: str | None
    delay_s: float
    steers: tuple[str, ...] = ()


@dataclass(frozen=True)
class RecordReady:
    generation: int
    ready: Ready


@dataclass(frozen=True)
class Dispatch:
    """Mark the turn as dispatched on disk, and only then send its prompt to the worker."""

    key: str
    merged: tuple[str, ...] = ()
    """The earlier prompts whose texts go ahead of this one's."""


@dataclass(frozen=True)
class FollowTurn:
    """Stream and preview the turn that an attached worker is running."""

    key: str


@dataclass(frozen=True)
class SendSteer:
    """Mark the prompt on disk as offered to the turn, and only then send it to the worker."""

    key: str
    turn_key: str


@dataclass(frozen=True)
class SendWithdrawSteer:
    key: str


@dataclass(frozen=True)
class Unmark:
    """Record that these prompts, which are marked as dispatched, never reached the CLI."""

    keys: tuple[str, ...]


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class RecordAllowedCalls:
    digests: tuple[str, ...]


@dataclass(frozen=True)
class SendInterrupt:
    pass


@dataclass(frozen=True)
class SendStopBackgroundTasks:
    pass


@dataclass(frozen=True)
class SendSuspend:
    """Wait for a permit to retire, send `Suspend`, and answer with `SuspendSent`."""

    generation: int
    request: SuspendRequest


@dataclass(frozen=True)
class DenyApprovals:
    """Stop waiting for the approver, and send the worker a no for each of these requests."""

    ids: tuple[str, ...]


@dataclass(frozen=True)
class RecordRetirement:
    retirement: Retirement
    barrier_seconds: float | None
    bookmark: Bookmark | None


@dataclass(frozen=True)
class AnnounceState:
    state: State
    previous: State
    generation: int


@dataclass(frozen=True)
class FinishWake:
    """Return from these calls to `wake`, or make them raise if there is a problem."""

    callers: tuple[int, ...]
    problem: str | None = None
    pool_closed: bool = False


@dataclass(frozen=True)
class FinishSuspend:
    """Return from these calls to `suspend`. The retirement is on disk by then."""

    callers: tuple[int, ...]
    retirement: Retirement


# Immediate effects.


@dataclass(frozen=True)
class AnswerSuspend:
    """Return from these calls to `suspend` at once, because it is deferred or does not apply."""

    callers: tuple[int, ...]
    outcome: SuspendOutcome


@dataclass(frozen=True)
class CancelRetirement:
    """The worker was busy after all, so it gives back its permit to retire."""


@dataclass(frozen=True)
class Signal:
    """Send SIGTERM to a worker that has missed its deadline, or SIGKILL if `kill` is true."""

    kill: bool


@dataclass(frozen=True)
class AskApprover:
    """Put the request to the approver, and answer with `ApproverAnswered`."""

    request: ApprovalAsked


@dataclass(frozen=True)
class SendApprovalAnswer:
    answer: ApprovalAnswer


@dataclass(frozen=True)
class WithdrawApprovals:
    """Stop waiting for the approver, because the CLI no longer wants these answers."""

    ids: tuple[str, ...]


@dataclass(frozen=True)
class PostAside:
    aside: Aside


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
