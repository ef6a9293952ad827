"""The layout of a session's folder, and the record of what the pool has put into its home.

These names and keys are a stored format, in state folders and in archives, so they never change.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from worker_pool._system.files import partial_path
from worker_pool._system.tree import Tree, split

HOME, WORK, TMP = "home", "work", "tmp"
"""The agent can write these three."""
INBOX, OUTGOING, JOURNAL, RECORD = "inbox", "outgoing", "journal", "home.json"
CARRIED = (INBOX, OUTGOING, JOURNAL, RECORD, HOME)
"""What an export or a backup takes, beside a working folder that the pool made."""
MAX_RECORD_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class HomeRecord:
    path: str = ""
    cwd: str = ""
    """The paths of the home and of the working folder, at the last start."""
    made: list[str] = field(default_factory=list)
    """The places of the operator's shared files."""
    left_out: list[str] = field(default_factory=list)
    """Globs for what may hold a key, or is only a cache."""

    def may_hold_a_key(self, place: str) -> bool:
        return bool(self._left_out.fullmatch(place))

    def is_own(self, place: str) -> bool:
        return place not in self._made and not self.may_hold_a_key(place)

    @cached_property
    def _left_out(self) -> re.Pattern[str]:
        # A `*` must not reach into a folder, where the agent's own files may have any name.
        patterns = (re.escape(one).replace(r"\*", "[^/]*") for one in self.left_out)
        return re.compile("|".join(patterns))

    @cached_property
    def _made(self) -> set[str]:
        return {*self.made, *map(partial_path, self.made)}


def left_out(session: str | os.PathLike[str]) -> Callable[[str], bool]:
    """Return a test for the paths in a session's folder that no export or backup may carry."""
    record, prefix = read_record(session), f"{HOME}/"
    return lambda path: path.startswith(prefix) and not record.is_own(path.removeprefix(prefix))


def read_record(session: str | os.PathLike[str]) -> HomeRecord:
    """A record that is missing or damaged counts as that of a new home."""
    try:
        with Tree(session) as tree:
            stored = json.loads(tree.read(RECORD, MAX_RECORD_BYTES) or b"")
        made = ["/".join(split(place)) for place in stored["made"]]
        return HomeRecord(
            str(stored["path"]), str(stored["cwd"]), made, [*map(str, stored["left_out"])]
        )
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return HomeRecord()


def write_record(session: str | os.PathLike[str], record: HomeRecord) -> None:
    stored = {key: getattr(record, key) for key in ("path", "cwd", "made", "left_out")}
    with Tree(session) as tree, tree.replacing(RECORD) as file:
        file.write(json.dumps(stored).encode())
