"""A session's place in its conversation, which the host stores and each worker reads on from."""

import glob
from dataclasses import field

from worker_pool._records import record, replace

HISTORY = "history"
"""This key of a bookmark's `settings` says where an ACP agent keeps the conversation."""


@record
class Bookmark:
    """Which conversation a session is in, and how far its transcript has been read."""

    driver: str
    conversation: str
    pattern: str
    """A glob for the transcript, which may not exist before the first prompt."""
    path: str | None = None
    offset: int = 0
    check: int = 0
    """A checksum of the bytes just before `offset`, which shows if the file was rewritten."""
    tasks: list[str] = field(default_factory=list)
    """In an adopted terminal, the tool calls whose background tasks report to the chat."""
    settings: dict[str, str] = field(default_factory=dict)
    """What the CLI forgets at a resume and its driver must apply again."""
    turn_ids: list[str] | None = None
    """The ids of the first and the last turn that were read. None means that they are not known."""
    incomplete: bool = False
    """The transcript lacks earlier turns, so the next resume loses context."""
    turn_count: int = 0
    """How many turns were read, from the first of `turn_ids` to the last."""
    counted_to: int = 0
    """A turn that begins before this offset is in `turn_count` already."""
    results: int = 0
    """How many results the conversation has given. This numbers the entries of the result log."""
    late_rows: dict[str, bool] = field(default_factory=dict)
    """The ids of rows that have not come yet, although their turn has its result.

    The value is true if the row holds an answer, so that the conversation is incomplete without it.
    """
    folder: str | None = None
    """The session's folder, in which these paths lie. None if the CLI has no home of its own."""

    def moved_to(self, folder: str) -> "Bookmark":
        """Return the bookmark for the session's folder where it is now, as after an import."""
        if self.folder is None or self.folder == folder:
            return self

        def moved(text: str, old: str = self.folder, new: str = folder) -> str:
            return new + text.removeprefix(old) if text.startswith(f"{old}/") else text

        return replace(
            self,
            folder=folder,
            path=self.path and moved(self.path),
            pattern=moved(self.pattern, glob.escape(self.folder), glob.escape(folder)),
            settings={name: moved(value) for name, value in self.settings.items()},
        )
