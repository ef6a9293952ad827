"""The default split of a long text into messages.

No step looks at more than a few pieces' worth of the text. So the time grows no faster than the
text, and no call into a library keeps the interpreter from the host's loop for long.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from worker_pool._delivery.split.boundaries import Room
from worker_pool._delivery.split.plain import plain_pieces


def split_text(
    text: str, max_chars: int, *, length: Callable[[str], int] = len, markdown: bool = False
) -> list[str]:
    """Return pieces whose `length` is at most `max_chars`, none of them blank.

    Without `markdown` they join to exactly the text, except that a run of white space of half a
    piece or more may be shortened. With it, each renders as that part of the whole text did.
    """
    return list(filter(None, split_in_steps(text, Room(max_chars, length), markdown=markdown)))


def split_in_steps(text: str, room: Room, *, markdown: bool) -> Iterator[str]:
    """Yield the pieces of `split_text`, and an empty string for each step that gives no piece."""
    if room.holds(text):
        yield text if text.strip() else ""
        return
    split: Callable[[str, Room], Iterator[str]] = plain_pieces
    if markdown:
        # The parser is loaded only when it is needed. A host that is out of descriptors can't.
        with suppress(OSError, ImportError):
            from worker_pool._delivery.split.markdown import markdown_pieces

            split = markdown_pieces
    yield from split(text, room)
