"""The steps of an import that write to the state folder.

The session's row is added first, and is marked as being erased until the last step. If the host
is killed in between, the next pool erases all that the import has written.
"""

import os
from collections.abc import Generator
from pathlib import Path
from typing import IO

from worker_pool import _json
from worker_pool._errors import InvalidRequest
from worker_pool._ipc.protocol import Bookmark
from worker_pool._records import record, replace
from worker_pool._store import archive, bookmarks, homes, sessions, tables
from worker_pool._store.archive import Manifest
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import NewSession, SessionRow
from worker_pool._store.store import Db
from worker_pool._store.tables import Values
from worker_pool._store.values import from_json
from worker_pool._system import files, tree

ROWS_PER_BATCH = 200
BATCH_BYTES = 1024 * 1024
MAX_ROW_BYTES = 128 * 1024 * 1024
JSON_COLUMNS = (
    *("metadata", "options", "file", "files", "usage", "retirement"),
    *("error", "last_error", "steps"),
)


@record
class PendingImport:
    manifest: Manifest
    session: int
    turns_after: int
    has_files: bool = False
    """True if a prompt came with files, which its transcript names by their old paths."""

    def turn_number(self, rank: int) -> int:
        if not 0 < rank <= self.manifest.turn_count:
            raise ValueError("a row names a turn that it lacks")
        return self.turns_after + rank


def begin(db: Db, folder: Folder, new: NewSession) -> SessionRow:
    return sessions.close(db, sessions.create(db, new, folder.has_files).number, erasing=True)


def reserve_turns(db: Db, session: int, manifest: Manifest) -> PendingImport:
    return PendingImport(manifest, session, tables.reserve_turn_numbers(db, manifest.turn_count))


def work_folder(folder: Folder, row: SessionRow) -> str | None:
    """Return where the new session's copy of a working folder goes, if it is to have one."""
    return row.own_folder or (folder.cwd(row.number, row.cwd) if row.cwd == homes.WORK else None)


def extract(folder: Folder, path: str, row: SessionRow, old_copy: str) -> None:
    """`old_copy` is the place for the conversation of an archive that has no home."""
    root = folder.session_files(row.number)
    targets = {f"{archive.FILES}/{name}": (root, name) for name in homes.CARRIED}
    targets[archive.ROWS] = root, archive.ROWS
    if old_copy:
        targets[archive.CONVERSATION] = root, old_copy
    if work := work_folder(folder, row):
        targets[archive.WORK] = Path(work), ""
    for written, _ in targets.values():
        written.mkdir(0o700, parents=True, exist_ok=True)
    archive.extract(path, targets)
    if not all(os.path.exists(root / name) for name in (archive.ROWS, old_copy)):
        raise archive.damaged(path, "a part of it is missing")
    for parent in {written.parent for written, _ in targets.values()}:
        files.sync_folder(parent)


def row_batches(
    folder: Folder, pending: PendingImport
) -> Generator[list[tuple[str, Values]], None, None]:
    """Yield the extracted rows, with their new turn numbers, and then remove their file."""
    path, batch, size = folder.session_files(pending.session) / archive.ROWS, [], 0
    with open(path, "rb") as file:
        while line := _read_row(file):
            table, values = _json.loads(line)
            _check_json_sizes(values)
            _check_file_paths(values)
            batch.append((table, tables.renumbered(table, values, pending.turn_number)))
            size += len(line)
            if len(batch) == ROWS_PER_BATCH or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    yield batch
    path.unlink()


def move_into(source: str, target: str) -> None:
    """Move the unpacked working folder's contents into a folder that the caller chose."""
    names = os.listdir(source)
    if taken := [name for name in names if os.path.lexists(os.path.join(target, name))]:
        raise InvalidRequest(f"the cwd {target} has a {taken[0]!r} already: use an empty folder")
    for name in names:
        os.rename(os.path.join(source, name), os.path.join(target, name))
    os.rmdir(source)
    files.sync_folder(target)


def finish(
    db: Db, folder: Folder, pending: PendingImport, new: NewSession, *, chose_cwd: bool
) -> SessionRow:
    """Give the session's row the archive's values, which ends its erasure."""
    values = tables.renumbered("sessions", pending.manifest.session, pending.turn_number)
    _check_json_sizes(values)
    bookmark = bookmarks.from_column(values["bookmark"])
    if bookmark and bookmark.folder is None:  # Its paths are the source's, which may still exist.
        settings = {key: value for key, value in bookmark.settings.items() if key != "history"}
        bookmark = replace(bookmark, path=None, pattern="", settings=settings)
    elif bookmark and not _stays_inside(bookmark):
        raise ValueError("its transcript is outside its folder")
    if bookmark and pending.has_files:
        inbox = folder.inbox(pending.session)
        values["note_for_model"] = f"[The files that were attached earlier are now in {inbox}.]"
    old_cwd = new.cwd if pending.manifest.store_format < 3 else values.get("old_cwd")
    values |= {
        "number": pending.session,
        "id": new.id,
        "cwd": new.cwd,
        "route": new.route,
        "own_folder": new.own_folder,
        "bookmark": bookmarks.to_column(bookmark),
        "pane": None,
        "live": 0,
        "erasing": 0,
        "copy_due": 0,
        "old_bookmark": None,
        "shares_home": 0,
        "old_cwd": old_cwd
        if old_cwd == new.cwd == values["cwd"] != new.own_folder and not chose_cwd
        else None,
    }
    if not values.keys() <= tables.column_names(db, "sessions"):
        raise ValueError("its session does not fit the store's table")
    # The source may have sent these since, so the sink must be told that each may be a repeat.
    db.execute("UPDATE outbox SET offered = 1 WHERE session = ?", (pending.session,))
    changes = ", ".join(f"{column} = ?" for column in values)
    return sessions.update(db, pending.session, changes, *values.values())


def without_posts(rows: list[tuple[str, Values]]) -> list[tuple[str, Values]]:
    """With no id on the platform, a copy can't edit or recall what its original has posted."""
    return [
        (table, values | {"route": None, "platform_id": None} if table == "messages" else values)
        for table, values in rows
        if table != "previews"
    ]


def _stays_inside(bookmark: Bookmark) -> bool:
    moved = bookmark.moved_to("/session")
    paths = [moved.pattern, *filter(None, [moved.path, moved.settings.get("history")])]
    return all(path.startswith("/session/") and "/../" not in path for path in paths)


def _read_row(file: IO[bytes]) -> bytes:
    """Measure the line before reading it, so that an endless one takes no memory."""
    start = file.tell()
    while (piece := file.readline(BATCH_BYTES)) and not piece.endswith(b"\n"):
        if file.tell() - start > MAX_ROW_BYTES:
            raise ValueError("a row is too long")
    size = file.tell() - start
    file.seek(start)
    return file.read(size)


def _check_json_sizes(values: Values) -> None:
    if any(len(values.get(column) or "") > _json.MAX_CHARS for column in JSON_COLUMNS):
        raise ValueError("a value is too long")


def _check_file_paths(values: Values) -> None:
    """Refuse a row that names a file outside the session's folder, which the pool would send."""
    saved = [from_json(values.get("file")), *(from_json(values.get("files")) or ())]
    for file in filter(None, saved):
        tree.split(file["relative_path"])
