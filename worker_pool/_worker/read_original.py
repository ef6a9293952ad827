"""Reads the transcript of a conversation that is being taken over, and prints JSON lines.

The host runs it as `read_original id|turns FORMAT PATH`. A line with `problem` says why it can't.
"""

import json
import re
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from bridge.reading import FormatError, read_turns
from bridge.tail import Cursor, Row, Tail
from bridge.transcript import TranscriptReader
from bridge.turns import ParsedTurn, well_formed

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def conversation_id(format: str, path: str) -> Iterator[Row]:
    """Codex resumes by the id in the first row. The others go by the file's name."""
    if next(read_turns(path, format), None) is None:
        raise FormatError(f"{path} is no transcript: it has no turn")
    match next(Tail(path, Cursor()).rows(final=True)):
        case {"payload": {"history_base": dict()}}:
            problem = "Codex has forked or reverted it, and left its first turns in another file"
            raise FormatError(f"{path} is not a whole transcript: {problem}")
        case {"payload": {"id": str(id)}}:
            pass
        case _:
            id = Path(path).stem[-36:]
    yield {"id": id if UUID.fullmatch(id) else str(uuid.uuid4())}


def turn_rows(format: str, path: str) -> Iterator[Row]:
    """Yield the store's row for each turn, and then the cursor at the transcript's end."""
    reader = TranscriptReader(path, format, Cursor())
    before, at = Cursor(), 0.0
    for number, (turn, after) in enumerate(_turns(reader), start=1):
        with suppress(ValueError, TypeError):
            at = max(at, datetime.fromisoformat(turn.began_at).timestamp())
        cursor = json.dumps(vars(before) | {"settings": {}}) if before.offset else None
        yield _row(turn, number, at or time.time()) | {"cursor": cursor}
        before = after
    yield vars(reader.tail.cursor)


def _turns(reader: TranscriptReader) -> Iterator[tuple[ParsedTurn, Cursor]]:
    """Yield each turn with the cursor after it. The rows before a prompt may quote that prompt."""
    after_message = Cursor()
    for row in reader.tail.rows(final=True):
        for turn in reader.take(row):
            yield turn, after_message if reader.format.open else reader.tail.cursor
        if reader.row_id is not None:
            after_message = reader.tail.cursor
    yield from ((turn, reader.tail.cursor) for turn in reader.end())


def _row(turn: ParsedTurn, number: int, at: float) -> Row:
    failure = None if turn.answers else turn.failure
    return {
        "number": number,
        "id": f"earlier-{number}",
        "key": str(uuid.uuid4()),
        "proactive": turn.prompt is None,
        "submitted_at": at,
        "dispatched_at": at,
        "outcome": turn.final_outcome,
        "error": failure and json.dumps([failure.code, failure.message, None]),
        "metadata": "null",
        "prompt": turn.prompt and well_formed(turn.prompt),
        "text": turn.text,
    }


def main(what: str, format: str, path: str) -> None:
    try:
        for row in {"id": conversation_id, "turns": turn_rows}[what](format, path):
            print(json.dumps(row))
    except (FormatError, OSError) as error:
        print(json.dumps({"problem": str(error)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
