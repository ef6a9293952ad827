"""The types that the pool's calls return. A later release may add members to any enum."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, Literal


class State(StrEnum):
    DORMANT = auto()
    STARTING = auto()
    IDLE = auto()
    WORKING = auto()
    WAITING = auto()
    LIMITED = auto()
    BACKGROUND = auto()
    RETIRING = auto()


class Outcome(StrEnum):
    REPLIED = auto()
    SILENT = auto()
    LIMITED = auto()
    FAILED = auto()
    INTERRUPTED = auto()
    MERGED = auto()


class ErrorCode(StrEnum):
    RATE_LIMIT = auto()
    USAGE_LIMIT = auto()
    AUTH = auto()
    API = auto()
    START_FAILED = auto()
    CRASHED = auto()
    TIMEOUT = auto()
    STOPPED = auto()
    SHUTDOWN = auto()
    REJECTED = auto()
    BUDGET = auto()
    INVALID_OUTPUT = auto()


class ProgressKind(StrEnum):
    TEXT = auto()
    RESET = auto()
    TOOL = auto()
    RETRY = auto()
    STEP = auto()
    PLAN = auto()


class SuspendOutcome(StrEnum):
    SESSION_NOT_ACTIVE = auto()
    SESSION_TRANSFERRING = auto()
    ADOPT_SUSPEND_UNSUPPORTED = auto()
    NO_LIVE_WORKER = auto()
    BACKEND_NOT_SUSPENDABLE = auto()
    DEFERRED = auto()
    SUSPENDED = auto()


class Exit(StrEnum):
    CLEAN = auto()
    TERMINATED = auto()
    KILLED = auto()
    CRASHED = auto()


class Role(StrEnum):
    USER = auto()
    AGENT = auto()


class DeliveryStatus(StrEnum):
    SENT = auto()
    FAILED = auto()
    UNCONFIRMED = auto()
    SUPPRESSED = auto()


@dataclass(frozen=True, kw_only=True)
class TurnError:
    code: ErrorCode
    message: str
    retry_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Usage:
    """One turn's own usage. `input_tokens` leaves out the `cached_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = None


@dataclass(frozen=True, kw_only=True)
class Reply:
    """How a turn ended. `text` is the final answer, and empty unless it `replied`."""

    session_id: str
    turn_id: str
    outcome: Outcome
    text: str = ""
    error: TurnError | None = None
    usage: Usage | None = None
    metadata: Any = None
    context_lost: bool = False
    merged_into: str | None = None
    """If the outcome is `merged`, the id of the turn that carried this prompt."""
    truncated: bool = False
    """True if the answer stopped at a limit, such as the model's tokens or the agent's steps."""
    author: str | None = None
    """Who wrote the prompt."""
    data: Any = None
    """The answer as JSON values, if the turn had a schema. The pool has checked it."""
    model: str | None = None
    """The model that answered, if the CLI says."""
    queued_at: datetime | None = None
    """When the prompt was submitted, or its `not_before` if that is later."""
    started_at: datetime | None = None
    """When the prompt went to the CLI. It is None if it never did, or if nobody prompted."""
    ended_at: datetime | None = None
    redelivered: bool = False
    """In `Sink.turn_ended`, True if the sink may have been told of this turn's end before."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One tool call."""

    id: str
    kind: str
    """One of ACP's tool kinds, such as `execute`, `read`, `edit`, `search`, `fetch` or `other`."""
    title: str
    """One short line, such as the command or the path."""
    status: str
    """`running`, `done`, `failed` or `denied`."""
    started_at: datetime
    ended_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class PlanItem:
    """A line of the agent's to-do list. `status` is `pending`, `in_progress` or `completed`."""

    text: str
    status: str


@dataclass(frozen=True, kw_only=True)
class Progress:
    """News of a running turn.

    For the kind `text`, append `text`. For `reset`, drop the text so far. For `tool`, `text` names
    the tool that is being called. For `retry`, it says why the CLI is retrying its provider.
    A `tool` has its `step`, and the kind `step` brings each later state of it. For `plan`, replace
    the plan.
    """

    kind: ProgressKind
    text: str = ""
    step: Step | None = None
    plan: tuple[PlanItem, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Retirement:
    """Why and how one generation's worker exited."""

    reason: str
    generation: int
    barrier_confirmed: bool
    exit: Exit
    seconds: float


@dataclass(frozen=True, kw_only=True)
class SuspendResult:
    session_id: str
    outcome: SuspendOutcome
    retirement: Retirement | None = None


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    id: str
    agent: str
    cwd: str
    route: str
    state: State
    generation: int
    worker_pid: int | None
    cli_pid: int | None
    memory_bytes: int | None
    queued: int
    suspend_pending_since: datetime | None
    last_active: datetime
    transcript_path: str | None
    usage: Usage = Usage()
    """The sum of the usage of the session's turns."""
    options: Any = None
    cli_version: str | None = None
    """The version of the running CLI, if its driver knows it."""
    delayed_by: str | None = None
    """A sentence that says what holds the session's turn up, where its state does not show it."""
    node: str | None = None
    """In a cluster, the node that the session lives on."""
    unsent: int = 0
    """How many messages wait in the outbox. In a pool with no sink, they wait for one."""
    snapshot: Literal["whole", "conversation", "outdated"] | None = None
    """In a cluster, what the last snapshot holds. `conversation` lacks a work folder that is too
    large, and `outdated` means that a newer one could not be stored. None means there is none."""
    home: str | None = None
    """The session's own home folder. An adopted terminal has none."""
    sandbox: Literal["namespace", "landlock"] | None = None
    """How the running CLI is confined, if it is."""
    step: Step | None = None
    """The step that is running. Of several, this is the oldest."""
    context_tokens: int | None = None
    context_limit: int | None = None
    """How full the context was at the end of the last turn for which the CLI said."""
    last_error: TurnError | None = None
    """The error of the last turn that ended, if it had one."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A line of a session's history: a prompt, or a message that was sent."""

    role: Role
    text: str
    turn_id: str | None
    handle: str | None
    at: datetime
    cursor: str
    """Pass this to `Session.history` as `before`, for the entries that come before this one."""
    author: str | None = None
    """Who wrote the prompt. A message has no author."""


@dataclass(frozen=True)
class Command:
    """A slash command or a skill that `Session.command` will run."""

    name: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Delivery:
    handle: str
    status: DeliveryStatus
    platform_id: str | None = None
