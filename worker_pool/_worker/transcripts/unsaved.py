"""Remembers the answers that an end event gave and the transcript lacked. This does no I/O.

Such an answer's row may only be late, and must then not be sent again. If the row never comes, the
conversation has lost that answer.
"""

from collections import deque
from collections.abc import Callable, Iterable

from bridge.tail import Cursor
from bridge.turns import ParsedTurn
from worker_pool._worker.transcripts.results import contains, has_last_answer

REMEMBERED_ANSWERS = 8
REMEMBERED_CHARS = 200


class UnsavedAnswers:
    """This is true while the transcript is thought to lack any answer."""

    def __init__(self) -> None:
        self._missing: list[tuple[Cursor, str]] = []
        """For each answer that the transcript lacked: where it belongs, and how it ends."""
        self._awaited: deque[str] = deque(maxlen=REMEMBERED_ANSWERS)
        """The answers whose rows may still come, and would look like unprompted turns."""

    def __bool__(self) -> bool:
        return bool(self._missing)

    def add(self, cursor: Cursor, text: str) -> None:
        self._missing.append((cursor, text[-REMEMBERED_CHARS:]))
        del self._missing[REMEMBERED_ANSWERS + 1 :]

    def await_row(self, text: str) -> None:
        self._awaited.append(text)

    def stop_awaiting_rows(self) -> None:
        """Call this when a later turn's rows are on disk, since rows are written in order."""
        self._awaited.clear()

    def take_late_row(self, turn: ParsedTurn) -> bool:
        """Return whether this turn is an awaited row, and stop awaiting any that it overtook."""
        while self._awaited:
            if has_last_answer(turn, self._awaited.popleft()):
                return True
        return False

    def forget_saved(self, turns_after: Callable[[Cursor], Iterable[ParsedTurn]]) -> None:
        """Forget the answers that the transcript has by now, unless too many were missing."""
        if len(self._missing) <= REMEMBERED_ANSWERS:
            self._missing = [
                (cursor, text)
                for cursor, text in self._missing
                if not any(contains(turn, text) for turn in turns_after(cursor))
            ]
