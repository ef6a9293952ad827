"""All that is known about one session, and what follows from it. Times are monotonic seconds."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from worker_pool._core.phases import Live, Phase, Recovering, Retiring, Starting
from worker_pool._ipc.protocol import CliActivity
from worker_pool._results import ErrorCode, State


class Slot(Enum):
    """Whether a session holds, or waits for, one of the `max_live` slots."""

    NONE = auto()
    WANTED = auto()
    BUSY = auto()
    IDLE = auto()
    LEAVING = auto()


@dataclass(frozen=True)
class DeferredSuspend:
    """A caller's suspend that waits for the current turn. It ends with its generation."""

    reason: str
    asked_at: float
    current_turn: str | None = None
    """The key of the prompt that the worker was being started for. That prompt still runs."""


@dataclass
class RunningTurn:
    """The prompt that is dispatched and has no outcome yet."""

    key: str
    dispatched_at: float


@dataclass(frozen=True)
class Interruption:
    """Why the current turn is being cut short."""

    cause: ErrorCode
    asked_at: float


@dataclass
class Generation:
    """One worker, from the decision to start it until all that it left has been read."""

    number: int
    phase: Phase
    last_turn_at: float = 0
    """When the CLI got ready, ended a turn, or began an unprompted one."""
    activity: CliActivity = field(default_factory=CliActivity)
    approvals: list[str] = field(default_factory=list)
    """The ids of the CLI's requests that wait for the approver."""
    interruption: Interruption | None = None
    restart_reason: str | None = None
    """If this is set, the next prompt must run on a new generation."""
    deferred_suspend: DeferredSuspend | None = None
    suspend_callers: list[int] = field(default_factory=list)

    @property
    def is_orphan(self) -> bool:
        return isinstance(self.phase, Recovering) and self.phase.orphan


@dataclass
class Status:
    active: bool = False
    """The session exists, and is not closed."""
    adopted: bool = False
    resumable: bool = True
    has_approver: bool = True
    transferring: bool = False
    closing: ErrorCode | None = None
    """This is set while the session or the pool is being closed, and then nothing new starts."""
    detaching: bool = False
    generation: int = 0
    worker: Generation | None = None
    queue: deque[str] = field(default_factory=deque)
    running: RunningTurn | None = None
    unrecorded_outcomes: int = 0
    """How many outcomes are decided, and not on disk yet."""
    wake_callers: list[int] = field(default_factory=list)
    start_failures: int = 0
    retry_at: float | None = None

    @property
    def needs_slot(self) -> bool:
        return self.resumable and not self.adopted

    @property
    def wants_worker(self) -> bool:
        has_work = bool(self.queue or self.wake_callers)
        return has_work and not (self.worker or self.retry_at or self.closing)

    @property
    def takes_prompt_at_once(self) -> bool:
        """True if a new prompt may be marked as dispatched in the commit that stores it."""
        return self.state is State.IDLE and not self.queue

    @property
    def waits_for_exit(self) -> bool:
        """True if a prompt, a wake or a close is waiting for this session's worker to exit."""
        return not self.detaching and bool(self.queue or self.wake_callers or self.closing)

    @property
    def finishes_alone(self) -> bool:
        """True if the pool is detaching, and leaves this busy worker running."""
        return self.detaching and (self.in_turn or self.state is State.BACKGROUND)

    @property
    def at_rest(self) -> bool:
        return not (self.worker or self.queue or self.wake_callers or self.unrecorded_outcomes)

    @property
    def in_turn(self) -> bool:
        worker = self.worker
        unprompted = worker and (worker.activity.unprompted_turn or worker.is_orphan)
        return bool(self.running or unprompted)

    @property
    def state(self) -> State:
        worker = self.worker
        if worker is None:
            return State.DORMANT
        match worker.phase:
            case Starting():
                return State.STARTING
            case Recovering(request=None) if self.in_turn:
                return State.WORKING
            case Retiring() | Recovering():
                return State.RETIRING
            case Live() if worker.approvals:
                return State.WAITING
            case Live() if self.in_turn or self.unrecorded_outcomes:
                return State.WORKING
            case Live() if worker.activity.background:
                return State.BACKGROUND
        return State.LIMITED if worker.phase.limited else State.IDLE

    def slot(self, now: float, background_grace_s: float) -> Slot:
        """A slot that is `IDLE` may be taken away without anybody asking."""
        if not self.needs_slot:
            return Slot.NONE
        if self.worker is None:
            return Slot.WANTED if self.wants_worker else Slot.NONE
        state = self.state
        if state is State.RETIRING:
            return Slot.LEAVING
        if state is State.BACKGROUND:
            idle = now >= self.worker.last_turn_at + background_grace_s
        else:
            idle = state in (State.IDLE, State.LIMITED)
        return Slot.IDLE if idle and not self.transferring else Slot.BUSY
