"""The messages from a worker."""

from dataclasses import field
from typing import Literal

from worker_pool._ipc.protocol.bookmark import Bookmark
from worker_pool._records import record

SandboxKind = Literal["namespace", "landlock"]


@record
class ToolStep:
    """One tool call. The values are those of `Step`."""

    id: str
    kind: str
    title: str
    status: str = "running"
    started_time: float = 0
    ended_time: float | None = None


@record
class TurnResult:
    """How a turn ended. The values are those of `Outcome`, `ErrorCode` and `Usage`."""

    outcome: str
    text: str = ""
    error_code: str | None = None
    error_message: str = ""
    retry_time: float | None = None
    usage: dict[str, float | None] | None = None
    truncated: bool = False
    asides: dict[str, str] = field(default_factory=dict)
    """The text of each `Aside` of the turn by its id, since a host may have missed any of them."""
    steps: list[ToolStep] = field(default_factory=list)
    model: str | None = None
    context_tokens: int | None = None
    context_limit: int | None = None
    ended_time: float | None = None


@record
class Hello:
    """A worker's first message. Every release must be able to read it, so it never changes."""

    pid: int
    started: float
    protocol_version: int = 1


@record
class Ready:
    """The CLI can take a prompt."""

    cli_pid: int
    bookmark: Bookmark
    context_lost: bool = False
    cwd: str | None = None
    """The folder of an adopted CLI, which the host did not choose."""
    version: str | None = None
    """The CLI's version, if its driver knows it by now."""
    resumable: bool = True
    """False if the CLI turns out to be unable to resume, so that it must not be suspended."""
    sandbox: SandboxKind | None = None
    keeps_schema: bool = False
    """True if the CLI applies `RunCli.schema` to every turn, and ignores `Prompt.schema`."""


@record
class OrphanFound:
    """A worker of an earlier host still holds the session, and is not attached."""

    worker_pid: int | None
    cli_pid: int | None


@record
class CommandList:
    """The description of each command that the CLI may be given, by its name."""

    commands: dict[str, str]


@record
class CliActivity:
    """What the CLI is doing besides the host's prompt. It is sent whenever that changes."""

    unprompted_turn: bool = False
    background: bool = False


@record
class SignOfLife:
    """The running turn was last seen at work at this time."""

    at: float

    @staticmethod
    def every_s(stall_timeout_s: float) -> float:
        """Return how often a worker sends this during a turn, and so how late a sign may be."""
        return min(stall_timeout_s / 10, 30)


@record
class Streamed:
    """The running turn's progress. `kind` is a value of `ProgressKind`."""

    kind: str
    text: str = ""
    wait_s: float = 0
    """For how long the CLI has said that it will now be quiet."""
    step: ToolStep | None = None
    plan: list[list[str]] = field(default_factory=list)
    """The text and the status of each item."""


@record
class Aside:
    """A message that the model wants the person to have now, while its turn goes on."""

    turn_key: str | None
    id: str
    text: str


@record
class QuestionAsked:
    text: str
    options: list[str] = field(default_factory=list)
    multiple: bool = False


@record
class ApprovalAsked:
    id: str
    """A driver gives the CLI's own id. The worker replaces it with one that is unique for ever."""
    tool: str
    input_json: str
    summary: str
    subject: str | None = None
    """The command or file that makes two calls of this tool the same. None means all the input."""
    questions: list[QuestionAsked] = field(default_factory=list)
    expires_at: float = 0
    """The Unix time at which the request is denied. The worker sets it."""
    is_call: bool = False
    """This asks the host to run one of its own tools, and is put to no approver."""
    is_approved: bool = False
    kind: str = "other"
    step: str = ""
    """The id of the step that waits for this request, if the CLI says."""


@record
class ApprovalWithdrawn:
    id: str


@record
class Attached:
    """The worker now serves the host that sent `Attach`, and this is its state."""

    version: int
    ready: Ready
    activity: CliActivity
    turn_began_at: float
    keys: list[str]
    """The keys of the prompts that the worker has. The results that the host missed came first."""
    approvals: list[ApprovalAsked]
    """The requests that are still open."""


@record
class ResultReport:
    key: str
    """The prompt's key. For an unprompted turn, this is the id of one of its transcript rows."""
    prompted: bool
    result: TurnResult
    bookmark: Bookmark | None
    joined: list[str] = field(default_factory=list)
    """The keys of the steers that this turn took."""
    maybe_joined: list[str] = field(default_factory=list)
    """The keys of other steers that may have reached the model. The host runs the rest next."""
    needs_restart: bool = False
    """The CLI must not get another prompt, so the host should retire this worker."""
    cli_has_died: bool = False
    """The CLI has ended unasked. It may have called the turn interrupted as it went."""


@record
class Busy:
    """The worker refuses a `Suspend`, because of work that the host had not heard of yet."""


@record
class SuspendReady:
    """The barrier. The pipe is FIFO, so a host that reads this has read every reply before it."""


@record
class ExitReport:
    """A worker's last message: its CLI's processes have ended, and the transcript is read."""

    bookmark: Bookmark | None = None
    unwritten: bool = False
    """The host's open prompt, if there is one, certainly never reached the CLI."""
    problem: str | None = None
    """Why the CLI ended by itself, or never got ready."""
    permanent: bool = False
    """Another start would fail in the same way."""
    cleaned_up: bool = True
    """False if the worker itself failed, so that a recovery worker must check what it left."""
    unwritten_steers: list[str] = field(default_factory=list)
    """The keys of the open turn's steers that certainly never reached the model."""
    found_clean: bool = False
    """A recovery worker found that the last worker had ended its CLI's processes by itself."""


@record
class Log:
    """A warning for the host's log. It never holds a prompt, a reply or a secret."""

    text: str


FromWorker = (
    Hello
    | Ready
    | Attached
    | OrphanFound
    | CommandList
    | CliActivity
    | SignOfLife
    | Streamed
    | Aside
    | ApprovalAsked
    | ApprovalWithdrawn
    | ResultReport
    | Busy
    | SuspendReady
    | ExitReport
    | Log
)
