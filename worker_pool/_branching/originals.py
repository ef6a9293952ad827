"""Finds a conversation that a CLI made in the operator's home, and reads the turns of its copy."""

import glob
import json
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from bridge.reading import FormatError, read_turns
from bridge.tail import Cursor, Tail
from bridge.transcript import TranscriptReader
from bridge.turns import ParsedTurn, well_formed
from worker_pool._agents.kind import Kind
from worker_pool._branching import grok
from worker_pool._errors import InvalidRequest
from worker_pool._ipc.protocol import Bookmark
from worker_pool._isolation.operator_files import Operator
from worker_pool._isolation.paths import is_within
from worker_pool._store.homes import JOURNAL
from worker_pool._store.tables import Values
from worker_pool._system import files
from worker_pool._system.tree import Tree
from worker_pool._upgrade.old_places import HISTORY

PLACES = {
    "claude": (".claude", "projects/*/{}.jsonl"),
    "codex": (".codex", "*sessions/**/rollout-*T??-??-??-{}[._]*"),
    "demo": (".claude", "projects/*/{}.jsonl"),
    "grok": (".grok", f"sessions/*/{{}}/{grok.MESSAGES}"),
    "pi": (".pi/agent", "sessions/**/*_{}.jsonl"),
}
"""Each CLI's own folder, and the glob in it for the transcript of a conversation's id."""
ID = re.compile(r"[A-Za-z0-9][\w-]{0,99}", re.ASCII)
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def find(kind: Kind, operator: Operator, conversation: str | Path) -> Bookmark:
    """Return the bookmark of the original. Text may be a stranger's, and only a `Path` is not."""
    place, pattern = PLACES[kind.name]
    folder, name = os.path.realpath(operator.path(place)), str(conversation)
    if isinstance(conversation, str) and ID.fullmatch(name):
        found = glob.glob(f"{glob.escape(folder)}/{pattern.format(name)}", recursive=True)
        if not found:
            raise InvalidRequest(f"there is no conversation {name!r} in {folder}")
        path = os.path.realpath(max(found, key=os.path.getmtime))
    else:
        path = os.path.realpath(operator.expand(name))
        if isinstance(conversation, str) and not is_within(path, folder):
            raise InvalidRequest(f"{name!r} is neither a conversation's id nor a file in {folder}")
    if kind.name == "grok":
        return _grok_original(path if os.path.isdir(path) else os.path.dirname(path))
    if not files.is_regular(path):
        raise InvalidRequest(f"{path} does not exist, or is no transcript")
    try:
        if next(read_turns(path, kind.format), None) is None:
            raise InvalidRequest(f"{path} is no transcript: it has no turn")
    except FormatError as error:
        raise InvalidRequest(str(error)) from None
    return Bookmark(kind.name, _id_of(path), "", path)


def read_copy(session: Tree, kind: Kind, copy: Bookmark) -> tuple[list[Values], Bookmark]:
    """Return a row for each turn of the copy, and the bookmark at its end."""
    if kind.name == "grok":
        place = f"{JOURNAL}/{copy.conversation}.jsonl"
        with session.replacing(place) as journal:
            for row in grok.journal_rows(session, copy):
                journal.write(json.dumps(row).encode() + b"\n")
        copy = replace(copy, path=f"{session.root}/{place}")
    reader = TranscriptReader(copy.path or "", kind.format, Cursor())
    rows: list[Values] = []
    before, at = Cursor(), 0.0
    for turn, after in _turns(reader):
        with suppress(ValueError, TypeError):
            at = max(at, datetime.fromisoformat(turn.began_at).timestamp())
        cursor = json.dumps(vars(before) | {"settings": {}}) if before.offset else None
        rows.append(_row(turn, len(rows) + 1, at or time.time()) | {"cursor": cursor})
        before = after
    return rows, replace(copy, offset=reader.tail.cursor.offset, check=reader.tail.cursor.check)


def _turns(reader: TranscriptReader) -> Iterator[tuple[ParsedTurn, Cursor]]:
    """Yield each turn with the cursor after it. The rows before a prompt may quote that prompt."""
    after_message = Cursor()
    for row in reader.tail.rows(final=True):
        files.raise_if_cancelled()
        for turn in reader.take(row):
            yield turn, after_message if reader.format.open else reader.tail.cursor
        if reader.row_id is not None:
            after_message = reader.tail.cursor
    yield from ((turn, reader.tail.cursor) for turn in reader.end())


def _row(turn: ParsedTurn, number: int, at: float) -> Values:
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


def _grok_original(folder: str) -> Bookmark:
    names, id = (grok.SUMMARY, grok.MESSAGES, grok.UPDATES), os.path.basename(folder)
    if not (ID.fullmatch(id) and all(files.is_regular(f"{folder}/{name}") for name in names)):
        raise InvalidRequest(f"{folder} holds no transcript of Grok's: it needs {', '.join(names)}")
    return Bookmark("grok", id, "", settings={HISTORY: folder})


def _id_of(path: str) -> str:
    """Codex resumes by the id in the first row. The others go by the file's name."""
    match next(Tail(path, Cursor()).rows(final=True)):
        case {"payload": {"history_base": dict()}}:
            problem = "Codex has forked or reverted it, and left its first turns in another file"
            raise InvalidRequest(f"{path} is not a whole transcript: {problem}")
        case {"payload": {"id": str(id)}}:
            pass
        case _:
            id = Path(path).stem[-36:]
    return id if UUID.fullmatch(id) else str(uuid.uuid4())
