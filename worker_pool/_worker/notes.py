"""The stored format of the notes that a worker leaves in its session's lock file.

A worker may outlive an upgrade, so the reader may be of another release than the writer. A key
never changes its name or meaning, an unknown key is ignored, and a missing key has a default.
"""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from worker_pool._ipc.protocol import Bookmark, ToolStep, TurnResult
from worker_pool._system import processes
from worker_pool._system.processes import Process

ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=vars)


@dataclass
class LockNotes:
    """Each field's name is its stored key."""

    boot: str = field(default_factory=processes.boot_id)
    worker: list[Any] | None = None
    cli: list[Any] | None = None
    tree_alive: bool = False
    tree_mark: str | None = None
    """The mark of the lock file that these notes were written to.

    In a copy of the state folder it differs from the file's own, and `cli` must not be killed.
    """
    written: str | None = None
    """The key of the last prompt that may have reached the CLI. It is noted before the write."""
    compaction: bool = False
    """True if that prompt is a `Compact`."""
    steers: dict[str, int | None] = field(default_factory=dict)
    """The checksum of each steer that may have reached the CLI during that turn, by its key."""
    pasted: dict[str, Any] | None = None
    """How to find the last prompt that was pasted into an adopted terminal."""
    answered_row: str | None = None
    """The driver's `answered_row`."""
    settings: dict[str, str] | None = None
    """The driver's settings, if they have changed since the CLI started."""

    # Only workers of the first two releases, which had no result log, fill in these keys.
    ending: dict[str, Any] | None = None
    """The result of the `written` prompt. A long text was left to the transcript."""
    joined: list[str] = field(default_factory=list)
    """The keys of the steers that the turn took. They were noted with `ending`."""
    late_answer: str | None = None
    """The turn's last answer, while the worker waited for the transcript to have it."""


def encode_notes(notes: LockNotes) -> bytes:
    return ENCODER.encode(vars(notes)).encode() + b"\n"


def decode_notes(line: bytes) -> LockNotes | None:
    if not line:
        return None
    try:
        stored = json.loads(line)
        known = {key.name: stored[key.name] for key in fields(LockNotes) if key.name in stored}
    except (ValueError, TypeError):
        return None
    # The defaults of these keys would say that nothing ran, so notes without one are not trusted.
    trusted = known.keys() >= {"boot", "tree_alive", "written"}
    return LockNotes(**known if trusted else known | {"boot": ""})


def process_to_note(process: Process | None) -> list[Any] | None:
    return [process.pid, process.started] if process else None


def process_from_note(noted: list[Any] | None) -> Process | None:
    return Process(noted[0], noted[1]) if noted else None


def noted_result(notes: LockNotes) -> TurnResult | None:
    if notes.late_answer:
        return TurnResult("replied", notes.late_answer)
    return result_from_note(notes.ending) if "outcome" in (notes.ending or {}) else None


def result_from_note(noted: Any) -> TurnResult:
    """The name of each field of a `TurnResult` and of a `ToolStep` is its stored key."""
    known = _known(TurnResult, noted)
    known["steps"] = [ToolStep(**_known(ToolStep, step)) for step in known.get("steps", ())]
    if usage := known.get("usage"):
        counts = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")
        known["usage"] = {name: usage[name] for name in counts if name in usage}
    return TurnResult(**known)


def _known(kind: Any, noted: Any) -> dict[str, Any]:
    return {key.name: noted[key.name] for key in fields(kind) if key.name in noted}


def bookmark_to_note(bookmark: Bookmark) -> dict[str, Any]:
    return {
        "driver": bookmark.driver,
        "conversation": bookmark.conversation,
        "pattern": bookmark.pattern,
        "path": bookmark.path,
        "offset": bookmark.offset,
        "check": bookmark.check,
        "tasks": bookmark.tasks,
    }


def bookmark_from_note(noted: dict[str, Any]) -> Bookmark:
    return Bookmark(
        driver=noted["driver"],
        conversation=noted["conversation"],
        pattern=noted["pattern"],
        path=noted.get("path"),
        offset=noted.get("offset", 0),
        check=noted.get("check", 0),
        tasks=noted.get("tasks", []),
    )
