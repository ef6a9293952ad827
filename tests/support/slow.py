"""Reads tests/slow.txt, the table of the cases that `scripts/test` leaves out."""

import re
from pathlib import Path

import pytest

COLLECTED = pytest.StashKey[list[str]]()
"""The ids of all collected tests, before any is left out."""
TABLE = Path(__file__).parents[1] / "slow.txt"
RULES = {
    line: re.compile("tests/" + ".*".join(map(re.escape, line.removeprefix("!").split("*"))))
    for line in TABLE.read_text().splitlines()
    if line and not line.startswith("#")
}


def deciding_line(test_id):
    """Return the last line that matches this test, or None."""
    return next((line for line in reversed(RULES) if RULES[line].fullmatch(test_id)), None)


def is_slow(test_id):
    line = deciding_line(test_id)
    return line is not None and not line.startswith("!")
