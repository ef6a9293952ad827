"""Writes one session's rows and files to an archive. This runs on a thread of its own."""

import json
import tempfile
from typing import IO

from worker_pool._records import record
from worker_pool._store import archive, connection, homes, tables
from worker_pool._store.archive import Manifest, Source
from worker_pool._store.folder import Folder
from worker_pool._store.schema import MIGRATIONS
from worker_pool._store.sessions import SessionRow
from worker_pool._system import files


@record
class RowDump:
    session: tables.Values
    turn_count: int
    other_rows: IO[bytes]
    """A file with no name, which the caller closes."""


def dump_rows(folder: Folder, session: int) -> RowDump:
    """Read the session's rows as they are at one moment."""
    file = tempfile.TemporaryFile(dir=folder.path)  # noqa: SIM115
    with connection.reader(folder) as db:
        db.execute("BEGIN")
        ranks = tables.turn_ranks(db, session)
        for row in tables.read_rows(db, session, ranks.__getitem__):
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
    has_context: bool,
    work_folder: bool,
) -> bool:
    """Return whether the session has context that the archive lacks."""
    loses_context = bool(not has_context and row.bookmark and row.bookmark.offset)
    session = dump.session | {"old_bookmark": None, "shares_home": 0}
    if not has_context:
        session |= {"bookmark": None, "context_lost": session["context_lost"] or loses_context}
        session |= {"hand_over": 1, "cut_due": 0}
    root, has_work_folder = folder.session_files(row.number), row.works_in_own_folder
    sources = [Source(archive.FILES, str(root), homes.CARRIED, homes.left_out(root))]
    if has_work_folder and work_folder:
        sources.append(Source(archive.WORK, folder.cwd(row.number, row.cwd)))
    manifest = Manifest(archive.FORMAT, len(MIGRATIONS), session, dump.turn_count, has_work_folder)
    archive.write(path, manifest, dump.other_rows, sources)
    return loses_context
