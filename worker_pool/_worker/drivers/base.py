"""What a driver is: one CLI's headless protocol, as lines in and news out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from bridge.tail import Row
from worker_pool._ipc.protocol import (
    ApprovalAsked,
    ApprovalWithdrawn,
    Bookmark,
    RunCli,
    Streamed,
)
from worker_pool._worker.transcripts.matcher import TurnCompleted

SUMMARY_CHARS = 200


@dataclass(frozen=True)
class ConversationOpened:
    """The CLI is ready for a prompt, in this conversation."""

    conversation: str
    pattern: str


@dataclass(frozen=True)
class StartRefused:
    """The CLI won't open the conversation. If it is `lost`, a fresh one may work."""

    message: str
    lost: bool = False


@dataclass(frozen=True)
class TurnStarted:
    """A turn has begun, asked for or not. Every CLI ignores an interrupt that comes sooner."""


@dataclass(frozen=True)
class BackgroundTasks:
    """This many tasks now run in the background."""

    count: int


DriverEvent = (
    ConversationOpened
    | StartRefused
    | TurnStarted
    | BackgroundTasks
    | TurnCompleted
    | Streamed
    | ApprovalAsked
    | ApprovalWithdrawn
)


class Driver(ABC):
    format: ClassVar[str]
    """The transcript's, in `bridge.formats`."""

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        self.job = job
        self.resume = resume
        """The conversation to go on with. Its `path` is of a file that exists."""
        self.outgoing: list[Row] = []
        """Lines for the CLI, which the worker takes after each call."""

    @abstractmethod
    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        """The whole command line and the environment. Also queues the first lines."""

    @abstractmethod
    def prompt(self, key: str, text: str) -> None: ...

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def parse(self, event: Row) -> Iterator[DriverEvent]: ...

    def answer(self, approval_id: str, allow: bool) -> None:  # noqa: B027 (some CLIs never ask)
        """Allow or deny what an `ApprovalAsked` asked."""


def approval(id: str, tool: str, arguments: Row, *, subject: object) -> ApprovalAsked:
    """The summary is one line, with nothing in it that could hide or reorder what is shown."""
    words = f"{tool}: {subject or json.dumps(arguments, ensure_ascii=False)}".split()
    line = " ".join(words)[: SUMMARY_CHARS + 1]
    summary = "".join(char if char.isprintable() else "\ufffd" for char in line)
    if len(summary) > SUMMARY_CHARS:
        summary = summary[: SUMMARY_CHARS - 1] + "…"
    return ApprovalAsked(id, tool, json.dumps(arguments), summary)
