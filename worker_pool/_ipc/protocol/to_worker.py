"""The messages from the host. The first is always a job, which says what the worker is for."""

from dataclasses import field

from worker_pool._ipc.protocol.bookmark import Bookmark
from worker_pool._records import record


@record
class Confinement:
    """What a CLI may reach. The longest path that holds a file decides, and the rest is hidden."""

    paths: dict[str, str]
    """Each real path, with `read`, `write`, `hide`, `list`, or `pipes` to write only to pipes."""
    links: dict[str, str]
    """The target of each symbolic link on the way to those paths."""
    tmp: str
    needs_namespace: str | None
    """Why Landlock alone is not enough for this start, if it is not."""


@record
class Login:
    """The operator's login, if the workers must help the CLIs to share it."""

    path: str
    folder: str
    """Where the workers that share it keep their locks."""
    copy: str | None
    """The copy that the CLIs use, if they can't use the login itself."""
    place: str | None
    """Where the session's home has a link to it, if the CLI finds it that way."""


@record
class WorkerLimits:
    """The fields of `Limits` that a worker enforces by itself."""

    flush_budget_s: float
    sigterm_after_s: float
    sigkill_after_s: float
    orphan_grace_s: float
    background_grace_s: float
    approval_timeout_s: float
    stall_timeout_s: float | None


@record
class Job:
    lock_path: str
    limits: WorkerLimits
    bookmark: Bookmark | None


@record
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


@record
class FollowTerminal(Job):
    """Pass prompts to a CLI that a person runs in a tmux pane."""

    pane: str
    env: dict[str, str]
    patience_s: float
    """How long a prompt may wait for a dialog or half-typed text to go away."""


@record
class Recover(Job):
    """Start no CLI. End the last generation's processes, and read on from the bookmark."""

    key: str | None
    """The key of the turn that was dispatched and has no outcome yet."""
    dispatch_time: float
    steers: list[str] = field(default_factory=list, kw_only=True)
    """The keys of the prompts that were sent as a `Steer` for that turn."""


@record
class RecoverTerminal(Recover):
    """Recover an adopted terminal, whose CLI outlives a worker and may still be in its turn."""

    terminal: FollowTerminal


@record
class Attach:
    """A host's first message to an earlier host's worker, which answers `Attached` or hangs up."""

    versions: list[int]
    limits: WorkerLimits
    can_ask: bool
    results: int
    """This is `Bookmark.results` as the store has it. The worker sends each later result again."""
    keys: list[str]
    """The key of the turn that has no outcome yet, if there is one, and those of its steers."""


@record
class Attachment:
    """A picture for the model to see, which the host has checked and made small enough."""

    path: str
    media_type: str


@record
class Prompt:
    key: str
    text: str
    files: list[Attachment] = field(default_factory=list)
    schema: str | None = None
    """The JSON Schema of an object that the answer must be. The text has it too."""
    command: str | None = None
    """The name of a command to run with `args`. The text is then only what the pool adds."""
    args: str = ""


@record
class Compact:
    """Have the CLI compact its context. This is a turn, which ends with a `ResultReport`."""

    key: str
    focus: str | None = None


@record
class Steer:
    """Add a prompt to the running turn. The worker forgets it if that turn ends first."""

    turn_key: str
    prompt: Prompt


@record
class WithdrawSteer:
    """Forget the `Steer` of the prompt with this key, unless the CLI has it already."""

    key: str


@record
class StartStream:
    """This turn has a reader, so send its text so far and then each step.

    This message may come before the turn's `Prompt`.
    """

    key: str


@record
class Committed:
    """The host has stored a bookmark with this number of `results`, and each of those results."""

    results: int


@record
class Interrupt:
    """Stop the running turn, and keep the CLI."""

    key: str | None = None
    """If this is set, a worker that runs a CLI stops no turn but that prompt's."""


@record
class StopBackgroundTasks:
    """The host needs the session, so an orphan must stop waiting for its background tasks."""


NOBODY_ANSWERED = "Nobody answered in time, so this was not done."
NOBODY_ASKED = "Nobody could be asked, so this was not done."
"""These are the reasons for a denial that no person made."""


@record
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


@record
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
