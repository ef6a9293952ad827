"""How much fits in a piece, and where running text may be cut."""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

SLICE_CHARS = 50_000
"""The most that one search covers, since the host's loop can't run during a search."""
LOOKAHEAD_CHARS = 200
"""How far the library sees past a piece. Given a whole text, it can take quadratic time."""
UNBROKEN = re.compile(r"[!-~]*://\S+|[!-~]+")
"""An address, a path or a mention, in which Unicode's rules would find words and sentences."""
NOT_BLANK = re.compile(r"\S")


@dataclass(frozen=True)
class Room:
    """The size of a piece, as the platform counts it."""

    max_chars: int
    length: Callable[[str], int] = len

    def __post_init__(self) -> None:
        if self.max_chars < 1:
            raise ValueError(f"max_chars must be at least 1, not {self.max_chars}")

    def fits(self, piece: str) -> bool:
        return self.length(piece) <= self.max_chars

    def holds(self, text: str) -> bool:
        """Return whether a text fits, without counting all of a very long one."""
        return self.span(text, 0) >= len(text) and self.fits(text)

    def span(self, text: str, start: int) -> int:
        """Return a number of characters that a piece which begins at `start` can't exceed."""
        span = self.max_chars
        while start + span < len(text) and self.fits(text[start : start + span]):
            span += span // 4 + 1
        return span

    def last_end(self, ends: range, piece: Callable[[int], str]) -> int:
        """Return the last of these ends whose piece fits, or else the first."""
        fitting = bisect_left(ends, True, key=lambda end: not self.fits(piece(end)))
        return ends.start + max(fitting - 1, 0)


def next_word(text: str, start: int) -> int:
    """Return where the white space at `start` ends."""
    for at in range(start, len(text), SLICE_CHARS):
        if word := NOT_BLANK.search(text, at, at + SLICE_CHARS):
            return word.start()
    return len(text)


def best_cut(text: str, start: int, limit: int, *, by_markdown: bool = False) -> int:
    """Return the end of a paragraph, a line, a sentence, a word or a character, up to `limit`."""
    # The import waits until a text needs splitting, since it costs time and memory.
    try:
        from semantic_text_splitter import MarkdownSplitter, TextSplitter
    except (OSError, ImportError):
        # A host that is out of descriptors can't import. A platform would refuse the uncut text.
        return limit
    if start >= limit:
        return limit
    near = text[start : limit + LOOKAHEAD_CHARS].encode(errors="replace").decode()
    splitter = (MarkdownSplitter if by_markdown else TextSplitter)(limit - start, trim=False)
    cut = len(splitter.chunks(near)[0])
    # The search begins at the last space, so that it does not visit every word of the piece.
    for run in UNBROKEN.finditer(near, near.rfind(" ", 0, cut) + 1):
        if run.start() >= cut:
            break
        if cut < run.end():
            if near[: run.start()].strip():
                return start + run.start()
            if run.end() <= limit - start and near[run.end() :][:1].isspace():
                return start + next_word(near[: limit - start], run.end())
    return start + cut
