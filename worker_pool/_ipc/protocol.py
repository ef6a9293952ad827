"""Every message between the host and a worker.

A time whose name ends in `_at` is monotonic, and one that ends in `_time` is Unix time.

A host may attach to a worker of another release. So of the messages that are sent after `Attach`,
and of their parts, no name ever changes its meaning, and a new field has a default.
"""

import glob
from dataclasses import dataclass, field, replace
from typing import Literal

SandboxKind = Literal["namespace", "landlock"]

ATTACH_VERSION = 1
"""This changes only if a message can't keep its meaning. A host then offers both versions."""
ORPHAN_AFTER_S = 0.1
"""An earlier host's idle worker exits within this time, and is not reported as an orphan."""
MAX_STEPS = 200
"""Of a turn's steps, the worker, the host and the store each keep this many, the newest."""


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
    """A checksum of the bytes just before `offset`, which shows if the file was rewritten."""
    tasks: list[str] = field(default_factory=list)
    """In an adopted terminal, the tool calls whose background tasks report to the chat."""
    settings: dict[str, str] = field(default_factory=dict)
    """What the CLI forgets at a resume and its driver must apply again."""
    turn_ids: list[str] | None = None
    """The ids of the first and the last turn that were read. None means that they are not known."""
    incomplete: bool = False
    """The transcript lacks earlier turns, so the next resume loses context."""
    turn_count: int = 0
    """How many turns were read, from the first of `turn_ids` to the last."""
    counted_to: int = 0
    """A turn that begins before this offset is in `turn_count` already."""
    results: int = 0
    """How many results the conversation has given. This numbers the entries of the result log."""
    late_rows: dict[str, bool] = field(default_factory=dict)
    """The ids of rows that have not come yet, although their turn has its result.

    The value is true if the row holds an answer, so that the conversation is incomplete without it.
    """
    folder: str | None = None
    """The session's folder, in which these paths lie. None if the CLI has no home of its own."""

    def moved_to(self, folder: str) -> "Bookmark":
        """Return the bookmark for the session's folder where it is now, as after an import."""
        if self.folder is None or self.folder == folder:
            return self

        def moved(text: str, old: str = self.folder, new: str = folder) -> str:
            return new + text.removeprefix(old) if text.startswith(f"{old}/") else text

        return replace(
            self,
            folder=folder,
            path=self.path and moved(self.path),
            pattern=moved(self.pattern, glob.escape(self.folder), glob.escape(folder)),
            settings={name: moved(value) for name, value in self.settings.items()},
        )


@dataclass(frozen=True)
class Confinement:
    """What a CLI may reach. The longest path that holds a file decides, and the rest is hidden."""

    paths: dict[str, str]
    """Each real path, with `read`, `write`, `hide`, `list`, or `pipes` to write only to pipes."""
    links: dict[str, str]
    """The target of each symbolic link on the way to those paths."""
    tmp: str
    needs_namespace: str | None
    """Why Landlock alone is not enough for this start, if it is not."""


@dataclass(frozen=True)
class Login:
    """The operator's login, if the workers must help the CLIs to share it."""

    path: str
    folder: str
    """Where the workers that share it keep their locks."""
    copy: str | None
    """The copy that the CLIs use, if they can't use the login itself."""
    place: str | None
    """Where the session's home has a link to it, if the CLI finds it that way."""


@dataclass(frozen=True)
class ToolStep:
    """One tool call. The values are those of `Step`."""

    id: str
    kind: str
    title: str
    status: str = "running"
    started_time: float = 0
    ended_time: float | None = None


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class WorkerLimits:
    """The fields of `Limits` that a worker enforces by itself."""

    flush_budget_s: float
    sigterm_after_s: float
    sigkill_after_s: float
    orphan_grace_s: float
    background_grace_s: float
    approval_timeout_s: float
    stall_timeout_s: float | None


# Messages from the host. The first one is always a job, which says what the worker is for.


@dataclass(frozen=True)
class Job:
    lock_path: str
    limits: WorkerLimits
    bookmark: Bookmark | None


@dataclass(frozen=True)
class RunCli(Job):
    """Start an agent CLI, and pass prompts to it."""

    driver: str
    command: list[str]
    args: list[str]
    env: dict[str, str]
    cwd: str
    folder: str
    """The session's folder, which has its home."""
    resumable: bool
    fresh_id: str
    """The UUID for a new conversation, if the CLI lets its driver choose one."""
    auth_method: str | None = field(default=None, kw_only=True)
    can_ask: bool = field(default=False, kw_only=True)
    """The host has somebody to ask for approval, so a request is worth keeping for the next."""
    files_dir: str = ""
    """The folder of the files that come with prompts. The agent may read it with no approval."""
    confinement: Confinement | None = None
    logins: list[Login] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    """Each of the host's tools by its name, as the JSON that MCP lists."""
    tools_socket: str = ""
    """Where the worker may listen for the CLI's calls of those tools."""
    model: str | None = None
    instructions: str = ""
    schema: str | None = None
    """The first turn's `Prompt.schema`, for a CLI that takes one only at its start."""


@dataclass(frozen=True)
class FollowTerminal(Job):
    """Pass prompts to a CLI that a person runs in a tmux pane."""

    pane: str
    env: dict[str, str]
    patience_s: float
    """How long a prompt may wait for a dialog or half-typed text to go away."""


@dataclass(frozen=True)
class Recover(Job):
    """Start no CLI. End the last generation's processes, and read on from the bookmark."""

    key: str | None
    """The key of the turn that was dispatched and has no outcome yet."""
    dispatch_time: float
    steers: list[str] = field(default_factory=list, kw_only=True)
    """The keys of the prompts that were sent as a `Steer` for that turn."""


