"""The default split: where it cuts, and what holds for any text."""

import re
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
"""Each is one character to its reader."""


@pytest.mark.parametrize(
    ("max_chars", "pieces"),
    [
        (10, ["just fits!"]),
        (12, ["a\n\n", "b\nc d e f g"]),
        (12, ["a\r\n \r\n", "b\nc d e f g"]),
        (12, ["a\n\nb\n\n", "c\nd e f g"]),
        (8, ["a\nb\n", "c d e f"]),
        (8, ["one two ", "three"]),
        (8, ["one ", "二。三四五六"]),
        (6, ["你好。", "今天天气很好"]),
        (3, ["abc", "def", "g"]),
        (1, ["a", "b"]),
        (4, ["\n\nab", "cd"]),
        (4, ["abc", "d\n"]),
        (8, ["one ", "four\n\n\n"]),
        (6, ["a\n\n   ", "     b"]),
        (6, ["a b   ", "c    "]),
        (6, ["a\nb ", "cd    "]),
        (4, ["a", "b   ", "   c"]),
        (4, ["ab  ", "   c"]),
        (4, ["a \u0301b", "c"]),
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
        ("a   \u0301" + " " * 50, ["a  ", " \u0301  "]),
        ("   a\r\n" + " " * 50, ["   a"]),
        ("  a\r\n" + " " * 50, ["  a"]),
        ("e" + "\u0301" * 5, ["e\u0301\u0301\u0301", "\u0301\u0301"]),
    ],
)
def test_what_cannot_fit_costs_only_white_space_or_a_cut(text, pieces):
    assert split_text(text, 4) == pieces


def test_an_endless_character_is_not_searched_to_its_start():
    assert split_text("ae" + "\u0301" * 300, 200)[0] == "ae" + "\u0301" * 198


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
