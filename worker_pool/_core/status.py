"""All that is known about one session, and what follows from it. Times are monotonic seconds."""

from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum, auto

from worker_pool._core.phases import Live, Phase, Recovering, Starting
from worker_pool._core.prompts import OpenPrompt, Queue
from worker_pool._ipc.protocol import CliActivity
from worker_pool._records import record
from worker_pool._results import ErrorCode, State

TOOL_CALL = ""
"""This takes the place of a digest for a call of a host tool, which waits for no person."""


class Slot(StrEnum):
    """Whether a session holds, or waits for, one of the `max_live` slots."""

    NONE = auto()
    WANTED = auto()
    BUSY = auto()
    IDLE = auto()
    LEAVING = auto()


@record
class DeferredSuspend:
    """A caller's suspend that waits for the current turn. It ends with its generation."""

    reason: str
    asked_at: float
    starting_for: str | None = None
    """The key of the prompt that the worker was being started for. The suspend waits for it."""


@dataclass
class RunningTurn:
    """The prompt that is dispatched and has no outcome yet, with the others that it carries."""

    prompt: OpenPrompt
    dispatched_at: float
    merged: list[OpenPrompt] = field(default_factory=list)
    """The earlier prompts that went to the CLI in one text with `prompt`."""
    steers: list[OpenPrompt] = field(default_factory=list)
    """The prompts that were offered to this turn. Only its end shows which of them joined."""

    @property
    def key(self) -> str:
        return self.prompt.key


@record
class Interruption:
    """Why the current turn is being cut short."""

    cause: ErrorCode
    asked_at: float
    message: str | None = None
    """The error's message, if it is not the usual one for its cause."""


@dataclass
class WorkerStatus:
    """One worker, from the decision to start it until its transcript has been read to the end."""

    generation: int
    phase: Phase
    last_turn_at: float = 0
    """When the CLI got ready, ended a turn, or began an unprompted one."""
    alive_at: float = 0
    """The time of the last sign of life in any turn."""
    activity: CliActivity = field(default_factory=CliActivity)
    resumable: bool = True
    """False if the CLI said at its start that it can't resume a conversation."""
    approvals: dict[str, str | None] = field(default_factory=dict)
    """The ids of the requests that wait for the host, each with the digest to remember."""
    interruption: Interruption | None = None
    restart_reason: str | None = None
    """If this is set, the next prompt must run on a new generation."""
    schema: str | None = None
    """The schema of the prompt that it was started for."""
    keeps_schema: bool = False
    """True if its CLI applies that schema to every turn, and can take no other."""
    is_attached: bool = False
    """An earlier host started it, with that host's settings, so it gets no further prompt."""
    deferred_suspend: DeferredSuspend | None = None
    suspend_callers: list[int] = field(default_factory=list)
    """The calls to `suspend` that return once this worker is gone."""

    @property
    def is_orphan(self) -> bool:
        return isinstance(self.phase, Recovering) and self.phase.orphan


@dataclass
class Status:
    active: bool = False
    """The session exists, and is not closed."""
    adopted: bool = False
    resumable: bool = True
    missing_agent: str | None = None
    """The name of the session's agent, if this pool has no such agent."""
    has_approver: bool = True
    allowed_calls: list[str] = field(default_factory=list)
    """The digests of the tool calls that the approver has allowed for good, oldest first."""
    in_backlog: bool = False
    """Its prompts wait for its place in the pool's backlog. A new prompt or a wake ends that."""
    draining: bool = False
    transferring: bool = False
    closing: ErrorCode | None = None
    """This is set while the session or the pool is being closed, and then nothing new starts."""
    detaching: bool = False
    generation: int = 0
    """The generation of the present worker, or of the last one."""
    worker: WorkerStatus | None = None
    queue: Queue = field(default_factory=deque)
    scheduled: list[OpenPrompt] = field(default_factory=list)
    """The prompts whose `not_before` has not come yet."""
    running: RunningTurn | None = None
    unrecorded_outcomes: int = 0
    """How many outcomes are decided, and not on disk yet."""
    wake_callers: list[int] = field(default_factory=list)
    start_failures: int = 0
    retry_at: float | None = None
    """After a failed start, the time before which no worker is started."""

    @property
    def can_resume(self) -> bool:
        return self.resumable and (self.worker is None or self.worker.resumable)

    @property
    def needs_slot(self) -> bool:
        return self.can_resume and not self.adopted

    @property
    def has_prompt_to_run(self) -> bool:
        """True if this pool may run a queued prompt. It may not if it drains or lacks the agent."""
        return bool(self.queue) and not (self.draining or self.missing_agent)

    @property
    def waiting_prompts(self) -> int:
        """The number that `max_queued` limits. Steers count, as they may return to the queue."""
        return len(self.queue) + (len(self.running.steers) if self.running else 0)

    @property
    def has_work(self) -> bool:
        return self.has_prompt_to_run or bool(self.wake_callers)

    @property
    def wants_worker(self) -> bool:
        is_held_back = self.retry_at or self.closing or self.in_backlog
        return self.has_work and not (self.worker or is_held_back)

    @property
    def takes_prompt_at_once(self) -> bool:
        """True if a new prompt may be marked as dispatched in the commit that stores it.

        A scheduled prompt could fall due during that commit and go first. If the host then died,
        the store would show two as dispatched, and the one that never ran would be `interrupted`.
        """
        return self.state is State.IDLE and not (self.queue or self.scheduled or self.draining)

    def needs_restart_for(self, prompt: OpenPrompt) -> bool:
        """The text has the schema too, so no background task is ended only to enforce one."""
        worker = self.worker
        if not (worker and worker.keeps_schema and self.needs_slot):
            return False
        return prompt.schema != worker.schema and bool(
            worker.schema or not worker.activity.background
        )

    @property
    def waits_for_exit(self) -> bool:
        """True if a prompt, a wake or a close is waiting for this session's worker to exit."""
        return not self.detaching and bool(self.has_work or self.closing)

    @property
    def stays_after_detach(self) -> bool:
        """True if the pool is detaching, and leaves this busy worker running."""
        return self.detaching and (self.in_turn or self.state is State.BACKGROUND)

    @property
    def at_rest(self) -> bool:
        return not (self.worker or self.has_work or self.unrecorded_outcomes)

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
        phase = worker.phase
        if isinstance(phase, Starting):
            return State.STARTING
        if not isinstance(phase, Live):
            goes_on = isinstance(phase, Recovering) and phase.request is None and self.in_turn
            return State.WORKING if goes_on else State.RETIRING
        if worker.approvals and set(worker.approvals.values()) != {TOOL_CALL}:
            return State.WAITING
        if self.running or worker.activity.unprompted_turn or self.unrecorded_outcomes:
            return State.WORKING
        if worker.activity.background:
            return State.BACKGROUND
        return State.LIMITED if phase.limited else State.IDLE

    def slot(self, now: float, background_grace_s: float) -> Slot:
        """Return how the session uses a slot. An `IDLE` one may be evicted for another session."""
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
