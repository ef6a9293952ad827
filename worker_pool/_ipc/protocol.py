"""Every message between the parent and a worker. Times named `_at` are monotonic."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Bookmark:
    """Which conversation a session is in, and how far its transcript has been read."""

    driver: str
    conversation: str
    pattern: str
    """A glob for the transcript, which may not exist before the first prompt."""
    path: str | None = None
    offset: int = 0
    check: int = 0
    tasks: list[str] = field(default_factory=list)
    """In an adopted terminal, the tool calls whose background tasks report to the chat."""


@dataclass(frozen=True)
class TurnResult:
    """How a turn ended, in the words of `Outcome`, `ErrorCode` and `Usage`."""

    outcome: str
    text: str = ""
    error_code: str | None = None
    error_message: str = ""
    retry_time: float | None = None
    usage: dict[str, float | None] | None = None


@dataclass(frozen=True)
class WorkerLimits:
    """The limits that a worker keeps by itself."""

    flush_budget_s: float
    sigterm_after_s: float
    sigkill_after_s: float
    orphan_grace_s: float
    background_grace_s: float


# From the parent. The first message is one of the jobs, and says what the worker is for.


@dataclass(frozen=True)
class Job:
    lock_path: str
    timing: WorkerLimits
    bookmark: Bookmark | None


@dataclass(frozen=True)
class RunCli(Job):
    driver: str
    command: list[str]
    args: list[str]
    env: dict[str, str]
    cwd: str
    data_dir: str
    """Where a CLI that lets us choose keeps its transcripts."""
    resumable: bool
    fresh_id: str
    """A UUID for the conversation, if it is a new one and the CLI lets us choose."""


@dataclass(frozen=True)
class FollowTerminal(Job):
    pane: str
    env: dict[str, str]
    patience_s: float
    """How long a dialog or half-typed text may keep a prompt out."""


@dataclass(frozen=True)
class Recover(Job):
    """Start no CLI: end what the last generation left, and read on from the bookmark."""

    key: str | None
    """Of the turn that was dispatched and has no outcome yet."""
    dispatch_time: float


@dataclass(frozen=True)
class RecoverTerminal(Recover):
    """An adopted CLI outlives its worker, so its turn may still be running, and is followed."""

    terminal: FollowTerminal


@dataclass(frozen=True)
class Prompt:
    key: str
    text: str


@dataclass(frozen=True)
class Interrupt:
    pass


@dataclass(frozen=True)
class StopBackgroundTasks:
    """The session is wanted, so an orphan must wait for its background tasks no longer."""


@dataclass(frozen=True)
class ApprovalAnswer:
    id: str
    allow: bool


@dataclass(frozen=True)
class Suspend:
    sent_at: float
    force: bool
    despite_background: bool = False


ToWorker = Job | Prompt | Interrupt | StopBackgroundTasks | ApprovalAnswer | Suspend


# From a worker.


@dataclass(frozen=True)
class Hello:
    pid: int
    started: float


@dataclass(frozen=True)
class Ready:
    cli_pid: int
    bookmark: Bookmark
    context_lost: bool = False
    cwd: str | None = None
    """Of an adopted CLI, whose folder the parent did not choose."""


@dataclass(frozen=True)
class OrphanFound:
    """A worker of an earlier host still holds the session, and is finishing its turn."""

    worker_pid: int | None
    cli_pid: int | None


@dataclass(frozen=True)
class CliActivity:
    """What the CLI does besides the parent's prompt. Sent whenever that changes."""

    unprompted_turn: bool = False
    background: bool = False


@dataclass(frozen=True)
class Streamed:
    kind: str
    text: str = ""


@dataclass(frozen=True)
class ApprovalAsked:
    id: str
    tool: str
    input_json: str
    summary: str


@dataclass(frozen=True)
class ApprovalWithdrawn:
    id: str


@dataclass(frozen=True)
class TurnFinished:
    key: str
    """The prompt's, or for a turn that nobody asked for, the id of its first row."""
    prompted: bool
    ending: TurnResult
    bookmark: Bookmark | None


@dataclass(frozen=True)
class Busy:
    """Refuses a `Suspend` that raced with work which the parent had not yet heard of."""


@dataclass(frozen=True)
class SuspendReady:
    """The barrier. The pipe is FIFO, so whoever reads this has read every reply before it."""


@dataclass(frozen=True)
class ExitReport:
    """The last message: nothing that the worker started is alive, and all is read."""

    bookmark: Bookmark | None = None
    unwritten: bool = False
    """The parent's open prompt, if there is one, certainly never reached the CLI."""
    problem: str | None = None
    """Why the CLI is gone or never got ready."""
    permanent: bool = False
    """Trying again would not help."""
    cleaned_up: bool = True
    """False if the worker itself failed, and another must check what it left."""


@dataclass(frozen=True)
class Log:
    """A warning for the host's log. It never holds a prompt, a reply or a secret."""

    text: str


FromWorker = (
    Hello
    | Ready
    | OrphanFound
    | CliActivity
    | Streamed
    | ApprovalAsked
    | ApprovalWithdrawn
    | TurnFinished
    | Busy
    | SuspendReady
    | ExitReport
    | Log
)
