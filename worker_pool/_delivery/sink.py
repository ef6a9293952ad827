"""What a host implements to have replies delivered to its chat platform."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto
from typing import Any

from worker_pool._delivery.split import split_text
from worker_pool._errors import InvalidRequest
from worker_pool._results import Reply


class MessageKind(StrEnum):
    REPLY = auto()
    INTERIM = auto()
    HOST = auto()


@dataclass(frozen=True, kw_only=True)
class Message:
    session_id: str
    turn_id: str | None
    route: str
    metadata: Any
    kind: MessageKind
    part: int
    """From 1 to `parts`."""
    parts: int
    handle: str
    key: str
    """The same across retries and restarts: give it to a platform that can drop repeats."""
    text: str
    platform_id: str | None = None
    redelivered: bool = False
    """It was being sent when an earlier pool ended, so the platform may have it already."""


@dataclass(frozen=True, kw_only=True)
class Activity:
    session_id: str
    turn_id: str | None
    route: str
    metadata: Any


class RetryLater(Exception):
    """Raised by `send` or `turn_ended` when the platform posted nothing, but may later."""

    after_s: float = 0

    def __init__(self, after_s: float | timedelta) -> None:
        super().__init__(after_s)
        self.after_s = after_s.total_seconds() if isinstance(after_s, timedelta) else float(after_s)


class Sink(ABC):
    """Only `send` is required."""

    max_chars: int = 4000

    def split(self, text: str, route: str) -> list[str]:
        """The pieces to send `text` in. By default they join to exactly the text."""
        return split_text(text, self.max_chars)

    @abstractmethod
    async def send(self, message: Message) -> str | None:
        """Post it, and return the platform's id for it."""

    async def edit(self, message: Message) -> None:
        """Replace the text of the posted message that has `message.platform_id`."""
        raise InvalidRequest(f"{type(self).__name__} can't edit a message: it has no edit()")

    async def recall(self, message: Message) -> None:
        """Take back the posted message that has `message.platform_id`."""
        raise InvalidRequest(f"{type(self).__name__} can't recall a message: it has no recall()")

    async def typing(self, activity: Activity) -> None:  # noqa: B027 (optional)
        """Called every few seconds while a turn runs. What it raises is ignored."""

    async def turn_ended(self, reply: Reply, route: str) -> None:  # noqa: B027 (optional)
        """Called at least once for every turn, after its messages, and across restarts."""
