"""Splits Markdown so that each piece renders as that part of the whole did.

What is left to split is always a document of its own: the lines that open again what the last cut
closed, and then the rest of the text. The parser sees only its beginning. It also checks each cut
inside a block: the two sides must show what the uncut text showed, or another place is tried.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from worker_pool._delivery.split import outline, seams
from worker_pool._delivery.split.boundaries import (
    LOOKAHEAD_CHARS,
    SLICE_CHARS,
    Room,
    best_cut,
    next_word,
)
from worker_pool._delivery.split.outline import BREAKS, INLINE, SPANS, Definition, Node
from worker_pool._delivery.split.plain import plain_pieces
from worker_pool._delivery.split.seams import Seam
from worker_pool._records import replace

LABEL = re.compile(r"\[([^][]+)]")
BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
MAX_SPAN_CHARS = 32_000
"""How far past a piece the parser looks for the end of a paragraph, and so of a bold text in it."""
NEAR_CHARS = 1000
"""A block that must be cut is cut this near to the end of the room."""
PLACES_TRIED = 4
"""This many ends of blocks are tried for a cut, and then this many places inside the last block."""


def markdown_pieces(text: str, room: Room) -> Iterator[str]:
    definitions: dict[str, Definition] = {}
    if any("]:" in text[at : at + SLICE_CHARS + 1] for at in range(0, len(text), SLICE_CHARS)):
        # A link's definition may come after the link. Only a split tells it from a line of code.
        for piece in _pieces(text, room, {}):
            for label, definition in outline.definitions_in(piece).items():
                definitions.setdefault(label, definition)
            yield ""
    yield from _pieces(text, room, definitions)


def _pieces(text: str, room: Room, definitions: Mapping[str, Definition]) -> Iterator[str]:
    opening, rewritten, start = "", "", 0
    while (word := next_word(text, start)) < len(text) or rewritten:
        if not (head := opening + rewritten):  # A document's first blank lines mean nothing.
            start = max(start, word - room.max_chars)
            start = max(start, text.rfind("\n", start, word) + 1)
        span = room.span(text, start)
        horizon = start + span + span // 4 + LOOKAHEAD_CHARS
        furthest = horizon + min(MAX_SPAN_CHARS, 80 * span)
        blank = BLANK_LINE.search(text, horizon, furthest)
        source = head + text[start : blank.end() if blank else furthest]
        try:
            window = _Window(source, len(opening), len(head) + horizon - start, room, definitions)
            piece, seam = window.first_piece()
        except BaseException as error:  # A panic of the parser is no `Exception`.
            if type(error).__name__ != "PanicException":
                raise
            yield from plain_pieces(head + text[start:], room)
            return
        yield piece if piece.strip() else ""
        opening, rewritten = seam.opening, seam.rewritten + head[seam.resume :]
        start += max(seam.resume - len(head), 0)


class _Window:
    """The beginning of what is left. Its first `repeated` characters are a seam's opening."""

    def __init__(
        self,
        source: str,
        repeated: int,
        horizon: int,
        room: Room,
        definitions: Mapping[str, Definition],
    ) -> None:
        self._source, self._repeated, self._horizon = source, repeated, horizon
        self._room, self._definitions = room, definitions
        self._limit = self._last_end("")
        first = outline.first_text(source, repeated, definitions)
        self._first = next_word(source, first if first < self._limit else repeated)
        """The first character that a reader has yet to see. The piece must hold it."""
        near = self._limit - NEAR_CHARS
        space = max(source.rfind(one, self._first, self._limit) for one in " \n")
        if 0 < space < near + LOOKAHEAD_CHARS:  # A very long address may have to move as a whole.
            near = space - LOOKAHEAD_CHARS
        self._near = range(near, next_word(source, self._limit) + LOOKAHEAD_CHARS)
        self._nodes = outline.parse(source, self._near, definitions)

    def first_piece(self) -> tuple[str, Seam]:
        source, limit = self._source, self._limit
        is_last = len(source) < self._horizon and next_word(source, limit) == len(source)
        if is_last and self._room.fits(self._piece(limit)):
            return self._piece(limit), Seam(limit, "", "", len(source))
        blocks = self._blocks()
        seams_in_order = chain(
            self._before(filter(self._may_begin_piece, blocks)),
            filter(self._keeps_appearance, self._inside_last_block()),
            self._before(blocks),
            self._inside_last_block(),
        )
        if seam := next(seams_in_order, None):
            return self._piece(seam.end, seam.closing), seam
        end = best_cut(source, self._first, limit)
        piece = self._piece(end)
        if not self._room.fits(piece):
            piece = source[self._repeated : end]
        return piece, Seam(end, "", "", end)

    def _piece(self, end: int, closing: str = "") -> str:
        """Return the piece that ends here, after the definitions of its links."""
        piece, room = self._source[:end] + closing, self._room
        if not self._definitions:
            return piece
        labels = self._definitions.keys() & map(outline.normal, LABEL.findall(piece))
        missing = sorted(labels - outline.definitions_in(piece).keys()) if labels else []
        needed = (self._definitions[label].source for label in missing)
        lines = [one for one in needed if room.length(one) <= room.max_chars * 3 / 4]
        return "\n".join([*lines, "", piece]) if lines else piece

    def _last_end(self, closing: str) -> int:
        ends = range(self._repeated + 1, min(self._horizon, len(self._source)) + 1)
        return self._room.last_end(ends, lambda end: self._piece(end, closing))

    def _usable(self, candidates: Iterable[Seam]) -> Iterator[Seam]:
        room = self._room
        for seam in candidates:
            if self._source[self._limit : seam.end].isspace():  # That needs no room.
                seam = replace(seam, end=self._limit)
            leaves_room = room.length(seam.opening + seam.closing) <= room.max_chars * 7 / 8
            if (
                seam.end > self._first
                and leaves_room
                and room.fits(self._piece(seam.end, seam.closing))
            ):
                yield seam

    def _keeps_appearance(self, seam: Seam) -> bool:
        source, definitions = self._source, self._definitions
        near, whole = self._near, self._nodes
        if seam.end <= near.start:
            near = range(seam.end - 1, near.stop)
            whole = outline.parse(source, near, definitions)
        left = source[: seam.end] + seam.closing
        right = seam.opening + seam.rewritten + source[seam.resume :]
        nodes = outline.parse(left, range(near.start, len(left)), definitions)
        rest = range(len(seam.opening), near.stop + len(right) - len(source))
        nodes += outline.parse(right, rest, definitions)
        return outline.appearance(nodes).startswith(outline.appearance(whole))

    def _blocks(self) -> list[Node]:
        """Return the blocks that could begin the next piece: the outermost first, then the last."""
        firsts_of_lines: dict[int, Node] = {}
        for node in self._nodes:
            if node.tag not in INLINE and node.tag != "TableCell":
                firsts_of_lines.setdefault(seams.line_start(self._source, node.start), node)
        reach = next_word(self._source, self._limit)
        blocks = [node for start, node in firsts_of_lines.items() if self._first < start <= reach]
        return sorted(blocks, key=lambda node: (node.depth, -node.start))

    def _before(self, blocks: Iterable[Node]) -> Iterator[Seam]:
        parsed_to = max(len(self._source), self._horizon)
        tried = islice(blocks, PLACES_TRIED)
        return self._usable(seams.before_block(self._source, one, parsed_to) for one in tried)

    def _inside_last_block(self) -> Iterator[Seam]:
        limit = self._limit
        for _ in range(PLACES_TRIED):
            if not (found := list(self._inside_block(limit))):
                return
            yield from self._usable(found)
            last_word = len(self._source[: found[0].end].rstrip()) - 1
            limit = min(last_word, self._last_end(found[0].closing))

    def _may_begin_piece(self, block: Node) -> bool:
        """A table's header stays with a row, and a heading with a block that must be cut anyway."""
        before = block.previous.tag if block.previous else None
        if before == "Heading":
            return self._room.fits(self._source[block.start : block.end])
        return before != "TableHead"

    def _inside_block(self, limit: int) -> Iterator[Seam]:
        """Cut the last block that begins before `limit`."""
        source = self._source
        before = [node for node in self._nodes if node.start < limit and node.tag in INLINE]
        if not before:
            return
        block = [node for node in before[-1].ancestors() if node.tag not in INLINE][-1]
        if block.tag == "TableCell":
            block = block.parent or block
        inside = [n for n in self._nodes if n.tag in INLINE and block.start <= n.start < block.end]
        inside = inside or before[-1:]  # After a bare CR, the parser's ranges may not nest.
        first = max(self._first, next_word(source, max(inside[0].start, self._near.start)))
        if before[-1].tag not in BREAKS:  # The limit may be in the marks that close a span.
            limit = min(limit, before[-1].end - 1)
        if limit <= first:
            return
        if block.tag in ("CodeBlock", "HtmlBlock"):
            at = seams.line_start(source, limit)
            fence_end = block.start if block.detail is None else source.find("\n", block.start) + 1
            if at <= max(self._first, fence_end):
                at = best_cut(source, first, limit)
            yield seams.in_code(source, block, at)
            return
        at = next_word(source, best_cut(source, first, limit))
        leaves = (one for one in inside if one.end > at and one.text)
        if node := next(leaves, None):
            yield from seams.in_text(source, *self._outside_spans(node, max(at, node.start)))

    def _outside_spans(self, node: Node, at: int) -> tuple[Node, int]:
        """Move a cut to before a link, a tag or a bold text that would fit in the next piece."""
        for span in (*node.ancestors(), node):
            if span.tag in (*SPANS, "InlineHtml") and span.start > self._first:
                is_short = self._room.fits(self._source[span.start : span.end])
                if is_short or not self._source[span.start : at].strip("*_~`![ "):
                    return span, span.start
        return node, at
