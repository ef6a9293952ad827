"""Fills the folder of a new session: from another session's, or from a CLI's own files."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress

from worker_pool._agents.kind import Kind
from worker_pool._branching import cutting, originals
from worker_pool._errors import InvalidRequest
from worker_pool._ipc.protocol import Bookmark
from worker_pool._records import record, replace
from worker_pool._store import archive, branches, connection, homes, importing
from worker_pool._store.branches import Split
from worker_pool._store.folder import Folder
from worker_pool._store.sessions import SessionRow
from worker_pool._store.tables import Values
from worker_pool._store.values import from_json
from worker_pool._system import copying, files
from worker_pool._system.tree import Tree
from worker_pool._upgrade.moving_in import move_in

CONVERSATION = (homes.HOME, homes.JOURNAL)


@record
class Parent:
    """What a fork takes from its parent's rows, as they were at one moment."""

    values: Values
    split: Split
    attached: list[str]
    """The places of the files that came with the kept turns."""


def copy_rows(folder: Folder, parent: int, at: str | None, fork: int) -> Parent:
    attached: list[str] = []

    def noting_files(rows: Iterable[tuple[str, Values]]) -> Iterator[tuple[str, Values]]:
        for table, values in rows:
            for file in from_json(values.get("files")) or ():
                paths = filter(None, (file["relative_path"], file.get("picture_path")))
                attached.extend(f"{homes.INBOX}/{path}" for path in paths)
            yield table, values

    with connection.reader(folder) as db:
        db.execute("BEGIN")
        query = "SELECT * FROM sessions WHERE number = ? AND NOT closed"
        if (row := db.execute(query, (parent,)).fetchone()) is None:
            raise InvalidRequest("the session was closed meanwhile")
        split = branches.split(db, parent, branches.fork_point(db, parent, at), keeps_turn=True)
        _write_rows(folder, fork, noting_files(branches.rows_for_fork(db, parent, split.kept)))
    return Parent(dict(row), split, attached)


def copy_home(folder: Folder, parent: int, fork: int) -> None:
    """Copy all that the parent's agent has in its home, as an export does."""
    with Tree(root := folder.session_files(parent)) as source, _tree(folder, fork) as target:
        for name in CONVERSATION:
            copying.copy(source, name, target, name, homes.left_out(root))


def copy_conversation(
    folder: Folder, parent: int, bookmark: Bookmark | None, fork: int
) -> Bookmark | None:
    """Leave only the conversation up to the bookmark in the fork's home, or else nothing."""
    with _tree(folder, fork) as target:
        for name in CONVERSATION:
            target.remove(name)
        with suppress(FileNotFoundError), Tree(folder.session_files(parent)) as source:
            return bookmark and cutting.copy(source, bookmark, target)
    return None


def copy_files(folder: Folder, parent: SessionRow, attached: list[str], fork: SessionRow) -> None:
    if os.path.isdir(root := folder.session_files(parent.number)):
        with Tree(root) as source, _tree(folder, fork.number) as target:
            for place in (homes.RECORD, *attached):
                copying.copy(source, place, target, place)
    work, cwd = importing.work_folder(folder, fork), folder.cwd(parent.number, parent.cwd)
    if work and os.path.isdir(cwd):
        os.makedirs(work, 0o700, exist_ok=True)
        with Tree(cwd) as source, Tree(work) as target:
            copying.copy(source, "", target, "")
    _sync(folder, fork)


def copy_original(
    folder: Folder, kind: Kind, original: Bookmark, row: SessionRow
) -> tuple[Bookmark, int, int]:
    """Copy a CLI's conversation. Return its bookmark, and how many turns and answers it has."""
    cwd, session = folder.cwd(row.number, row.cwd), folder.session_files(row.number)
    os.makedirs(cwd, 0o700, exist_ok=True)
    copy = move_in(folder, replace(row, bookmark=original, cwd=cwd, own_folder=None), [], session)
    with Tree(session) as tree:
        turns, copy = originals.read_copy(tree, kind, copy)
    answers = [_message(turn) for turn in turns if turn["text"]]
    rows = [("turns", turn) for turn in turns]
    rows += [("messages", one | {"handle": n}) for n, one in enumerate(answers, start=1)]
    _write_rows(folder, row.number, rows)
    _sync(folder, row)
    return copy, len(turns), len(answers)


def _message(turn: Values) -> Values:
    """An answer counts as sent, which puts it in the history and keeps it from the sink."""
    values = {"turn": turn["number"], "follows": turn["number"], "text": turn["text"]}
    values |= {"kind": "reply", "final": 0, "part": 1, "parts": 1, "key": str(uuid.uuid4())}
    return values | {"status": "sent", "settled_at": turn["submitted_at"]}


def _write_rows(folder: Folder, session: int, rows: Iterable[tuple[str, Values]]) -> None:
    with _tree(folder, session) as tree, tree.create(archive.ROWS, durable=False) as file:
        for row in rows:
            file.write(json.dumps(row).encode() + b"\n")


def _tree(folder: Folder, session: int) -> Tree:
    folder.session_files(session).mkdir(0o700, parents=True, exist_ok=True)
    return Tree(folder.session_files(session))


def _sync(folder: Folder, row: SessionRow) -> None:
    for root in filter(None, (folder.session_path(row.number), row.own_folder)):
        if os.path.isdir(root):
            with Tree(root) as tree:
                tree.sync()
            files.sync_folder(os.path.dirname(root))
