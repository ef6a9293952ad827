"""The stored format of a bookmark.

The keys are written out here, so that renaming a field of the pipe's `Bookmark` can't make an old
state folder unreadable. A key never changes, and a key that is added needs a default.
"""

import json

from worker_pool._ipc.protocol import Bookmark
from worker_pool._store.homes import JOURNAL


def is_of_journal(bookmark: Bookmark) -> bool:
    """True if the transcript is the pool's own record, and the agent resumes from other files."""
    return (bookmark.path or "").startswith(f"{bookmark.folder}/{JOURNAL}/")


def to_column(bookmark: Bookmark | None) -> str | None:
    if bookmark is None:
        return None
    return json.dumps(
        {
            "driver": bookmark.driver,
            "conversation": bookmark.conversation,
            "folder": bookmark.folder,
            "pattern": bookmark.pattern,
            "path": bookmark.path,
            "offset": bookmark.offset,
            "check": bookmark.check,
            "tasks": bookmark.tasks,
            "settings": bookmark.settings,
            "turn_ids": bookmark.turn_ids,
            "incomplete": bookmark.incomplete,
            "turn_count": bookmark.turn_count,
            "counted_to": bookmark.counted_to,
            "results": bookmark.results,
            "late_rows": bookmark.late_rows,
        }
    )


def from_column(column: str | None) -> Bookmark | None:
    if column is None:
        return None
    stored = json.loads(column)
    return Bookmark(
        driver=stored["driver"],
        conversation=stored["conversation"],
        pattern=stored["pattern"],
        folder=stored.get("folder"),
        path=stored["path"],
        offset=stored["offset"],
        check=stored["check"],
        tasks=stored.get("tasks", []),
        settings=stored.get("settings", {}),
        turn_ids=stored.get("turn_ids"),
        incomplete=stored.get("incomplete", False),
        turn_count=stored.get("turn_count", 0),
        counted_to=stored.get("counted_to", 0),
        results=stored.get("results", 0),
        late_rows=stored.get("late_rows", {}),
    )
