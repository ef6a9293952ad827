"""Writes the Markdown that closes what a cut leaves open, and opens it again in the next piece.

A list item is opened again with a marker of the same width, so the lines after the cut can stay as
they are.
"""

import re
from collections.abc import Iterator

from worker_pool._delivery.split.outline import BREAKS, LINKS, SPANS, Node
from worker_pool._records import record

MARGIN = re.compile(r"[ \t>]*")
QUOTE_MARKER = re.compile(r" {0,3}> ?")
ITEM_MARKER = re.compile(r" *(?:\d+[.)]|[-+*])(?: {1,4}(?=\S)|(?=\s|$))")
NUMBER = re.compile(r"\d+")
HASHES = re.compile(r"#{1,6}\s")
FENCE = re.compile(r"`+|~+")
FIRST_TAG = re.compile(r"<!--|<[^<>\n]*>")
PADDING = re.compile(r"(?<=[^\s>])([ -])\1{3,}")
MAX_PADDED_CHARS = 200
"""A table's header that is longer than this is repeated without the padding that aligns it."""
LIKE_A_BLOCK = re.compile(r"\d*(?=[-+*#>=~`|<\[_.)])")


@record
class Seam:
    """A piece is the source up to `end`, and `closing`.

    What is left is `opening`, which a reader has seen, then `rewritten`, and then the source from
    `resume`.
    """

    end: int
    closing: str
    opening: str
    resume: int
    rewritten: str = ""


@record
class _Margin:
    """The quotes and list items around a block."""

    markers: tuple[str, ...]
    """What opens each of them."""

    @property
    def indent(self) -> str:
        """What keeps a later line inside them."""
        return "".join(one if ">" in one else " " * len(one) for one in self.markers)

    def strip(self, line: str) -> str:
        for marker in self.markers:
            quote = QUOTE_MARKER.match(line)
            line = line[len(marker) :] if ">" not in marker else line[quote.end() if quote else 0 :]
        return line

    def open(self, line: str) -> str:
        """Open them all, with this line inside."""
        for depth in reversed(range(len(self.markers))):
            marker = self.markers[depth]
            # A space directly after an item's marker would make the item wider.
            if line.startswith(" ") and ">" not in marker and not marker.endswith("  "):
                marker = f"{marker.rstrip()}\n{_Margin(self.markers[: depth + 1]).indent}"
            line = marker + line
        return line


def line_start(source: str, at: int) -> int:
    return source.rfind("\n", 0, at) + 1


def before_block(source: str, block: Node, parsed_to: int) -> Seam:
    """Cut before the line on which this block, list item or table row begins."""
    start, margin = line_start(source, block.start), _margin(source, block)
    if block.parent and block.parent.tag == "Table":
        return Seam(start, "", _head(source, block.parent, margin), start)
    resume, rewritten = _match_end(MARGIN, source, start), ""
    line = margin.strip(source[start:resume].expandtabs(4))
    if block.tag == "Item" and block.detail is not None:
        # The source may number every item 1. A wider number moves the item's later lines.
        number, written_end = str(block.detail), _match_end(NUMBER, source, resume)
        shift = len(number) - (written_end - resume)
        if shift == 0:
            resume, rewritten = written_end, number
        elif shift > 0 and block.end < parsed_to:
            first, *later = source[written_end : block.end].rstrip("\r\n\t >").split("\n")
            resume = written_end + len("\n".join([first, *later]))
            later = [margin.indent + " " * shift + margin.strip(one) for one in later]
            rewritten = "\n".join([number + first, *later])
    return Seam(start, "", margin.open(line), resume, rewritten)


