"""Decides whether the last answers in an agent's own history belong to the running turn.

A kill can come after an agent has saved an answer and before it has sent all of it. So each turn's
first row holds a fingerprint of the answer that was last then, and any later answer is the turn's.
A file offset or a message id would not do, because agents rewrite their histories.
"""

import zlib
from collections import deque
from collections.abc import Iterable

from worker_pool._records import record

Fingerprint = list[int]
"""An answer's number and the checksum of its text, as the journal stores them."""
UNKNOWN_NUMBER = 2**53
"""No answer has a higher number, so only its text can show that an answer is later."""


@record
class SavedAnswers:
    """The finished answers of the last turn that has any. The defaults mean that none has."""

    texts: tuple[str, ...] = ()
    number: int = 0
    """The last answer's number. A later answer has a higher one, unless a compaction lowers it."""
    is_current: bool = False
    """False if the history has moved on from these answers, as it does with a later prompt."""

    @property
    def fingerprint(self) -> Fingerprint:
        last = _without_spaces("".join(self.texts[-1:]))
        return [self.number, zlib.crc32(last.encode(errors="replace"))]

    def given_since(self, before: Fingerprint | None, streamed: str) -> list[str]:
        """Return the answers that are newer than `before`, which is None if it is not known.

        An answer that the turn has `streamed` is its own too. Text is streamed only after the
        agent has saved the prompt, and by then no earlier turn's answer is current.
        """
        if not (self.is_current and self.texts):
            return []
        number, checksum = self.fingerprint
        was_streamed = streamed.strip() and is_same_text(self.texts[-1], streamed)
        # An agent saves a prompt before it compacts, so no older answer is current after that.
        was_compacted = before and number < before[0] < UNKNOWN_NUMBER
        if before and number > before[0]:
            texts = self.texts[before[0] - number :]
        elif (before and checksum != before[1]) or was_compacted or was_streamed:
            texts = self.texts
        else:
            return []
        return [text for text in texts if text.strip()]


def fingerprint_of_last(answers: Iterable[str]) -> Fingerprint:
    """Return a fingerprint for the last of these answers, whose number is not known."""
    return SavedAnswers(tuple(deque(answers, maxlen=1)), UNKNOWN_NUMBER).fingerprint


def is_same_text(saved: str, streamed: str) -> bool:
    """Whitespace is ignored, since an agent may trim each part of an answer that it saves."""
    return _without_spaces(saved) == _without_spaces(streamed)


def _without_spaces(text: str) -> str:
    return "".join(text.split())
