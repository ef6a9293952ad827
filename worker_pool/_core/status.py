"""All that is known of one session, and what follows from it. Times are monotonic seconds."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from worker_pool._ipc.protocol import CliActivity, ExitReport
from worker_pool._results import ErrorCode, Exit, State


class Phase(Enum):
    STARTING = auto()
    LIVE = auto()
    RETIRING = auto()
    RECOVERING = auto()
    """The worker is gone, and one with no CLI is reading what it left."""


class Slot(Enum):
    """What a session has or wants of the `max_live` places."""

    NONE = auto()
    WANTED = auto()
    BUSY = auto()
    IDLE = auto()
    LEAVING = auto()


@dataclass(frozen=True)
class Request:
    """A request to suspend."""

    reason: str
    force: bool = False
    defer: bool = True
    """Whether to leave a claim on a session that is busy."""
    despite_background: bool = False


def of_idle(reason: str) -> Request:
    """For a session that counts as idle, so any background tasks have had their grace."""
    return Request(reason, defer=False, despite_background=True)


@dataclass(frozen=True)
class Claim:
    """A caller's request, not yet met. It belongs to one generation, and goes when that does."""

    reason: str
    since: float
    spares: str | None = None
    """The turn that was being started: it is the current one, so it runs first."""


@dataclass
class Running:
    """The turn that is dispatched and has no outcome yet."""

    key: str
    since: float


@dataclass(frozen=True)
class Stop:
    """Why the current turn is being cut short."""

    cause: ErrorCode
    since: float


@dataclass
class Generation:
    """One worker, from the decision to start it until all that it left is read."""

    number: int
    phase: Phase
    since: float | None
    """When the phase's clock started. None while a retirement waits for its turn."""
    was_ready: bool = False
    last_turn_at: float = 0
    doing: CliActivity = field(default_factory=CliActivity)
    approvals: int = 0
    limited: bool = False
    stale: bool = False
    """It was started with options that have since been replaced."""
    claim: Claim | None = None
    stop: Stop | None = None

    request: Request | None = None
    """The one that it is retiring for."""
    suspend_sent_at: float | None = None
    barrier_seconds: float | None = None
    signalled: Exit | None = None
    farewell: ExitReport | None = None

    exit: Exit | None = None
    problem: str | None = None
    recoveries: int = 0
    recoveries_run: int = 0
    """Those of them for which a worker was forked."""
    orphan: bool = False
    """It is an earlier host's worker, and still finishing its turn or its background tasks."""
    hurried: bool = False


@dataclass
class Status:
    active: bool = False
    """The session exists, and is not closed."""
    adopted: bool = False
    resumable: bool = True
    transferring: bool = False
    closing: ErrorCode | None = None
    """Set while the session or the pool is being closed: nothing new starts."""
    detaching: bool = False
    generation: int = 0
    worker: Generation | None = None
    queue: deque[str] = field(default_factory=deque)
    running: Running | None = None
    unsettled: int = 0
    """Outcomes that are decided, and not yet on disk."""
    woken: bool = False
    failures: int = 0
    retry_at: float | None = None

    @property
    def needs_place(self) -> bool:
        return self.resumable and not self.adopted

    @property
    def wants_worker(self) -> bool:
        has_work = bool(self.queue) or self.woken
        return has_work and not (self.worker or self.retry_at or self.closing)

    @property
    def takes_prompt_at_once(self) -> bool:
        return self.state is State.IDLE and not self.queue

    @property
    def is_wanted(self) -> bool:
        """Something waits for its worker to go, so an orphan may not stay for background tasks."""
        return not self.detaching and bool(self.queue or self.woken or self.closing)

    @property
    def finishes_alone(self) -> bool:
        return self.detaching and (self.in_turn or self.state is State.BACKGROUND)

    @property
    def at_rest(self) -> bool:
        return not (self.worker or self.queue or self.woken or self.unsettled)

    @property
    def in_turn(self) -> bool:
        unasked = self.worker and (self.worker.doing.unprompted_turn or self.worker.orphan)
        return bool(self.running or unasked)

    @property
    def state(self) -> State:
        worker = self.worker
        if worker is None:
            return State.DORMANT
        if worker.phase is Phase.STARTING:
            return State.STARTING
        if worker.phase is Phase.RECOVERING and self.in_turn and not worker.request:
            return State.WORKING
        if worker.phase is not Phase.LIVE:
            return State.RETIRING
        if worker.approvals:
            return State.WAITING
        if self.in_turn or self.unsettled:
            return State.WORKING
        if worker.doing.background:
            return State.BACKGROUND
        return State.LIMITED if worker.limited else State.IDLE

    def seat(self, now: float, background_grace_s: float) -> Slot:
        if not self.needs_place:
            return Slot.NONE
        if self.worker is None:
            return Slot.WANTED if self.wants_worker else Slot.NONE
        if self.state is State.RETIRING:
            return Slot.LEAVING
        return Slot.IDLE if self.is_idle(now, background_grace_s) else Slot.BUSY

    def is_idle(self, now: float, background_grace_s: float) -> bool:
        """Whether the pool may take its worker away without being asked to."""
        if self.worker is None or self.transferring:
            return False
        if self.state is State.BACKGROUND:
            return now >= self.worker.last_turn_at + background_grace_s
        return self.state in (State.IDLE, State.LIMITED)