def in_code(source: str, block: Node, at: int) -> Seam:
    """Cut a block of code or HTML, at the start of a line or within one."""
    margin = _margin(source, block)
    closing, indent = "", margin.indent
    if block.detail is not None:
        own = margin.strip(_line(source, block.start))
        indent += own[: len(own) - len(own.lstrip())]
        closing = indent + source[block.start : _match_end(FENCE, source, block.start)]
    elif block.tag == "CodeBlock":
        indent += "    "
    head = _head(source, block, margin)
    if at == line_start(source, at):
        return Seam(at, closing, head, at)
    return Seam(at, closing and "\n" + closing, head + indent, at)


def in_text(source: str, node: Node, at: int) -> Iterator[Seam]:
    """Cut a paragraph, a heading or a table's cell, inside this node or directly before it.

    If the rest could be read as the start of a block, a second seam escapes that.
    """
    around = [*node.ancestors(), node] if at > node.start else node.ancestors()
    marks = [_marks(source, span) for span in around if span.tag in SPANS]
    opening = "".join(mark for mark, _ in marks)
    closing = "".join(mark for _, mark in reversed(marks))
    margin, blocks = _margin(source, node), {one.tag: one for one in around}
    head = margin.open("")
    if cell := blocks.get("TableCell"):
        head = _head(source, blocks["Table"], margin) + margin.indent + "| " * (cell.detail + 1)
    elif (heading := blocks.get("Heading")) and HASHES.match(source, heading.start):
        opening = f"{'#' * heading.detail} {opening}"
    elif heading:
        closing += f"\n{margin.indent}{'=-'[heading.detail - 1] * 3}"
    end = at
    if at == node.start and node.previous and node.previous.tag in BREAKS:
        end = node.previous.start if source[node.previous.start] == "\\" else node.previous.end
    if closing:
        end = len(source[:end].rstrip())
    yield Seam(end, closing, head + opening, at)
    if start := LIKE_A_BLOCK.match(source, at):
        yield Seam(end, closing, head + opening, start.end(), start[0] + "\\")


def _margin(source: str, node: Node) -> _Margin:
    margin = _Margin(())
    for outer in node.ancestors():
        if outer.tag == "BlockQuote":
            margin = _Margin((*margin.markers, "> "))
        elif outer.tag == "Item":
            line = margin.strip(_line(source, outer.start))
            marker = line[: _match_end(ITEM_MARKER, line, 0)] or "-"
            margin = _Margin((*margin.markers, marker if marker.endswith(" ") else marker + " "))
    return margin


def _head(source: str, block: Node, margin: _Margin) -> str:
    """Return the whole lines that open a table, or a block of code or HTML."""
    first = margin.strip(_line(source, block.start))
    if block.tag == "Table":
        second = _line(source, source.find("\n", block.start) + 1)
        if len(first + second) > MAX_PADDED_CHARS:
            first, second = PADDING.sub(r"\1", first), PADDING.sub(r"\1", second)
        return margin.open(f"{first}\n{second}\n")
    if block.tag == "HtmlBlock":
        return margin.open(first[: _match_end(FIRST_TAG, first, first.find("<"))] + "\n")
    if block.detail is not None:
        return margin.open(first + "\n")
    items = margin.open("").rstrip("> ")
    return items and items + "\n"


def _marks(source: str, span: Node) -> tuple[str, str]:
    if span.tag in LINKS:
        return "![" if span.tag == "Image" else "[", source[span.inner_end : span.end]
    if span.tag == "Code":
        ticks = source[span.start : _match_end(FENCE, source, span.start)]
        return (f"{ticks} ", f" {ticks}") if "`" in span.text else (ticks, ticks)
    mark = source[span.start] * (1 if span.tag == "Emphasis" else 2)
    if not source.startswith(mark, span.start):  # One tilde strikes a text out too.
        mark = mark[0]
    return mark, mark


def _line(source: str, at: int) -> str:
    return source[line_start(source, at) :].partition("\n")[0].expandtabs(4)


def _match_end(pattern: re.Pattern[str], source: str, at: int) -> int:
    found = pattern.match(source, at)
    return found.end() if found else at
