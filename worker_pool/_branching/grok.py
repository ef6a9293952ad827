"""Grok's folder for a conversation. It has a log of updates, and the messages that the model sees.

The log only grows, and names each turn as the pool's journal does. A compaction rewrites the
messages, so they can't be cut at a turn before it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress

from worker_pool._agents.grok import FOLDER, MESSAGES, SUMMARY, UPDATES
from worker_pool._ipc.protocol import Bookmark
from worker_pool._store.damage import WRONG_SHAPE
from worker_pool._store.homes import HOME
from worker_pool._store.tables import Values
from worker_pool._system.files import raise_if_cancelled
from worker_pool._system.tree import Tree

MAX_ROW_BYTES = 256 * 1024 * 1024


def ends(session: Tree, bookmark: Bookmark, journal: str) -> dict[str, int] | None:
    """Return where the log and the messages end without the turns after the bookmark.

    Return None if the log can't tell, as when a kill has kept the last answer's end out of it.
    """
    folder = _folder(session, bookmark)
    with suppress(FileNotFoundError, *WRONG_SHAPE):
        kept, unended = _turns_before(session, journal, bookmark.offset)
        log_end = messages_end = compacted_at = 0
        index = last_kept = -1
        for row, end in _rows(session, f"{folder}/{UPDATES}"):
            match row["params"]["update"]:
                case {"_meta": {"promptIndex": int(index)}}:
                    pass
                case {"sessionUpdate": "turn_completed", "prompt_id": id} if id in kept:
                    log_end, last_kept = end, index
                    unended = None if id == unended else unended
                case {"sessionUpdate": "compaction_checkpoint"}:
                    compacted_at = end
        for row, end in _rows(session, f"{folder}/{MESSAGES}"):
            if row.get("prompt_index", -1) > last_kept:
                break
            messages_end = end
        if compacted_at < log_end and unended is None:
            return {f"{folder}/{MESSAGES}": messages_end, f"{folder}/{UPDATES}": log_end}
    return None


def companions(session: Tree, bookmark: Bookmark) -> list[str]:
    """Return what else Grok needs to resume. For another CLI there is nothing."""
    folder = _folder(session, bookmark)
    return [f"{folder}/{name}" for name in (SUMMARY, "compaction")] if folder else []


def drop_titles(session: Tree, bookmark: Bookmark) -> None:
    """Grok may have made the conversation's title from any of its turns."""
    folder = _folder(session, bookmark)
    if folder and (summary := _parsed(session.read(f"{folder}/{SUMMARY}", MAX_ROW_BYTES) or b"")):
        with session.replacing(f"{folder}/{SUMMARY}") as file:
            untitled = summary | {"session_summary": "", "generated_title": None}
            file.write(json.dumps(untitled).encode())


def journal_rows(session: Tree, bookmark: Bookmark) -> Iterator[Values]:
    """Yield the journal that the pool would have kept of the turns in the log."""
    prompt: list[str] = []
    steps: list[Values] = []
    for row, _ in _rows(session, f"{_folder(session, bookmark)}/{UPDATES}"):
        match row.get("params", {}).get("update"):
            case {"sessionUpdate": "user_message_chunk", "_meta": {"hostTurn": True}}:
                pass  # A command, such as /compact.
            case {"sessionUpdate": "user_message_chunk", "content": {"text": str(text)}}:
                prompt.append(text)
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                steps.append({"acp": "text", "text": text})
            case {"sessionUpdate": "tool_call"}:
                steps.append({"acp": "tool_call"})
            case {"sessionUpdate": "turn_completed", "prompt_id": str(id)} as end:
                yield {"acp": "prompt", "id": id, "text": "".join(prompt), "compaction": not prompt}
                yield from steps
                has_finished = end.get("stop_reason") == "end_turn"
                yield {"acp": "end", "stop": "finished" if has_finished else "cancelled"}
                prompt, steps = [], []


def _turns_before(session: Tree, journal: str, offset: int) -> tuple[set[str], str | None]:
    """Return the ids of the journal's turns, and that of the last in which the model spoke."""
    ids, current, spoken = set(), None, None
    for row, end in _rows(session, journal):
        if end > offset:
            break
        if "id" in row:
            ids.add(current := row["id"])
        elif row.get("acp") in ("text", "answer"):
            spoken = current
    return ids, spoken


def _parsed(line: bytes) -> Values | None:
    with suppress(ValueError, RecursionError):
        return row if isinstance(row := json.loads(line), dict) else None
    return None


def _folder(session: Tree, bookmark: Bookmark) -> str:
    if bookmark.driver != "grok" or "/" in bookmark.conversation:
        return ""
    return next(iter(session.glob(f"{HOME}/{FOLDER}/sessions/*/{bookmark.conversation}")), "")


def _rows(session: Tree, place: str) -> Iterator[tuple[Values, int]]:
    """Yield each row with the offset of its end."""
    with session.open(place) as file:
        while line := file.readline(MAX_ROW_BYTES):
            raise_if_cancelled()
            if row := _parsed(line):
                yield row, file.tell()
