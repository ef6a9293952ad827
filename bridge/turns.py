"""What a turn is made of, whichever CLI wrote it."""

from dataclasses import dataclass, field
from enum import StrEnum

from bridge.tail import Cursor

LIMIT_CODES = ("budget", "rate_limit", "usage_limit")
ANSWER_SEPARATOR = "\n\n"
READ_IDS, ANNOUNCED_IDS = 100, 10
"""The `keep` of a transcript's reader and of a driver. An id that only a driver kept would be taken
for that of a late row, and a reader also sees rows that no event names."""


class Outcome(StrEnum):
    REPLIED = "replied"
    SILENT = "silent"
    LIMITED = "limited"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


COMPLETED = (Outcome.REPLIED, Outcome.SILENT)
"""The outcomes of a turn that the model took to its end."""


@dataclass(frozen=True)
class TurnFailure:
    """Why a turn failed. `bridge.errors.classify` makes one from a provider's error."""

    code: str
    message: str
    retry_at: float | None = None
    """The Unix time at which a limit resets."""

    @property
    def outcome(self) -> Outcome:
        return Outcome.LIMITED if self.code in LIMIT_CODES else Outcome.FAILED


@dataclass(frozen=True)
class TokenUsage:
    """`input_tokens` leaves out those read from the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = None

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return TokenUsage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
        )


class RowIds(list[str]):
    """The ids of a turn's rows, without the middle of a long run of tool calls.

    Of the rows from one answer to the next, it has the first `keep` and the last `keep`. So it has
    the prompt's row and every answer's, and does not grow with the calls between them.
    """

    def __init__(self, keep: int = READ_IDS) -> None:
        self._keep, self._answer_count, self._run_start = keep, 0, 0

    def add(self, id: str, answer_count: int) -> None:
        """`answer_count` is the number of answers that the turn has finished so far."""
        self.append(id)
        if answer_count != self._answer_count:
            self._answer_count, self._run_start = answer_count, len(self)
        elif len(self) > self._run_start + 2 * self._keep:
            del self[self._run_start + self._keep]


@dataclass
class ParsedTurn:
    """A turn as far as its rows have been read.

    A format adds the text of the model's current message to `pieces`, and then says what that text
    was: an answer (`answered`), narration (`called_tool`) or a false start (`next_message`).
    """

    id: str
    prompt: str | None = None
    """None for a turn that the CLI began by itself."""
    prompt_ids: list[str] = field(default_factory=list)
    """The ids of its own prompt and of those that joined it, if the format has such ids."""
    began_at: str = ""
    tentative: bool = False
    """True while it may be a local command or a compaction, which do not count as turns."""
    outcome: Outcome | None = None
    """How the model's last message left the turn. None means that the model is still at work."""
    pieces: list[str] = field(default_factory=list)
    earlier_answers: list[str] = field(default_factory=list)
    narration: str = ""
    """The last text that came before a tool call."""
    asides: dict[str, str] = field(default_factory=dict)
    """The messages that the model sent the person on its way, by id. An answered one is empty."""
    truncated: bool = False
    """True if an answer stopped at a limit, such as the model's tokens or the agent's steps."""
    failure: TurnFailure | None = None
    usage: TokenUsage | None = None
    start: Cursor = field(default_factory=Cursor)
    """The position before its first row, which the reader fills in."""
    row_ids: RowIds = field(default_factory=RowIds)
    """The `TranscriptFormat.row_id` of its rows, which the reader fills in."""
    follows_damage: bool = False
    """True if it has no prompt and comes after a damaged line, which may have been its prompt."""

    @property
    def answers(self) -> list[str]:
        """Every answer that the model finished. Narration counts only if it is all there is."""
        if self.outcome is not Outcome.REPLIED:
            return self.earlier_answers
        last = "".join(self.pieces)
        finished = [*self.earlier_answers, last] if last.strip() else self.earlier_answers
        return finished or [self.narration]

    @property
    def text(self) -> str:
        return well_formed(ANSWER_SEPARATOR.join(self.answers))

    @property
    def final_outcome(self) -> Outcome:
        """The outcome if no more rows follow. A finished answer counts, whatever came after it."""
        return Outcome.REPLIED if self.answers else self.outcome or Outcome.INTERRUPTED

    def add_row(self, id: str) -> None:
        self.row_ids.add(id, len(self.earlier_answers) + (self.outcome is Outcome.REPLIED))

    def answered(self) -> None:
        """Record that the model has finished, with `pieces` as its answer. They may be empty."""
        said = self.earlier_answers or self.narration or "".join(self.pieces).strip()
        self.outcome, self.failure = Outcome.REPLIED if said else Outcome.SILENT, None

    def cut_short(self) -> None:
        """Record that the model has stopped at a limit, with `pieces` as all of its answer."""
        self.answered()
        self.truncated = True

    def called_tool(self) -> None:
        """Record that the current message calls a tool, which makes its text narration."""
        if (text := "".join(self.pieces)).strip():
            self.narration = text
        self.outcome, self.failure, self.pieces = None, None, []

    def next_message(self) -> None:
        """Record that the model goes on. A finished answer is kept, and other text is dropped."""
        if self.outcome is Outcome.REPLIED and (text := "".join(self.pieces)).strip():
            self.earlier_answers.append(text)
        self.truncated = self.truncated and bool(self.earlier_answers)
        self.outcome, self.failure, self.pieces = None, None, []

    def failed(self, failure: TurnFailure) -> None:
        self.next_message()
        self.outcome, self.failure = failure.outcome, failure

    def interrupted(self) -> None:
        self.next_message()
        self.outcome = Outcome.INTERRUPTED


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves with U+FFFD, so that the text is valid UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
