"""The default split: where it cuts, and what holds for any text."""

import re
import subprocess
import sys
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker_pool._delivery.split import split_text

ENGLAND = "🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f"
CHARACTERS = [
    *["👨‍👩‍👧‍👦", "👍🏽", "❤️‍🔥", "1️⃣", "🇩🇪", "🇫🇷", ENGLAND],
    *["e\u0301", "\u1112\u1161\u11ab", "\u1100가", "क्षि", "น้ำ", "ｶﾞ", "\u0600١"],
]
"""A reader sees each of these as one character."""


@pytest.mark.parametrize(
    ("max_chars", "pieces"),
    [
        (10, ["just fits!"]),
        (12, ["a\n\n", "b\nc d e f g"]),
        (12, ["a\r\n \r\n", "b\nc d e f g"]),
        (12, ["a\n\nb\n\n", "c\nd e f g"]),
        (8, ["a\nb\n", "c d e f"]),
        (8, ["one two ", "three"]),
        (8, ["one 二。", "三四五六"]),
        (6, ["你好。", "今天天气很好"]),
        (3, ["abc", "def", "g"]),
        (1, ["a", "b"]),
        (4, ["\n\nab", "cd"]),
        (4, ["abc", "d\n"]),
        (8, ["one ", "four\n\n\n"]),
        (6, ["a\n\n   ", "     b"]),
        (6, ["a b   ", "c    "]),
        (6, ["a\n", "b ", "cd    "]),
        (4, ["a", "b   ", "   c"]),
        (4, ["ab  ", "   c"]),
        (4, ["a \u0301", "bc"]),
        (3, ["a", "b\r\n"]),
        (4, ["abc", "\r\nd"]),
        (2, ["क्", "12"]),
        (3, ["aक्", "12"]),
        (4, ["a🇩🇪", "🇫🇷🇩🇪", "🇫🇷"]),
        (4, ["a ", "bcd", "e\u0301f"]),
    ],
)
def test_it_cuts_at_the_last_of_the_best_ends(max_chars, pieces):
    assert split_text("".join(pieces), max_chars) == pieces


@pytest.mark.parametrize("character", CHARACTERS)
def test_a_character_that_would_be_cut_goes_to_the_next_piece(character):
    for room in range(1, len(character)):
        before = "x" * (10 - room)
        assert split_text(f"{before}{character}y", 10) == [before, f"{character}y"]


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("", []),
        (" \n\u3000" * 9, []),
        ("a" + " " * 50 + "b", ["a   ", "   b"]),
        ("ab" + " " * 50, ["ab  "]),
        ("ab" + " " * 7 + "c", ["ab  ", "   c"]),
        ("abc\r\n" + " " * 50, ["abc"]),
        ("a   \u0301" + " " * 50, ["a", "   \u0301"]),
        ("   a\r\n" + " " * 50, ["   a"]),
        ("  a\r\n" + " " * 50, ["  a"]),
        ("e" + "\u0301" * 5, ["e\u0301\u0301\u0301", "\u0301\u0301"]),
    ],
)
def test_what_cannot_fit_costs_only_white_space_or_a_cut(text, pieces):
    assert split_text(text, 4) == pieces


def test_a_character_that_is_longer_than_a_piece_is_cut():
    assert split_text("e" + "\u0301" * 300, 200) == ["e" + "\u0301" * 199, "\u0301" * 101]


def test_a_limit_below_one_is_refused():
    with pytest.raises(ValueError, match="at least 1, not 0"):
        split_text("a", 0)


@given(st.text(st.characters() | st.sampled_from(" \n\r\u200d\u0301🇩")), st.integers(1, 12))
def test_any_text_gives_pieces_that_fit_are_not_blank_and_lose_no_word(text, max_chars):
    pieces = split_text(text, max_chars)
    assert all(piece.strip() and len(piece) <= max_chars for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    if text.strip() and all(len(run) < max_chars / 2 for run in re.findall(r"\s+", text)):
        assert "".join(pieces) == text


@given(
    st.lists(st.tuples(st.sampled_from([*CHARACTERS, "中"]), st.sampled_from(["", " ", "\r\n"]))),
    st.integers(10, 30),
)
def test_no_piece_ends_inside_a_character(pairs, max_chars):
    characters = [character for pair in pairs for character in pair]
    pieces = split_text("".join(characters), max_chars)
    assert "".join(pieces) == "".join(characters)
    assert set(accumulate(map(len, pieces))) <= set(accumulate(map(len, characters)))


def utf16_units(text):
    return len(text.encode("utf-16-le")) // 2


@given(st.text(st.sampled_from("a 😀\n`")), st.integers(2, 30), st.booleans())
def test_pieces_fit_as_the_platform_counts(text, max_chars, markdown):
    pieces = split_text(text, max_chars, length=utf16_units, markdown=markdown)
    assert all(piece.strip() and utf16_units(piece) <= max_chars for piece in pieces)
    assert "".join(pieces).count("😀") >= text.count("😀")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("indent", "fence"), [("", "```"), ("", "~~~~"), ("   ", "```")])
def test_a_code_block_that_fits_in_a_piece_is_not_cut(indent, fence, newline):
    lines = [f"{fence}py", "a = 1", "", "# b", "", "c = 3", fence]
    block = newline.join(indent + line for line in lines)
    for words in range(40):
        text = newline.join(["1. " + "word " * words, block, block, "", "The end."])
        pieces = split_text(text, 70)
        assert "".join(pieces) == text
        assert sum(piece.count(block) for piece in pieces) == 2


def test_a_link_that_fits_in_a_piece_is_not_cut():
    link = "[the whole manual](http://a.example/b)"
    assert any(link in piece for piece in split_text(f"Please go and read {link} now.", 45))


LONG_BLOCK = "Look:\n\n````py\n" + "    x = 1\n" * 5 + "```\n````\nDone."


def test_a_long_code_block_is_cut_between_its_lines():
    assert split_text(LONG_BLOCK, 40) == [
        "Look:\n\n",
        "````py\n" + "    x = 1\n" * 3,
        "    x = 1\n" * 2 + "```\n````\nDone.",
    ]


def test_with_markdown_a_long_code_block_is_closed_and_reopened():
    assert split_text(LONG_BLOCK, 40, markdown=True) == [
        "Look:\n\n",
        *["````py\n" + "    x = 1\n" * 2 + "````"] * 2,
        "````py\n    x = 1\n```\n````\nDone.",
    ]


@given(st.lists(st.text("ab ", max_size=60), min_size=1), st.integers(20, 50))
def test_with_markdown_every_piece_has_whole_fences_and_no_code_is_lost(lines, max_chars):
    code = "\n".join(lines)
    pieces = split_text(f"Hi.\n```py\n{code}\n```\nEnd.", max_chars, markdown=True)
    assert all(len(piece) <= max_chars and piece.count("```") in (0, 2) for piece in pieces)
    assert re.findall("[ab]", "".join(pieces)) == re.findall("[ab]", code)


def test_the_library_is_loaded_only_for_a_text_that_needs_splitting():
    code = """
import sys, worker_pool
from worker_pool._delivery.split import split_text
for text in (worker_pool.Pool.__name__, "too long"):
    split_text(text, 4)
    print("semantic_text_splitter" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]


def test_a_host_that_is_out_of_descriptors_still_gets_pieces_that_fit():
    code = """
import resource
from worker_pool._delivery.split import split_text
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
print(*split_text("abcdefghij", 4))
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"abcd efgh ij\n"
