"""The default split of a long text into messages.

`semantic-text-splitter` chooses each cut, by Markdown's structure and Unicode's rules. This module
adds what a chat needs: no piece is blank, and a code block that is cut can be closed and reopened.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass

NOT_BLANK = re.compile(r"\S")
BLANK_LINES = re.compile(r"(?:[ \t\r]*\n)*")
FENCE = re.compile(r"^([ \t>]*)(`{3,}(?=[^`\n]*$)|~{3,})(.*)", re.MULTILINE)
LOOKAHEAD_CHARS = 200
"""How far the library sees past a piece. Given a whole text, it can take quadratic time."""


@dataclass(frozen=True)
class CodeBlock:
    start: int
    body_start: int
    end: int
    closing_fence: str


def split_text(
    text: str, max_chars: int, *, length: Callable[[str], int] = len, markdown: bool = False
) -> list[str]:
    """Return pieces whose `length` is at most `max_chars`, none of them blank.

    Without `markdown` they join to exactly the text, except that a run of white space of half a
    piece or more may be shortened.
    """
    if max_chars < 1:
        raise ValueError(f"max_chars must be at least 1, not {max_chars}")
    if length(text) <= max_chars:
        return [text] if text.strip() else []
    return _Splitter(text, max_chars, length, markdown).pieces()


class _Splitter:
    def __init__(
        self, text: str, max_chars: int, length: Callable[[str], int], markdown: bool
    ) -> None:
        self._text, self._max, self._length, self._markdown = text, max_chars, length, markdown
        self._blocks = _code_blocks(text)

    def pieces(self) -> list[str]:
        pieces, start = [], 0
        while word := NOT_BLANK.search(self._text, start):
            opening, _ = self._fences(self._block_at(start))
            # White space that would fill a piece by itself is dropped.
            start = max(start, word.end() - self._max)
            while start < word.start() and not self._fits(opening, start, word.end()):
                start += 1
            end = self._piece_end(opening, start, word.start())
            piece = opening + self._text[start:end]
            if closing := self._fences(self._block_at(end))[1]:
                piece = piece.removesuffix("\n") + closing
            pieces.append(piece)
            start = end
        return pieces

    def _piece_end(self, opening: str, start: int, word_start: int) -> int:
        """Choose the end of a piece, whose first character that is not blank is at `word_start`."""
        text = self._text
        limit = self._limit(opening, start, word_start)
        if limit == len(text):
            return limit
        # Some piece must reach this far, or the white space before it has no word to go with.
        next_word = NOT_BLANK.search(text, limit)
        reach = next_word.end() - self._max if next_word else len(text)
        last_letter = start + len(text[start:limit].rstrip()) - 1
        if reach > limit and last_letter > word_start and reach - last_letter <= self._max:
            limit = last_letter
        block = self._block_at(word_start + 1)
        if block and block.end > limit:
            if closing := self._fences(block)[1]:
                limit = min(limit, self._limit(opening, start, word_start, closing))
            first = block.body_start if word_start < block.body_start < limit else word_start
            end = _first_cut(text, first, limit, is_code=True)
        else:
            end = _first_cut(text, block.end if block else word_start, limit, is_code=False)
            if cut := self._block_at(end):
                end = cut.start  # The next piece begins with the block, and may hold it whole.
        if end < reach and text[end:limit].isspace():
            return limit - text.startswith("\r\n", limit - 1)
        blank_lines = BLANK_LINES.match(text, end, limit)
        return blank_lines.end() if blank_lines else end

    def _limit(self, opening: str, start: int, word_start: int, closing: str = "") -> int:
        """Return the last end at which a piece fits. A piece takes one character regardless."""
        span = self._max
        while start + span < len(self._text) and self._fits(opening, start, start + span):
            span *= 2
        ends = range(word_start + 1, min(start + span, len(self._text)) + 1)
        fitting = bisect_left(
            ends, True, key=lambda end: not self._fits(opening, start, end, closing)
        )
        return word_start + max(fitting, 1)

    def _fits(self, opening: str, start: int, end: int, closing: str = "") -> bool:
        return self._length(opening + self._text[start:end] + closing) <= self._max

    def _block_at(self, cut: int) -> CodeBlock | None:
        """Return the code block that a cut at this place would divide."""
        index = bisect_right(self._blocks, cut, key=lambda block: block.end)
        block = self._blocks[index] if index < len(self._blocks) else None
        return block if block and block.start < cut else None

    def _fences(self, block: CodeBlock | None) -> tuple[str, str]:
        """Return the lines that reopen and close a block, or empty strings if it gets none."""
        if not (block and self._markdown):
            return "", ""
        opening, closing = self._text[block.start : block.body_start], "\n" + block.closing_fence
        leaves_room = self._length(opening + closing) <= self._max * 3 / 4
        return (opening, closing) if leaves_room else ("", "")


def _first_cut(text: str, start: int, limit: int, *, is_code: bool) -> int:
    """Ask the library for the best cut after `start`, and at or before `limit`."""
    # The import waits until a text needs splitting, since it costs time and memory.
    try:
        from semantic_text_splitter import MarkdownSplitter, TextSplitter
    except (OSError, ImportError):
        # A host that is out of descriptors can't import. A platform would refuse the uncut text.
        return limit
    if start == limit:
        return limit
    splitter = (TextSplitter if is_code else MarkdownSplitter)(limit - start, trim=False)
    return start + len(splitter.chunks(text[start : limit + LOOKAHEAD_CHARS])[0])


def _code_blocks(text: str) -> list[CodeBlock]:
    """Find the fenced blocks. One that is never closed ends with the text's last word."""
    blocks, fences = [], FENCE.finditer(text)
    for opening in fences:
        indent, fence = opening[1], opening[2]
        closings = (f.end() for f in fences if f[2].startswith(fence) and not f[3].strip())
        end = next(closings, None) or len(text.rstrip())
        blocks.append(CodeBlock(opening.start(), opening.end() + 1, end, indent + fence))
    return blocks
