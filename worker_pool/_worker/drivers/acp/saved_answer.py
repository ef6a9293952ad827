"""Decides whether the last answer in an agent's own history belongs to the running turn.

A kill can come after an agent has saved its answer and before it has sent all of it. So each turn's
first row holds a fingerprint of the answer that was last then, and any later answer is the turn's.
A file offset or a message id would not do, because agents rewrite their histories.
"""

import zlib
from dataclasses import dataclass

Fingerprint = list[int]
"""An answer's number and the checksum of its text, as the journal stores them."""


@dataclass(frozen=True)
class SavedAnswer:
    """The last answer that the model finished. The defaults stand for a history that has none."""

    text: str = ""
    number: int = 0
    """This is higher for each later answer, but a compaction may lower it."""
    is_current: bool = False
    """False if the history has a later prompt, so that the answer may be any earlier turn's."""

    @property
    def fingerprint(self) -> Fingerprint:
        return [self.number, zlib.crc32(_without_spaces(self.text).encode(errors="replace"))]

    def has_text(self, text: str) -> bool:
        """Whitespace is ignored, since an agent may trim each part of an answer that it saves."""
        return _without_spaces(self.text) == _without_spaces(text)

    def belongs_to_turn(self, before: Fingerprint | None, streamed: str) -> bool:
        """`before` is None if the history could not be read when the turn began."""
        if not (self.is_current and self.text.strip()):
            return False
        number, checksum = self.fingerprint
        is_new = before is not None and (number > before[0] or checksum != before[1])
        return is_new or self.has_text(streamed)


def _without_spaces(text: str) -> str:
    return "".join(text.split())
