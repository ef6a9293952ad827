"""Puts Grok's own record of a conversation where Grok will look for it, before a resume.

Grok keeps a folder for each conversation, under one that is named after the working folder. That
folder is missing after an import, in a restored backup, and when the working folder has moved.
"""

import json
import os
from urllib.parse import quote

from bridge.tail import parse_row
from worker_pool._ipc.protocol import Bookmark, RunCli
from worker_pool._ipc.transcript_copy import HISTORY
from worker_pool._system import files
from worker_pool._worker.transcripts.restored_paths import note_for_delete

MAX_NAME_BYTES = 255


def location(grok_home: str, cwd: str, session_id: str) -> str | None:
    """Return None if the working folder's path is too long for its name to be known."""
    project = quote(os.fsencode(os.path.abspath(cwd)), safe="")
    if len(project) > MAX_NAME_BYTES:
        return None
    return os.path.join(grok_home, "sessions", project, quote(session_id, safe=""))


def restore(job: RunCli, resume: Bookmark, path: str) -> None:
    """Copy the history to this path, from where it last was or else from the state folder."""
    last = resume.settings.get(HISTORY)
    if os.path.isdir(path) and last in (None, path):
        return
    sources = filter(None, (last, os.path.join(job.transcript_copy, HISTORY)))
    if (source := next(filter(os.path.isdir, sources), None)) is None:
        return
    if os.path.realpath(source) == os.path.realpath(path):
        return
    draft = files.partial_path(path)
    for written in (draft, path):
        note_for_delete(job.transcript_copy, written)
    files.remove(draft)
    files.copy(source, draft)
    _update_summary(os.path.join(draft, "summary.json"), resume.conversation, job.cwd)
    files.remove(path)
    os.rename(draft, path)


def _update_summary(path: str, session_id: str, cwd: str) -> None:
    """An imported conversation has a new id, and Grok goes by the one in this file."""
    if not files.is_regular(path):
        return
    with open(path, "rb") as reader:
        summary = parse_row(reader.read()) or {}
    summary["info"] = {"id": session_id, "cwd": os.path.abspath(cwd)}
    with files.replacing(path) as writer:
        writer.write(json.dumps(summary).encode())
