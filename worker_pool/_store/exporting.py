"""Writes one session's rows and files to an archive. This runs on a thread of its own."""

import json
import os
import tempfile
from contextlib import closing
from dataclasses import dataclass
from typing import IO

from worker_pool._ipc.transcript_copy import BESIDE, HISTORY
from worker_pool._store import archive, tables, transcript_files
from worker_pool._store.archive import Manifest
from worker_pool._store.connection import connect_reader
from worker_pool._store.folder import Folder
from worker_pool._store.schema import MIGRATIONS
from worker_pool._store.sessions import SessionRow
from worker_pool._system import files


@dataclass(frozen=True)
class RowDump:
    session: tables.Values
    turn_count: int
    other_rows: IO[bytes]
    """A file with no name, which the caller closes."""


def dump_rows(folder: Folder, session: int) -> RowDump:
    """Read the session's rows as they are at one moment."""
    file = tempfile.TemporaryFile(dir=folder.path)  # noqa: SIM115
    with closing(connect_reader(folder)) as db:
        db.execute("BEGIN")
        ranks = tables.turn_ranks(db, session)
        for row in tables.read_rows(db, session, ranks):
            files.raise_if_cancelled()
            file.write(json.dumps(row).encode() + b"\n")
        (own_row,) = db.execute("SELECT * FROM sessions WHERE number = ?", (session,))
    values = tables.renumbered("sessions", dict(own_row), ranks.__getitem__)
    return RowDump(values, len(ranks), file)


def write_archive(
    folder: Folder,
    row: SessionRow,
    dump: RowDump,
    path: str,
    *,
    resumable: bool,
    transcript_suffices: bool,
    work_folder: bool,
) -> bool:
    """Return whether the session has context that the archive lacks."""
    conversation = transcript_files.current_parts(folder, row) if resumable else {}
    has_history = conversation and os.path.isdir(os.path.join(conversation[BESIDE], HISTORY))
    if not (transcript_suffices or has_history):
        conversation = {}
    loses_context = bool(not conversation and row.bookmark and row.bookmark.offset)
    session = dump.session
    if not conversation:
        session = session | {
            "bookmark": None,
            "context_lost": session["context_lost"] or loses_context,
        }
    sources = {f"{archive.CONVERSATION}/{name}": part for name, part in conversation.items()}
    for part in folder.session_files(row.number).glob("*"):
        if part != folder.transcript_copies(row.number):
            sources[f"{archive.FILES}/{part.name}"] = str(part)
    has_work_folder = row.works_in_own_folder
    if has_work_folder and work_folder:
        sources[archive.WORK] = os.path.realpath(row.cwd)
    manifest = Manifest(archive.FORMAT, len(MIGRATIONS), session, dump.turn_count, has_work_folder)
    archive.write(path, manifest, dump.other_rows, sources)
    return loses_context
