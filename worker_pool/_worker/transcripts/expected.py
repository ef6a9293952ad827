"""Recognises the host's prompt, and the steers that joined it, among a transcript's turns."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from bridge.turns import COMPLETED, ParsedTurn, well_formed


@dataclass
class ExpectedTurn:
    """The host's open turn. In a transcript it may be several turns, called its parts."""

    key: str
    dispatch_time: float
    is_compaction: bool = False
    steers: dict[str, int | None] = field(default_factory=dict)
    """The checksum of each steer that may have reached the CLI, by its key."""
    joined: set[str] = field(default_factory=set)
    """The keys of the steers that the CLI's events confirmed."""

    @property
    def keys(self) -> set[str]:
        return {self.key, *self.steers}

    def has_id_of(self, turn: ParsedTurn) -> bool:
        return not self.keys.isdisjoint(turn.prompt_ids)

    def is_earlier_than(self, turn: ParsedTurn) -> bool | None:
        """Return whether the dispatch came before the turn, or None if the turn has no time."""
        try:
            began_ms = round(datetime.fromisoformat(turn.began_at).timestamp() * 1000)
        except (TypeError, ValueError):
            return None
        return began_ms >= int(self.dispatch_time * 1000)

    def steers_in(self, parts: Sequence[ParsedTurn]) -> list[list[str]]:
        """Return the keys of the steers in each part. A format with no ids is matched by text."""
        unseen = dict(self.steers)
        found = []
        for index, part in enumerate(parts):
            keys = [key for key in unseen if key in part.prompt_ids]
            if index and not part.prompt_ids:
                wanted = checksum(part.prompt or "")
                keys = [key for key in unseen if unseen[key] == wanted][:1]
            for key in keys:
                del unseen[key]
            found.append(keys)
        return found

    def sort_steers(
        self, parts: Sequence[ParsedTurn], turn: ParsedTurn
    ) -> tuple[list[str], list[str]]:
        """Return the steers that the finished turn took, and the others that it may have taken."""
        by_part = self.steers_in(parts)
        joined = self.joined.union(*by_part)
        cut_short = turn.answers and turn.outcome not in COMPLETED
        if cut_short and len(parts) > 1 and not parts[-1].answers:
            # The reply was finished before these steers, so it does not answer them.
            joined.difference_update(by_part[-1])
        unsure = [key for key in self.steers if key not in joined]
        return [key for key in self.steers if key in joined], unsure


def checksum(prompt: str) -> int:
    return zlib.crc32(well_formed(prompt).strip().encode())
