"""What a turn is made of, whichever CLI wrote it."""

from dataclasses import dataclass, field
from enum import StrEnum


class Outcome(StrEnum):
    REPLIED = "replied"
    SILENT = "silent"
    LIMITED = "limited"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class TurnFailure:
    code: str
    message: str
    retry_at: float | None = None

    @classmethod
    def from_status(cls, status: int | None, message: str) -> "TurnFailure":
        codes = {401: "auth", 403: "auth", 429: "rate_limit"}
        return cls(codes.get(status or 0, "api"), message)

    @property
    def outcome(self) -> Outcome:
        return Outcome.LIMITED if self.code in ("rate_limit", "usage_limit") else Outcome.FAILED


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


@dataclass
class ParsedTurn:
    """A turn as far as its rows have been read."""

    id: str
    prompt: str | None = None
    """None for a turn that the CLI began by itself."""
    prompt_ids: list[str] = field(default_factory=list)
    """Of its own prompt and of any merged into it, where the format has such ids."""
    began_at: str = ""
    tentative: bool = False
    """It may be a local command or a compaction: it counts only once the model answers."""
    outcome: Outcome | None = None
    """How it ended, if no more of its rows follow."""
    pieces: list[str] = field(default_factory=list)
    failure: TurnFailure | None = None
    usage: TokenUsage | None = None

    @property
    def text(self) -> str:
        return well_formed("".join(self.pieces))

    def answered(self) -> None:
        self.outcome = Outcome.REPLIED if self.text.strip() else Outcome.SILENT
        self.failure = None

    def failed(self, failure: TurnFailure) -> None:
        self.outcome, self.failure, self.pieces = failure.outcome, failure, []


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves with U+FFFD, so that it encodes as UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
