"""The base of every format, which collects rows into one open turn and the ended ones."""

from abc import ABC, abstractmethod
from collections import deque
from typing import ClassVar

from bridge.tail import Row
from bridge.turns import ParsedTurn

ANSWER_PHASES = ("final_answer", "partial_answer")
"""OpenAI's models give an answer one of these phases. It stays one even if a tool call follows."""


class TranscriptFormat(ABC):
    """A format is a subclass that says what each of its rows does to the open turn."""

    has_prompt_ids: ClassVar[bool] = True
    """False if the CLI can't store a prompt's key. Each user row must then begin a turn."""
    marks_turn_end: ClassVar[bool] = False
    """True if the CLI writes a row at every turn's end, so that an open turn is still running."""

    def __init__(self) -> None:
        self.open: ParsedTurn | None = None
        self.ended: deque[ParsedTurn] = deque()
        self.saw_damage = False
        """The reader sets this when it skips a line, and a turn's beginning or end clears it."""

    @staticmethod
    @abstractmethod
    def recognises(row: Row) -> bool:
        """Whether this format, and no other, writes such a row."""

    @staticmethod
    @abstractmethod
    def row_id(row: Row) -> str | None:
        """Return the id by which the CLI's events name this row, if it is a prompt or a message.

        Return an empty id for an answer that has none.
        """

    @abstractmethod
    def feed(self, row: Row) -> None:
        """Take in the next row, passing over one of an unknown kind."""

    def begin(self, turn: ParsedTurn) -> None:
        self.end()
        self.open = turn

    def finish(self) -> None:
        """End the open turn, which is known to have run its course."""
        if self.open and self.open.outcome is None:
            self.open.answered()
        self.end()

    def end(self) -> None:
        """End the open turn as its rows say, or as interrupted if they don't."""
        turn, self.open, self.saw_damage = self.open, None, False
        if turn is None or turn.tentative:
            return
        if turn.outcome is None:
            turn.interrupted()
        self.ended.append(turn)

    def abort(self) -> None:
        """End the open turn as interrupted. The answers that it had finished are kept."""
        if self.open:
            self.open.interrupted()
        self.end()


def tokens(usage: Row, *names: str) -> int:
    """Sum these counts. A missing or odd count is skipped, so that its row is still read."""
    return sum(count for name in names if isinstance(count := usage.get(name), int))


def text_of(content: str | list[Row]) -> str:
    """The text of a message's content, which every CLI gives as a string or as typed blocks."""
    if isinstance(content, str):
        return content
    return "".join(block["text"] for block in content if block.get("type") == "text")
