"""The default split of a long text into messages."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice, takewhile

# Where a piece may end, best first: after a paragraph, a line, a word, a sentence with no spaces.
ENDS = [re.compile(end) for end in (r"\n[ \t\r]*\n", r"\n", r"[ \t\u3000]", r"[。！？；，、]")]
MAX_ENDS_TRIED = 100
"""No real character is made of as many code points, and a hostile one is not worth the time."""
NOT_BLANK = re.compile(r"\S")
FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
VIRAMA = 9
"""The combining class of the signs that join an Indic consonant to the next."""
# What belongs to the character before it, besides marks: skin tones, the tags of a subdivision's
# flag, joiners, Hangul's vowels and finals, the Thai and Lao AM, and half-width voicing signs.
TRAILS = re.compile(
    "[\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u200c\u200d"
    "\u1160-\u11ff\ud7b0-\ud7fb\u0e33\u0eb3\uff9e\uff9f]"
)
# What belongs to the character after it: the joiner, Hangul's initials, and Arabic number signs.
LEADS = re.compile("[\u200d\u1100-\u115f\ua960-\ua97c\u0600-\u0605\u06dd]")


def split_text(text: str, max_chars: int) -> list[str]:
    """Pieces of at most `max_chars` that join to exactly the text, none of them blank.

    Where the two clash, a run of white space that is half a piece long loses some of itself.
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
    low, high = _lossless_ends(text, start, max_chars)
    ends = chain(_ends(text, start, max(least, low), high), range(most, least - 1, -1))
    tried = islice(ends, MAX_ENDS_TRIED)
    return next((end for end in tried if _is_boundary(text, start, end)), most)


def _lossless_ends(text: str, start: int, max_chars: int) -> tuple[int, int]:
    """The first and the last end that leave no white space over, which would be a blank piece."""
    most = start + max_chars
    following = NOT_BLANK.search(text, most)
    if following and following.end() <= most + max_chars:
        return following.end() - max_chars, most
    # The next piece needs a word of this one, and must reach as far as the piece after it.
    reach = following.end() - max_chars if following else len(text)
    return reach - max_chars, start + len(text[start:most].rstrip()) - 1


def _ends(text: str, start: int, least: int, most: int) -> Iterator[int]:
    backwards = text[start:most][::-1]  # The last end is wanted, and each pattern reads both ways.
    for pattern in ENDS:
        found = (most - match.start() for match in pattern.finditer(backwards))
        yield from takewhile(lambda end: end >= least, found)
    yield from range(most, least - 1, -1)


def _is_boundary(text: str, start: int, at: int) -> bool:
    """Whether a reader sees two characters, not one, on the two sides of `at`."""
    before, after = text[at - 1], text[at]
    if LEADS.match(before) or before + after == "\r\n":
        return False
    if unicodedata.combining(before) == VIRAMA and after.isalpha():
        return False
    if TRAILS.match(after) or unicodedata.category(after).startswith("M"):
        return False
    if after in FLAG_LETTERS:
        return (at - start - len(text[start:at].rstrip(FLAG_LETTERS))) % 2 == 0
    return True
