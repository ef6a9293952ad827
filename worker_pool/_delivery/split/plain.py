"""Splits a text into pieces that join to it again. A code block that fits is not cut."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from worker_pool._delivery.split.boundaries import SLICE_CHARS, Room, best_cut, next_word
from worker_pool._records import record

BLANK_LINES = re.compile(r"(?:[ \t\r]*\n)*")
FENCE = re.compile(r"^[ \t>]*+(`{3,}+(?=[^`\n]*$)|~{3,})(.*)", re.MULTILINE)


@record
class CodeBlock:
    start: int
    body_start: int
    end: int


def plain_pieces(text: str, room: Room) -> Iterator[str]:
    splitter, start = _Splitter(text, room), 0
    while (word := next_word(text, start)) < len(text):
        # White space that would fill a piece by itself is dropped.
        starts = range(max(start, word + 1 - room.max_chars), word)
        too_long = bisect_left(starts, True, key=lambda at: room.fits(text[at : word + 1]))
        start = starts.start + too_long
        end = splitter.piece_end(start, word)
        yield text[start:end]
        start = end


class _Splitter:
    def __init__(self, text: str, room: Room) -> None:
        self._text, self._room = text, room
        self._blocks = _code_blocks(text)

    def piece_end(self, start: int, word_start: int) -> int:
        """Choose the end of a piece, whose first character that is not blank is at `word_start`."""
        text, room = self._text, self._room
        ends = range(word_start + 1, min(start + room.span(text, start), len(text)) + 1)
        limit = room.last_end(ends, lambda end: text[start:end])
        if limit == len(text):
            return limit
        # Some piece must reach this far, or the white space before it has no word to go with.
        following = next_word(text, limit)
        reach = following + 1 - room.max_chars if following < len(text) else len(text)
        last_letter = start + len(text[start:limit].rstrip()) - 1
        if reach > limit and last_letter > word_start and reach - last_letter <= room.max_chars:
            limit = last_letter
        block = self._block_at(word_start + 1)
        if block and block.end > limit:
            first = block.body_start if word_start < block.body_start < limit else word_start
            end = best_cut(text, first, limit)
        else:
            end = best_cut(text, block.end if block else word_start, limit, by_markdown=True)
            if cut := self._block_at(end):
                end = cut.start  # The next piece begins with the block, and may hold it whole.
        if end < reach and text[end:limit].isspace():
            return limit - text.startswith("\r\n", limit - 1)
        blank_lines = BLANK_LINES.match(text, end, limit)
        return blank_lines.end() if blank_lines else end

    def _block_at(self, cut: int) -> CodeBlock | None:
        """Return the code block that a cut at this place would divide."""
        index = bisect_right(self._blocks, cut, key=lambda block: block.end)
        block = self._blocks[index] if index < len(self._blocks) else None
        return block if block and block.start < cut else None


def _code_blocks(text: str) -> list[CodeBlock]:
    """Find the fenced blocks. One that is never closed ends with the text."""
    blocks, fences = [], _fences(text)
    for opening in fences:
        closings = (f.end() for f in fences if f[1].startswith(opening[1]) and not f[2].strip())
        blocks.append(CodeBlock(opening.start(), opening.end() + 1, next(closings, len(text))))
    return blocks


def _fences(text: str) -> Iterator[re.Match[str]]:
    start = 0
    while start < len(text):
        end = text.rfind("\n", start, start + SLICE_CHARS) + 1
        if not end or start + SLICE_CHARS >= len(text):
            end = start + SLICE_CHARS
        yield from FENCE.finditer(text, start, end)
        start = end
