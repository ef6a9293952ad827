"""The interface that a host implements to have replies delivered to its chat platform."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from worker_pool._approvals import ApprovalRequest
from worker_pool._delivery.split import split_text
from worker_pool._errors import InvalidRequest
from worker_pool._results import PlanItem, Reply, Step


class MessageKind(StrEnum):
    REPLY = auto()
    INTERIM = auto()
    HOST = auto()


@dataclass(frozen=True)
class File:
    """A file to send. `path` is the pool's own copy, which is removed once the file is sent."""

    name: str
    path: Path
    media_type: str
    size: int

    @property
    def _upload_s(self) -> float:
        """The time that `send_file` gets beyond a call's timeout, which allows for 1 Mbit/s."""
        return self.size / 125_000


@dataclass(frozen=True, kw_only=True)
class Message:
    session_id: str
    turn_id: str | None
    route: str
    metadata: Any
    kind: MessageKind
    part: int
    """The number of this piece, from 1 to `parts`."""
    parts: int
    handle: str
    key: str
    """The key stays the same across retries and restarts, so a platform can drop repeats by it."""
    text: str
    platform_id: str | None = None
    redelivered: bool = False
    """True if an earlier try was cut short, so that the platform may have the message already."""
    file: File | None = None
    """The file of a message that goes to `send_file`. The text of such a message is empty."""
    replaces: str | None = None
    """On a reply's first piece, the id of the preview that `send` should edit and return."""


@dataclass(frozen=True, kw_only=True)
class Activity:
    session_id: str
    turn_id: str | None
    route: str
    metadata: Any


@dataclass(frozen=True, kw_only=True)
class Preview:
    session_id: str
    turn_id: str
    route: str
    metadata: Any
    text: str
    """The turn's text so far, cut to fit one message. It may be empty while a tool runs."""
    tool: str | None = None
    """The tool that the agent is calling now."""
    platform_id: str | None = None
    """The id that `Sink.preview` last returned for this turn."""
    steps: tuple[Step, ...] = ()
    """The turn's last 20 steps, oldest first."""
    plan: tuple[PlanItem, ...] = ()


class RetryLater(Exception):
    """A sink raises this when the platform posted nothing, but may accept the same call later."""

    after_s: float = 1

    def __init__(self, after_s: float | timedelta = 1) -> None:
        super().__init__(after_s)
        self.after_s = after_s.total_seconds() if isinstance(after_s, timedelta) else float(after_s)


class NoListener(Exception):
    """A sink raises this when nobody is there to take the call. The pool keeps the item.

    No try is counted, and the item is offered again after `Sink.wait_for_listener` returns. Pass
    `maybe_received=True` if somebody took it and went away, and it will be marked `redelivered`.
    """

    def __init__(self, maybe_received: bool = False) -> None:
        super().__init__("nobody is listening to the sink")
        self.maybe_received = maybe_received


class Sink(ABC):
    """Posts a pool's messages to a chat platform. Only `send` is required.

    The pool reads the attributes at each use, so they may change while it runs.
    """

    max_chars: int = 4000
    """The most that one message may hold, as `length` counts it."""
    markdown: bool = False
    """If True, each piece of a long text renders as that part of the whole would have."""
    preview_every_s: float = 1.0
    """The shortest pause between two calls of `preview` for one turn."""
    call_timeout_s: float | None = None
    """The time that a call of this sink may take. None stands for `Limits.send_timeout_s`."""

    _asks_without_approver = True
    """False if `approval` is only for the requests that an approver leaves open."""

    def length(self, text: str) -> int:
        """Count a text as the platform does."""
        return len(text)

    def split(self, text: str, route: str) -> list[str]:
        """Return the pieces to send a text in. Without `markdown`, they join to the text."""
        return split_text(text, self.max_chars, length=self.length, markdown=self.markdown)

    @abstractmethod
    async def send(self, message: Message) -> str | None:
        """Post a text, and return the platform's id for it."""

    async def send_file(self, message: Message) -> str | None:
        """Post `message.file`, and return the platform's id for it."""
        raise InvalidRequest(f"{type(self).__name__} can't send a file: it has no send_file()")

    async def edit(self, message: Message) -> None:
        """Replace the text of the posted message that has `message.platform_id`."""
        raise InvalidRequest(f"{type(self).__name__} can't edit a message: it has no edit()")

    async def recall(self, message: Message) -> None:
        """Take back the posted message that has `message.platform_id`."""
        raise InvalidRequest(f"{type(self).__name__} can't recall a message: it has no recall()")

    async def typing(self, activity: Activity) -> None:  # noqa: B027 (optional)
        """Show that the agent is working. The pool calls this every few seconds during a turn."""

    async def preview(self, preview: Preview) -> str | None:
        """Post or edit the message that shows a running turn, and return the platform's id."""
        return None

    async def discard_preview(self, preview: Preview) -> None:  # noqa: B027 (optional)
        """Remove a preview that no sent message replaced. The pool calls this at least once."""

    async def turn_ended(self, reply: Reply, route: str) -> None:  # noqa: B027 (optional)
        """Hear how a turn ended. The pool calls this at least once, after the turn's messages."""

    async def approval(self, request: ApprovalRequest) -> str | None:
        """Post a request for a person to answer, and return the platform's id for the post.

        Don't wait for the answer here: give it to `Pool.answer`, in this run or a later one.
        If this raises, the request is denied, and the model is told that nobody could be asked.
        """
        raise InvalidRequest(f"{type(self).__name__} can't post a request: it has no approval()")

    async def approval_ended(  # noqa: B027 (optional)
        self, request: ApprovalRequest, allowed: bool, platform_id: str | None
    ) -> None:
        """Hear that a posted request was answered, has expired or was withdrawn, at least once."""

    async def wait_for_listener(self) -> None:  # noqa: B027 (optional)
        """Return when somebody is there to take a call.

        The pool awaits this before each item of the outbox, with no timeout, and may cancel it.
        If a sink has this method, its texts are split only after it has returned.
        """


def implements(sink: Sink, method: str) -> bool:
    """Return True if the sink has its own version of an optional method."""
    return getattr(getattr(sink, method), "__func__", None) is not getattr(Sink, method)
