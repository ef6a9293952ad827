"""Parses Markdown into nodes that know their place in the source, and says what a reader sees."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import pyromark
from pyromark.event import BrokenLink

from worker_pool._delivery.split.boundaries import next_word
from worker_pool._records import record

OPTIONS = pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH
STARTS_CHARACTER = bytes(byte & 0xC0 != 0x80 for byte in range(256))
MAX_DEPTH = 40
"""What is nested more deeply is cut as plain text."""
LINKS = ("Link", "Image")
SPANS = (*LINKS, "Emphasis", "Strong", "Strikethrough", "Code")
BREAKS = ("SoftBreak", "HardBreak")
INLINE = (*SPANS, *BREAKS, "Text", "InlineHtml", "Html")
IMPLIED = object()
"""The detail of a paragraph in a tight list, for which the parser gives no event."""

Events = Iterator[tuple[Any, Any]]


@record
class Definition:
    """A link's definition, as in `[label]: target "title"`."""

    source: str
    target: str
    title: str


@dataclass(slots=True, eq=False)
class Node:
    tag: str
    """The parser's name for the node, such as `Paragraph`, `Item`, `Strong` or `Text`."""
    start: int
    end: int
    parent: "Node | None" = None
    previous: "Node | None" = None
    detail: Any = None
    """An item's number, a cell's column, a code block's language or a link's target."""
    depth: int = 0
    style: int = 0
    """Text looks the same in two nodes that have the same style."""
    inner_end: int = 0
    """Where the last child ends."""
    text: str = ""

    def ancestors(self) -> list["Node"]:
        """Return the nodes that enclose this one, from the outside in."""
        nodes, node = [], self.parent
        while node and node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


def parse(source: str, near: range, definitions: Mapping[str, Definition]) -> list[Node]:
    """Return the nodes that reach into `near`, in order, and all of a link that does.

    Of the blocks that end earlier, the last in each parent is there too, without its children.
    Making nodes for all of them would take most of the time, and wake the garbage collector.
    """
    events, offset = _events(source, definitions), _offsets(source, near.stop)
    nodes: list[Node] = []
    parent, previous = Node("Document", 0, len(source)), None
    open_links = text_end = 0
    for event, place in events:
        kind, value = _unwrap(event)
        tag, value = _unwrap(value) if kind in ("Start", "End") else (kind, value)
        start, end = offset(place["start"]), offset(place["end"])
        if parent.detail is IMPLIED and tag not in INLINE:
            parent, previous = parent.parent or parent, parent
        if kind == "End":
            parent, previous = parent.parent or parent, parent
            open_links -= tag in LINKS
            continue
        if start >= near.stop and not open_links:
            break
        if parent.tag == "Item" and tag in INLINE:
            nodes.append(parent := _child(parent, previous, "Paragraph", start, end, IMPLIED))
            previous = None
        parent.inner_end, parent.end = end, end if parent.detail is IMPLIED else parent.end
        is_left_out = end <= near.start or parent.depth == MAX_DEPTH
        if is_left_out and kind == "Start":
            _skip_children(events)
        if is_left_out and tag in INLINE:
            text_end = end
            continue
        if tag in ("List", "Item"):  # With tabs, the parser may begin these on the line before.
            start = next_word(source, start)
        elif tag == "Text" and source.endswith("\\", text_end, start):
            start -= 1  # The parser leaves out the backslash of an escape.
        if is_left_out and previous and nodes[-1] is previous:
            nodes.pop().previous = None
        node = _child(parent, previous, tag, start, end, _detail(parent, previous, tag, value))
        nodes.append(previous := node)
        if kind == "Start" and not is_left_out:
            parent, previous, open_links = node, None, open_links + (tag in LINKS)
        elif kind != "Start" and tag not in BREAKS and not is_left_out:
            node.text, text_end = value or tag, end
    return nodes


def first_text(source: str, after: int, definitions: Mapping[str, Definition]) -> int:
    """Return where the first text that a reader sees begins, among those that end after `after`."""
    offset = _offsets(source, after)
    for event, place in _events(source, definitions):
        kind, value = _unwrap(event)
        is_text = kind not in ("Start", "End", *BREAKS) and (value or kind).strip()
        if is_text and offset(place["end"]) > after:
            return max(after, offset(place["start"]))
    return after


def appearance(nodes: list[Node]) -> str:
    """Return a string that is equal for nodes which show the same text in the same styles."""
    shown = [(node.style, text) for node in nodes if (text := _visible(node))]
    runs = groupby(shown, key=lambda one: one[0])
    return "".join(f"\0{style}\0" + "".join(text for _, text in run) for style, run in runs)


def definitions_in(source: str) -> dict[str, Definition]:
    data = source.encode(errors="replace")
    found = pyromark.reference_definitions(data.decode(), options=OPTIONS)
    return {
        normal(label): Definition(
            data[one["span"]["start"] : one["span"]["end"]].decode().rstrip(),
            one["dest"],
            one["title"] or "",
        )
        for label, one in found.items()
    }


def _unwrap(value: Any) -> tuple[str, Any]:
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def _events(source: str, definitions: Mapping[str, Definition]) -> Events:
    def resolve(link: BrokenLink) -> tuple[str, str] | None:
        known = definitions.get(normal(link["reference"]))
        return (known.target, known.title) if known else None

    valid = source.encode(errors="replace").decode()
    return pyromark.events_with_range(valid, options=OPTIONS, broken_link_callback=resolve)


def _offsets(source: str, quick_chars: int) -> Callable[[int], int]:
    """The parser counts bytes. Return what turns those into characters, fastest at the start."""
    if source.isascii():
        return int
    data, start = source.encode(errors="replace"), source[:quick_chars].encode(errors="replace")
    known = list(accumulate(start.translate(STARTS_CHARACTER), initial=0))
    return lambda at: known[at] if at < len(known) else len(data[:at].decode())


def _skip_children(events: Events) -> None:
    depth = 1
    for event, _ in events:
        depth += ("Start" in event) - ("End" in event)
        if not depth:
            return


def _child(
    parent: Node, previous: Node | None, tag: str, start: int, end: int, detail: Any
) -> Node:
    style = parent.style
    if tag in SPANS:  # Bold inside italics looks the same as italics inside bold.
        style += hash((tag, detail))
    elif tag not in ("Text", "Paragraph", "List"):
        style = hash((style, tag, detail))
    return Node(tag, start, end, parent, previous, detail, parent.depth + 1, style)


def _detail(parent: Node, previous: Node | None, tag: str, value: Any) -> Any:
    match tag:
        case "List":
            return value
        case "Item" if parent.detail is not None:
            return previous.detail + 1 if previous else parent.detail
        case "TableCell":
            return previous.detail + 1 if previous else 0
        case "CodeBlock":
            return _unwrap(value)[1]  # This is None for a block that has no fence.
        case "Heading":
            return int(value["level"][1])
        case "Link" | "Image":
            return value["dest_url"]
    return None


def _visible(node: Node) -> str:
    """A cut adds or drops white space in prose, but in code only the end of a line."""
    if node.parent and node.parent.tag == "CodeBlock":
        return node.text.replace("\r", "").replace("\n", "")
    return "".join(node.text.split())


def normal(label: str) -> str:
    return " ".join(label.split()).casefold()
