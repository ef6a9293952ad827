"""The interface of a driver, which speaks one CLI's headless protocol without touching its process.

The worker calls a driver's method, and only when that has returned does it act on the events and
write the `outgoing` lines. A driver that keeps a journal therefore has each line on disk first.
"""

import binascii
import json
import math
import os
import sys
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

from bridge.errors import STATUS
from bridge.tail import Row
from bridge.turns import Outcome, TokenUsage, TurnFailure
from worker_pool._agents import kind_of
from worker_pool._agents.kind import pop_flag
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
    Aside,
    Bookmark,
    Log,
    Prompt,
    RunCli,
    SandboxKind,
    Streamed,
    TurnResult,
)
from worker_pool._records import record, replace
from worker_pool._worker.drivers.programs import parse_version

CLIENT_INFO = {"name": "agent-worker-pool", "version": "1"}
TOOL_SERVER = "host"
"""The name of the MCP server that has the host's tools."""
RELAY = os.path.realpath(f"{__file__}/../../tools/relay.py")
SUMMARY_CHARS = 200
WARNING_CHARS = 600
UNSTATED_RETRY_DELAY_S = 1800
MAX_INLINE_BYTES = 64 * 1024 * 1024
"""The images of one prompt pass through the worker's memory, so their total size is bounded."""


@record
class CliCommand:
    description: object
    target: str = ""
    """What the CLI knows it by, if that is not its name."""


@record
class ConversationOpened:
    """The CLI is ready for a prompt, in this conversation."""

    conversation: str
    pattern: str
    """A glob that matches the transcript, wherever the CLI may move it."""
    resumable: bool = True
    missing: str | None = None
    """Why earlier turns are missing from a resumed conversation, if the driver knows of any."""


@record
class StartRefused:
    """The CLI won't open the conversation."""

    message: str
    lost: bool = False
    """The CLI said definitely that there is no such conversation. Only this starts a fresh one."""
    permanent: bool = False
    """Another start would fail in the same way, so the host does not retry."""


@record
class TurnStarted:
    """A turn has begun, prompted or not. Every CLI ignores an interrupt that comes sooner."""


@record
class EndEvent:
    """The CLI says that a turn is over, and will not retry it.

    A prompt gets exactly one. If the CLI runs a steer as a turn of its own, the driver holds this
    event back until that turn is over too, and the worker joins the answers from the transcript.
    """

    key: str | None
    """The prompt's key, or None for an unprompted turn."""
    outcome: Outcome | None
    """None if the event can't be understood, which leaves the outcome to the transcript."""
    text: str = ""
    """All the answers that the model finished, whatever the outcome, and no error's message.

    This is the reply if the transcript turns out to lack one of `answer_ids`.
    """
    failure: TurnFailure | None = None
    usage: TokenUsage | None = None
    joined: Sequence[str] = ()
    """The keys of the steers that the CLI says it took. The transcript may show more."""
    needs_restart: bool = False
    """This process must not get another prompt."""
    truncated: bool = False
    """The turn stopped at a limit, so the text so far is all of its answer."""
    subagents_usage: TokenUsage | None = None
    """Tokens to add to the turn's own, which neither `usage` nor its rows count."""
    row_ids: Sequence[str] = ()
    """The `TranscriptFormat.row_id` of each of the turn's rows that the CLI's events named."""
    answer_ids: Sequence[str] = ()
    """Those of `row_ids` that the worker must wait for. With none, it waits for the turn's end."""
    ran_before: bool = False
    """The CLI did not run the prompt, because an earlier turn of the transcript has its key."""


@record
class SteerDropped:
    """The CLI refused or discarded this steer, and will certainly never give it to the model."""

    key: str


@record
class BackgroundTasks:
    """This many tasks now run in the background."""

    count: int


@record
class McpMessage:
    """The CLI has sent this to the server of the host's tools, within its own protocol."""

    message: Row
    respond: Callable[[Row], None]