@dataclass(frozen=True)
class RecoverTerminal(Recover):
    """Recover an adopted terminal, whose CLI outlives a worker and may still be in its turn."""

    terminal: FollowTerminal


@dataclass(frozen=True)
class Attach:
    """A host's first message to an earlier host's worker, which answers `Attached` or hangs up."""

    versions: list[int]
    limits: WorkerLimits
    can_ask: bool
    results: int
    """This is `Bookmark.results` as the store has it. The worker sends each later result again."""
    keys: list[str]
    """The key of the turn that has no outcome yet, if there is one, and those of its steers."""


@dataclass(frozen=True)
class Attachment:
    """A picture for the model to see, which the host has checked and made small enough."""

    path: str
    media_type: str


@dataclass(frozen=True)
class Prompt:
    key: str
    text: str
    files: list[Attachment] = field(default_factory=list)
    schema: str | None = None
    """The JSON Schema of an object that the answer must be. The text has it too."""
    command: str | None = None
    """The name of a command to run with `args`. The text is then only what the pool adds."""
    args: str = ""


@dataclass(frozen=True)
class Compact:
    """Have the CLI compact its context. This is a turn, which ends with a `ResultReport`."""

    key: str
    focus: str | None = None


@dataclass(frozen=True)
class Steer:
    """Add a prompt to the running turn. The worker forgets it if that turn ends first."""

    turn_key: str
    prompt: Prompt


@dataclass(frozen=True)
class WithdrawSteer:
    """Forget the `Steer` of the prompt with this key, unless the CLI has it already."""

    key: str


@dataclass(frozen=True)
class StartStream:
    """This turn has a reader, so send its text so far and then each step.

    This message may come before the turn's `Prompt`.
    """

    key: str


@dataclass(frozen=True)
class Committed:
    """The host has stored a bookmark with this number of `results`, and each of those results."""

    results: int


@dataclass(frozen=True)
class Interrupt:
    """Stop the running turn, and keep the CLI."""


@dataclass(frozen=True)
class StopBackgroundTasks:
    """The host needs the session, so an orphan must stop waiting for its background tasks."""


NOBODY_ANSWERED = "Nobody answered in time, so this was not done."
NOBODY_ASKED = "Nobody could be asked, so this was not done."
"""These are the reasons for a denial that no person made."""


@dataclass(frozen=True)
class ApprovalAnswer:
    id: str
    allow: bool
    reason: str | None = None
    """What to tell the model about a denial."""
    answers: dict[str, list[str]] = field(default_factory=dict)
    """For the text of each question, the chosen labels or one free text."""
    content: dict[str, str] | None = None
    """The result of a host tool, as MCP has it. With no `reason` either, its outcome is unknown."""
    needs_approval: bool = False
    """The host tool was not run, and will be if the worker asks for approval and gets it."""


@dataclass(frozen=True)
class Suspend:
    """Send every finished reply and then `SuspendReady`, stop the CLI, and exit."""

    sent_at: float
    force: bool
    despite_background: bool = False


ToWorker = (
    Job
    | Attach
    | Prompt
    | Compact
    | Steer
    | WithdrawSteer
    | StartStream
    | Committed
    | Interrupt
    | StopBackgroundTasks
    | ApprovalAnswer
    | Suspend
)


# Messages from a worker.


@dataclass(frozen=True)
class Hello:
    """A worker's first message. Every release must be able to read it, so it never changes."""

    pid: int
    started: float
    protocol_version: int = 1


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class OrphanFound:
    """A worker of an earlier host still holds the session, and is not attached."""

    worker_pid: int | None
    cli_pid: int | None


@dataclass(frozen=True)
class CommandList:
    """The description of each command that the CLI may be given, by its name."""

    commands: dict[str, str]


@dataclass(frozen=True)
class CliActivity:
    """What the CLI is doing besides the host's prompt. It is sent whenever that changes."""

    unprompted_turn: bool = False
    background: bool = False


@dataclass(frozen=True)
class SignOfLife:
    """The running turn was last seen at work at this time."""

    at: float

    @staticmethod
    def every_s(stall_timeout_s: float) -> float:
        """Return how often a worker sends this during a turn, and so how late a sign may be."""
        return min(stall_timeout_s / 10, 30)


@dataclass(frozen=True)
class Streamed:
    """The running turn's progress. `kind` is a value of `ProgressKind`."""

    kind: str
    text: str = ""
    wait_s: float = 0
    """For how long the CLI has said that it will now be quiet."""
    step: ToolStep | None = None
    plan: list[list[str]] = field(default_factory=list)
    """The text and the status of each item."""


@dataclass(frozen=True)
class Aside:
    """A message that the model wants the person to have now, while its turn goes on."""

    turn_key: str | None
    id: str
    text: str


@dataclass(frozen=True)
class QuestionAsked:
    text: str
    options: list[str] = field(default_factory=list)
    multiple: bool = False


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class ApprovalWithdrawn:
    id: str


@dataclass(frozen=True)
class Attached:
    """The worker now serves the host that sent `Attach`, and this is its state."""

    version: int
    ready: Ready
    activity: CliActivity
    turn_began_at: float
    keys: list[str]
    """The keys of the prompts that the worker has, or for which a result follows."""
    approvals: list[ApprovalAsked]
    """The requests that are still open."""


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Busy:
    """The worker refuses a `Suspend`, because of work that the host had not heard of yet."""


@dataclass(frozen=True)
class SuspendReady:
    """The barrier. The pipe is FIFO, so a host that reads this has read every reply before it."""


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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
