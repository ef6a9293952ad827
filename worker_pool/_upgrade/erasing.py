"""Erases what a session left in the operator's home, before it had one of its own."""

import fnmatch
import glob
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from worker_pool._ipc.protocol import HISTORY
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._system import files, tree
from worker_pool._upgrade import databases
from worker_pool._upgrade.old_places import BESIDE, COPIES, RESTORED, originals, unredirected
from worker_pool._upgrade.subagents import ROLLOUT, subagent_rollouts

COMPRESSED_SUFFIXES = (".zst", ".gz")
ESCAPED = re.compile(r"\[([*?[])\]")
"""This matches what `glob.escape` makes of a special character."""
GROK_SESSION = re.compile(r"(?P<sessions>.*/sessions)/[^/]+/(?P<id>[0-9a-f-]{36})")


def erase_originals(folder: Folder, row: SessionRow, patterns: list[str]) -> None:
    """Remove the CLI's files and rows of every conversation that the session had then."""
    if (old := row.old_bookmark) and old.driver in ("hermes", "opencode"):
        for path in unredirected(row, filter(None, [old.settings.get(HISTORY)])):
            databases.erase(path, old.conversation)
    paths = list(unredirected(row, _matches(patterns) + _restored_paths(folder, row)))
    children = [child for parent in paths for child in subagent_rollouts(parent)]
    # The subagents go first, because a delete that is repeated finds them through their parent.
    for path in [*unredirected(row, children), *paths]:
        _erase_rows(path)
        if _is_named_after(os.path.dirname(path), row.own_folder):
            # This also holds Claude Code's notes on that folder.
            tree.remove(os.path.dirname(path))
        if not os.path.isdir(path) or path.endswith(".jsonl"):
            if os.path.isdir(beside := originals(path)[BESIDE]):
                tree.remove(beside)
            for name in (*(path + end for end in COMPRESSED_SUFFIXES), files.partial_path(path)):
                tree.remove(name)
        tree.remove(path)


def _erase_rows(path: str) -> None:
    """Codex and Grok keep a second copy of a conversation's text, for their searches."""
    if rollout := ROLLOUT.fullmatch(path):
        for database in glob.glob(f"{glob.escape(rollout['home'])}/*_*.sqlite"):
            databases.erase(database, rollout["id"])
    elif session := GROK_SESSION.fullmatch(path):
        databases.erase(f"{session['sessions']}/session_search.sqlite", session["id"])
        prompts = Path(path).with_name("prompt_history.jsonl")
        with suppress(FileNotFoundError), files.open_regular(prompts) as reader:
            others = [line for line in reader if session["id"].encode() not in line]
            with files.replacing(prompts) as writer:
                writer.writelines(others)


def _matches(patterns: list[str]) -> list[str]:
    """Return the paths that match, or that would if their files had not been compressed.

    A `*` can stand for a folder for each session, and expanding it takes time in proportion to
    all of them. So a transcript's glob is skipped if a worker has reported where that file is.
    """
    known = [ESCAPED.sub(r"\1", one) for one in patterns if "*" not in ESCAPED.sub("", one)]
    found: list[str] = []
    for pattern in patterns:
        if not pattern.endswith(".jsonl"):
            found += glob.iglob(pattern)
        elif "/*/" not in pattern or not fnmatch.filter(known, pattern):
            for suffix in ("", *COMPRESSED_SUFFIXES):
                found += (path.removesuffix(suffix) for path in glob.iglob(pattern + suffix))
            # A cleanup may have left only the folder beside the transcript.
            found += (f"{path}.jsonl" for path in glob.iglob(pattern.removesuffix(".jsonl")))
    return list(dict.fromkeys(found))


def _restored_paths(folder: Folder, row: SessionRow) -> list[str]:
    lists = folder.session_files(row.number).glob(f"{COPIES}/*/{RESTORED}")
    return [os.fsdecode(path) for one in lists for path in one.read_bytes().split(b"\0")[:-1]]


def _is_named_after(project: str, own_folder: str | None) -> bool:
    """True if a CLI made this folder for the session's own one, whose whole path it encodes."""
    if own_folder is None:
        return False
    names = _letters(own_folder), _letters(os.path.realpath(own_folder))
    return _letters(unquote(os.path.basename(project))) in names


def _letters(path: str) -> str:
    return "".join(char for char in path if char.isascii() and char.isalnum())