DriverEvent = (
    ConversationOpened
    | StartRefused
    | TurnStarted
    | EndEvent
    | SteerDropped
    | BackgroundTasks
    | McpMessage
    | Streamed
    | Aside
    | ApprovalAsked
    | ApprovalWithdrawn
    | Log
)


class Driver(ABC):
    resumes_from_transcript: ClassVar[bool] = True
    """False if the CLI has a history of its own, so that a damaged transcript costs no context."""
    keeps_schema: ClassVar[bool] = False
    """True if the CLI takes a schema only at its start."""
    model_flags: ClassVar[Sequence[str]] = ()
    """The spellings of the CLI's flag for a model, if it has one."""
    waits_for_answer_s: ClassVar[float] = math.inf
    """After this long, the CLI itself takes a request for approval as denied."""
    waits_for_tool_s: ClassVar[float] = 7 * 24 * 3600
    """After this long, the CLI itself gives up on a call of a host tool."""
    carries_mcp: ClassVar[bool] = False
    """True if the driver gives `McpMessage`s, so that the host's tools need no socket."""

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        if job.model and self.model_flags:
            args = list(job.args)
            pop_flag(args, *self.model_flags)
            job = replace(job, args=[*args, self.model_flags[0], job.model])
        self.job, self.kind = job, kind_of(job.driver)
        self.sandbox: SandboxKind | None = None
        """How the CLI is confined. The worker sets this once it has started the CLI."""
        self.resume = resume
        """The conversation to resume. Its `path` is None if no transcript was found."""
        self.outgoing: list[Row] = []
        """Lines for the CLI, which the worker takes after each call."""
        self.events: list[DriverEvent] = []
        """Events from methods other than `parse`, which the worker takes after each call."""
        self.version: str | None = None
        """Text that holds the CLI's version. The worker refuses one that is too old."""
        self.settings = dict(resume.settings) if resume else {}
        """What the CLI forgets at a resume. The worker stores every change for the next driver."""
        self.commands: dict[str, CliCommand] | None = None
        """The commands that leave the conversation's identity, permissions and settings alone."""
        self.running_tools: set[str] = set()
        """The ids of the turn's tool calls that are running."""
        self.has_listed_tools = False
        """True once the CLI has asked for the list of the host's tools."""
        self.model: object = None
        self.context_tokens: object = None
        self.context_limit: object = None
        """These three are as the CLI last reported them. `with_model_use` checks them."""
        self.finishing = False
        """True while a hook, a compaction or a wait for a retry keeps a quiet turn from ending."""
        self.answered_row: str | None = None
        """The id of the last answer's row, if that row may not say that the answer is finished."""
        self.tick_at = math.inf
        """The monotonic time at which the worker is to call `tick`."""
        self.output_copy: str | None = None
        """A file for a copy of the CLI's output, which goes on growing if the worker is killed."""

    @abstractmethod
    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        """Return the whole command line and the environment, and queue the first lines.

        A `ValueError` fails the start for good, with its message.
        """

    @abstractmethod
    def prompt(self, prompt: Prompt) -> None:
        """Queue the prompt, in a form that the CLI can't take for a command unless it is one."""

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def parse(self, event: Row) -> Iterator[DriverEvent]:
        """Translate one line of the CLI. A line in an unknown shape may raise, and is logged."""

    @property
    def takes_steer(self) -> bool:
        """While a tool runs is the only time when every CLI that can be steered takes a steer."""
        return bool(self.running_tools)

    def tick(self) -> None:  # noqa: B027 (most CLIs report all that happens)
        """Look for what the CLI sends no event for. This may add events and lines."""

    def steer(self, prompt: Prompt) -> None:
        """Queue a prompt that joins the running turn. This is called only if `takes_steer`."""
        self.events.append(SteerDropped(prompt.key))

    def compact(self, key: str, focus: str | None) -> None:
        """Queue a compaction. It ends with an `EndEvent` for this key, as a prompt does."""
        failure = TurnFailure("start_failed", "this agent has no way to compact its context")
        self.events.append(EndEvent(key, Outcome.FAILED, failure=failure))

    def answer(self, answer: ApprovalAnswer) -> None:  # noqa: B027 (some CLIs never ask)
        """Queue the answer to an `ApprovalAsked`."""

    @classmethod
    def current_header(cls, job: RunCli, header: Row) -> Row:
        """Return the transcript's first row as it must be for this job's CLI to resume it."""
        return header

    @classmethod  # noqa: B027 (most CLIs write their own transcript)
    def complete_transcript(cls, bookmark: Bookmark, key: str | None) -> None:
        """Add any answer to the transcript that a kill of the CLI or its worker kept out of it.

        `key` names the prompt that the CLI was given and had not ended, if there is one.
        """

    def with_model_use(self, result: TurnResult) -> TurnResult:
        """Complete the result of a turn that has just ended."""
        tokens, limit = (
            count if isinstance(count, int) and 0 < count < 2**53 else None
            for count in (self.context_tokens, self.context_limit)
        )
        model = one_line(self.model, SUMMARY_CHARS) if isinstance(self.model, str) else None
        now = time.time()
        return replace(
            result, model=model, context_tokens=tokens, context_limit=limit, ended_time=now
        )

    def version_problem(self) -> str | None:
        """Return why the CLI's version is refused. A version that is not known is allowed."""
        found, needed = parse_version(self.version), parse_version(self.kind.oldest_version)
        if not (found and needed and found < needed):
            return None
        version = ".".join(map(str, found))
        return f"version {version} is too old: install {self.kind.oldest_version} or newer"

    def inline_images(self, prompt: Prompt) -> Iterator[tuple[str, str]]:
        """Yield the media type and the base64 data of each of the prompt's images."""
        room = MAX_INLINE_BYTES
        for image in prompt.files:
            try:
                with open(image.path, "rb") as file:
                    if (size := os.fstat(file.fileno()).st_size) > room:
                        raise OSError(0, "the prompt's images are too large together")
                    data = binascii.b2a_base64(file.read(), newline=False).decode()
            except OSError as error:
                self.events.append(Log(f"the model got only an image's path: {error.strerror}"))
            else:
                room -= size
                yield image.media_type, data


