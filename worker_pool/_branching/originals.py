"""Finds a conversation that a CLI made in the operator's home, and reads the turns of its copy."""

import glob
import json
import os
import re
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from worker_pool._agents.grok import MESSAGES, SUMMARY, UPDATES
from worker_pool._agents.kind import Kind
from worker_pool._branching import grok
from worker_pool._errors import InvalidRequest
from worker_pool._ipc.protocol import HISTORY, Bookmark
from worker_pool._isolation.operator_files import Operator
from worker_pool._isolation.paths import is_within
from worker_pool._records import replace
from worker_pool._store.homes import JOURNAL
from worker_pool._store.tables import Values
from worker_pool._system import files, interpreter
from worker_pool._system.tree import Tree

ID = re.compile(r"[A-Za-z0-9][\w-]{0,99}", re.ASCII)


def find(kind: Kind, operator: Operator, conversation: str | Path) -> Bookmark:
    """Return the bookmark of the original.

    A `str` may come from a stranger, so it must lead into the CLI's own folder. A `Path` need not.
    """
    assert kind.home.transcripts
    place, pattern = kind.home.transcripts.folder, kind.home.transcripts.pattern
    folder, name = os.path.realpath(operator.path(place)), str(conversation)
    if isinstance(conversation, str) and ID.fullmatch(name):
        found = glob.glob(f"{glob.escape(folder)}/{pattern.format(name)}", recursive=True)
        if not found:
            raise InvalidRequest(f"there is no conversation {name!r} in {folder}")
        path = os.path.realpath(max(found, key=os.path.getmtime))
    else:
        path = os.path.realpath(operator.expand(name))
        if isinstance(conversation, str) and not is_within(path, folder):
            raise InvalidRequest(f"{name!r} is neither a conversation's id nor a file in {folder}")
    if kind.name == "grok":
        return _grok_original(path if os.path.isdir(path) else os.path.dirname(path))
    if not files.is_regular(path):
        raise InvalidRequest(f"{path} does not exist, or is no transcript")
    (found_id,) = _read("id", kind.format, path)
    return Bookmark(kind.name, found_id["id"], "", path)


def read_copy(session: Tree, kind: Kind, copy: Bookmark) -> tuple[list[Values], Bookmark]:
    """Return a row for each turn of the copy, and the bookmark at its end."""
    if kind.name == "grok":
        place = f"{JOURNAL}/{copy.conversation}.jsonl"
        with session.replacing(place) as journal:
            for row in grok.journal_rows(session, copy):
                journal.write(json.dumps(row).encode() + b"\n")
        copy = replace(copy, path=f"{session.root}/{place}")
    *rows, end = _read("turns", kind.format, copy.path or "")
    return rows, replace(copy, offset=end["offset"], check=end["check"])


def _read(what: str, format: str, path: str) -> list[Values]:
    """Have another process read the transcript, since the host does not import `bridge`."""
    command = [*interpreter.command("worker_pool._worker.read_original"), what, format, path]
    pipes: Values = {"stdin": DEVNULL, "stdout": PIPE, "stderr": DEVNULL}
    rows = []
    with Popen(command, cwd="/", env=interpreter.environment(), **pipes) as reader:
        assert reader.stdout
        for line in reader.stdout:  # If this raises, the pipe closes, which ends the reader.
            files.raise_if_cancelled()
            rows.append(json.loads(line))
    if reader.returncode or not rows:
        raise OSError(f"the process that read {path} ended with code {reader.returncode}")
    if "problem" in rows[-1]:
        raise InvalidRequest(rows[-1]["problem"])
    return rows


def _grok_original(folder: str) -> Bookmark:
    names, id = (SUMMARY, MESSAGES, UPDATES), os.path.basename(folder)
    if not (ID.fullmatch(id) and all(files.is_regular(f"{folder}/{name}") for name in names)):
        raise InvalidRequest(f"{folder} holds no transcript of Grok's: it needs {', '.join(names)}")
    return Bookmark("grok", id, "", settings={HISTORY: folder})
