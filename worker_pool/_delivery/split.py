"""The default split of a long text into messages."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

# Where a piece may end, best first: after a paragraph, a line, a word, a sentence with no spaces.
ENDS = [re.compile(end) for end in (r"\n[ \t\r]*\n", r"\n", r"[ \t\u3000]", r"[。！？；，、]")]
NOT_BLANK = re.compile(r"\S")
JOINER = "\u200d"
FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
# Skin tones, the tags of a subdivision's flag, and Hangul's vowels and finals.
ATTACHED = re.compile("[\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u1160-\u11ff\u200c\u200d]")


def split_text(text: str, max_chars: int) -> list[str]:
    """Pieces of at most `max_chars` that join to exactly the text, none of them blank.

    Only a run of white space too long to share pieces with its neighbours loses some of itself.
    """
    if max_chars < 1:
        raise ValueError(f"max_chars must be at least 1, not {max_chars}")
    pieces, start = [], 0
    while first := NOT_BLANK.search(text, start):
        start = max(start, first.end() - max_chars)
        end = _piece_end(text, start, first.end(), max_chars)
        pieces.append(text[start:end])
        start = end
    return pieces


def _piece_end(text: str, start: int, least: int, max_chars: int) -> int:
    most = start + max_chars
    if len(text) <= most:
        return len(text)
    usable = most
    if not NOT_BLANK.search(text, most, most + max_chars):
        # Only white space follows, so the last word goes with it, or it would be a blank piece.
        usable = start + len(text[start:most].rstrip()) - 1
    ends = chain(_ends(text, start, least, usable), range(most, max(usable, least - 1), -1))
    return next((end for end in ends if _is_boundary(text, start, end)), most)


def _ends(text: str, start: int, least: int, most: int) -> Iterator[int]:
    for pattern in ENDS:
        found = [match.end() for match in pattern.finditer(text, start, most)]
        yield from (end for end in reversed(found) if end >= least)
    yield from range(most, least - 1, -1)


def _is_boundary(text: str, start: int, at: int) -> bool:
    """Whether a reader sees two characters, not one, on the two sides of `at`."""
    before, after = text[at - 1], text[at]
    if before == JOINER or before + after == "\r\n":
        return False
    if ATTACHED.match(after) or unicodedata.category(after).startswith("M"):
        return False
    if after in FLAG_LETTERS:
        return (at - start - len(text[start:at].rstrip(FLAG_LETTERS))) % 2 == 0
    return True