def relay_command(job: RunCli) -> tuple[str, list[str]]:
    """Return the program and the arguments of a stdio MCP server that has the host's tools."""
    return os.path.realpath(sys.executable), ["-I", "-S", RELAY, job.tools_socket]


def instructions_checksum(instructions: str | None) -> str:
    """Return what a driver stores to tell whether a conversation's instructions have changed."""
    return str(zlib.crc32(json.dumps(instructions).encode())) if instructions else ""


def command_text(prompt: Prompt, target: str = "") -> str:
    """Return the command as a person would type it, with what the pool adds below it."""
    return f"/{target or prompt.command} {prompt.args}\n\n{prompt.text}".rstrip()


def retrying(cause: str, delay_ms: object = None) -> Streamed:
    """Return the step for a retry that the CLI has announced, with its delay if it gave one."""
    wait_s = delay_ms / 1000 if isinstance(delay_ms, int | float) else UNSTATED_RETRY_DELAY_S
    return Streamed("retry", cause, wait_s)


def retry_cause(error: str) -> str:
    """The host logs this text, and a provider's own words may quote a key or a prompt."""
    status = STATUS.search(error.lower())
    return f"the provider answered {status[1]}" if status else one_line(error, SUMMARY_CHARS)


def one_line(text: str, max_chars: int = WARNING_CHARS) -> str:
    """Return the text as one short line of printable characters."""
    line = " ".join(text.split())[: max_chars + 1]
    line = "".join(char if char.isprintable() else "\ufffd" for char in line)
    return line[: max_chars - 1] + "…" if len(line) > max_chars else line
