"""The copy of a Hermes conversation holds every column of its messages, whatever their types."""

import sqlite3
from contextlib import closing

from worker_pool._worker.drivers.acp.hermes_history import HermesHistory

SCHEMA = """
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, source, started_at, ended_at, end_reason, parent_session_id, message_count
);
CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, content, active, display_identity BLOB);
"""


def test_a_binary_column_is_copied_and_written_back(tmp_path):
    old, new, copy = (str(tmp_path / name) for name in ("old.db", "new.db", "copy"))
    message = ("Hello", b"\x00\xff")
    with closing(sqlite3.connect(old)) as db, db:
        db.executescript(SCHEMA)
        db.execute("INSERT INTO sessions (id) VALUES ('s')")
        db.execute("INSERT INTO messages VALUES (1, 's', ?, 1, ?)", message)

    assert HermesHistory("s", old, copy).save() is None

    with closing(sqlite3.connect(new)) as db:
        db.executescript(SCHEMA)
        assert HermesHistory("s", new, copy).restore(job=None, last_location=old)
        assert db.execute("SELECT content, display_identity FROM messages").fetchall() == [message]
