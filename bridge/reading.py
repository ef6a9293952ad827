"""Reads a whole transcript file, for programs other than the pool."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.formats import FORMATS
from bridge.tail import Cursor, Tail
from bridge.transcript import TranscriptReader
from bridge.turns import Outcome, ParsedTurn, well_formed

EXPECTED = "it must be as the CLI wrote it, in UTF-8, with one JSON object to each LF-ended line"


class FormatError(ValueError):
    """The format is unknown, or the file is not of that format."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    prompt: str | None
    """None for an unprompted turn, such as a background task reporting back."""
    outcome: Outcome
    text: str


def read_turns(path: str | os.PathLike[str], format: str) -> Iterator[Turn]:
    """Yield each turn of a "claude", "codex", "pi" or "acp" transcript, holding one at a time.

    A last turn that is still running is given as `interrupted`. A missing file or a wrong format
    raises at once, before any turn is asked for.
    """
    path = os.fspath(path)
    _check_format(path, format)
    return _turns(TranscriptReader(os.path.realpath(path), format, Cursor()))


def _turns(transcript: TranscriptReader) -> Iterator[Turn]:
    yield from map(_publish, transcript.read(final=True))
    yield from map(_publish, transcript.end())


def _check_format(path: str, format: str) -> None:
    if format not in FORMATS:
        raise FormatError(f"unknown format {format!r}: use one of {', '.join(FORMATS)}")
    tail = Tail(os.path.realpath(path), Cursor())
    has_rows = False
    for row in tail.rows(final=True):
        has_rows = True
        for name, candidate in FORMATS.items():
            if candidate.recognises(row):
                if name == format:
                    return
                raise FormatError(f"{path} is a {name} transcript, not a {format} one")
    if has_rows or tail.skipped or tail.cursor.offset < os.path.getsize(path):
        raise FormatError(f"{path} is not a {format} transcript: {EXPECTED}")


def _publish(turn: ParsedTurn) -> Turn:
    prompt = turn.prompt and well_formed(turn.prompt)
    asides = filter(None, turn.asides.values())
    turn = replace(turn, earlier_answers=[*asides, *turn.earlier_answers])
    return Turn(prompt=prompt, outcome=turn.final_outcome, text=turn.text)
