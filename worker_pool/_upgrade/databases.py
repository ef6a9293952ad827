"""Takes one conversation out of a database that a CLI kept for all of them."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from worker_pool._agents import hermes
from worker_pool._system import files

log = logging.getLogger("worker_pool")

Db = sqlite3.Connection
BUSY_TIMEOUT_S = 5
MAX_VACUUMED_BYTES = 64 * 1024 * 1024
COLUMNS_WITH_AN_ID = """
    SELECT tables.name, columns.name
    FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND tables.sql NOT LIKE 'CREATE VIRTUAL%' AND (
        columns.name IN ('thread_id', 'session_id', 'aggregate_id', 'origin_session')
        OR (columns.name = 'id' AND tables.name IN ('threads', 'sessions', 'session'))
    ) ORDER BY columns.name = 'id', tables.rowid DESC
"""
PARENT_COLUMNS = {"sessions": "parent_session_id", "session": "parent_id"}
HERMES_TABLES = """
    CREATE TABLE sessions (id TEXT PRIMARY KEY, source TEXT NOT NULL, parent_session_id TEXT,
        started_at REAL NOT NULL, message_count INTEGER DEFAULT 0, ended_at REAL, end_reason TEXT,
        model TEXT, model_config TEXT, system_prompt TEXT, billing_provider TEXT,
        billing_base_url TEXT);
    CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL,
        role TEXT NOT NULL, content TEXT, timestamp REAL NOT NULL,
        active INTEGER NOT NULL DEFAULT 1);
"""
"""These have what the driver uses before a start. Hermes adds the rest when it opens the file."""


def hermes_messages(path: str, id: str) -> list[dict[str, Any]]:
    """Return the messages in a conversation's context, under whichever id it has by now."""
    if not files.is_regular(path):
        return []
    with _opened(path) as db:
        db.row_factory = sqlite3.Row
        query = f"SELECT * FROM messages WHERE session_id = ({hermes.LATEST_ID}) AND active"
        return [dict(row) for row in db.execute(f"{query} ORDER BY id", [id])]


def write_hermes(path: Path, id: str, messages: list[dict[str, Any]]) -> None:
    with _new(path) as db:
        db.executescript(HERMES_TABLES)
        known = {"session_id", "role", "content", "timestamp", "active"}
        columns = ["id", "source", "started_at", "message_count"]
        _insert(db, "sessions", columns, [[id, "acp", time.time(), len(messages)]])
        for message in messages:
            values = {name: value for name, value in message.items() if value and name != "id"}
            values = (
                {"timestamp": 0, "content": message.get("content")} | values | {"session_id": id}
            )
            for name in values.keys() - known:
                db.execute(f"ALTER TABLE messages ADD COLUMN {_quoted(name)}")
                known.add(name)
            _insert(db, "messages", list(values), [list(values.values())])


def copy_opencode(source: str, path: Path, id: str) -> None:
    """Write a database that has only this conversation, its subagents' and its project."""
    with _opened(source) as old, _new(path) as new:
        old.execute("BEGIN")
        schema = "SELECT name, type, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'"
        objects = old.execute(schema).fetchall()
        for _, _, sql in objects:
            new.execute(sql)
        ids = _with_descendants(old, id)
        conditions = {
            table: (f"{column} = ?", ids) for table, column in old.execute(COLUMNS_WITH_AN_ID)
        }
        conditions["project"] = "id = (SELECT project_id FROM session WHERE id = ?)", [id]
        conditions |= {
            name: ("?", ["1"])
            for name, kind, _ in objects
            if kind == "table" and "migration" in name
        }
        for table, (condition, values) in conditions.items():
            for value in values:
                rows = old.execute(f"SELECT * FROM {_quoted(table)} WHERE {condition}", [value])
                _insert(new, table, [column[0] for column in rows.description], rows)


def erase(path: str, id: str) -> None:
    """Erase a conversation. A failure is only logged, so that no session is undeletable."""
    if not files.is_regular(path):
        return
    try:
        with _opened(path) as db:
            db.executescript("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
            ids = [[one] for one in _with_descendants(db, id)]
            for table, column in db.execute(COLUMNS_WITH_AN_ID).fetchall():
                if (table, column) != ("sessions", "thread_id"):
                    db.executemany(f"DELETE FROM {_quoted(table)} WHERE {column} = ?", ids)
            if changed := db.total_changes:
                _purge_search_indexes(db)
            db.commit()
            if changed and os.path.getsize(path) <= MAX_VACUUMED_BYTES:
                db.execute("VACUUM")  # The CLI leaves the rows that it rewrote in unused space.
            if changed:
                # The log still has the old pages. Waiting to empty it would hold up a live CLI.
                db.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
    except OSError as error:
        log.warning("%s may still hold the deleted conversation %s: %s", path, id, error)


def _purge_search_indexes(db: Db) -> None:
    query = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%fts5%'"
    for name in [_quoted(name) for (name,) in db.execute(query)]:
        db.execute(f"INSERT INTO {name} ({name}) VALUES ('optimize')")


def _with_descendants(db: Db, id: str) -> list[str]:
    ids = [id]
    for table, column in PARENT_COLUMNS.items():
        if db.execute(
            "SELECT 1 FROM pragma_table_info(?) WHERE name = ?", (table, column)
        ).fetchone():
            for parent in ids:
                children = db.execute(f"SELECT id FROM {table} WHERE {column} = ?", [parent])
                ids += [child for (child,) in children if child not in ids]
    return ids


def _insert(db: Db, table: str, columns: list[str], rows: Iterable[Any]) -> None:
    names, marks = ", ".join(map(_quoted, columns)), ", ".join("?" * len(columns))
    db.executemany(f"INSERT INTO {_quoted(table)} ({names}) VALUES ({marks})", rows)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _opened(path: str | Path, mode: str = "rw") -> Iterator[Db]:
    address = f"{Path(path).absolute().as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=BUSY_TIMEOUT_S)) as db:
            yield db
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None


@contextmanager
def _new(path: Path) -> Iterator[Db]:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with _opened(path, "rwc") as db, db:
        db.execute("PRAGMA synchronous = OFF")  # The whole home is synced before it is used.
        yield db
