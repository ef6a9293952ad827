"""Notices a row that is not as the pool writes it, so that it harms no other session.

SQLite lets any column hold any type, and its own check looks only at the file's structure.
"""

import math
import sqlite3
from contextlib import closing
from functools import cache, partial
from typing import Any

from worker_pool._errors import StoreError
from worker_pool._store.schema import MIGRATIONS

WRONG_SHAPE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    sqlite3.Error,
)
"""What reading such a row raises."""
TYPES = {"INTEGER": (int,), "REAL": (float, int), "TEXT": (str,), "BLOB": (bytes,)}
"""In a `RETURNING` clause, SQLite gives a whole number in a `REAL` column as an integer."""

decode_text = partial(str, encoding="utf-8", errors="replace")
"""A connection's `text_factory`. By default one damaged text fails every query that returns it."""


def error(session_id: str) -> StoreError:
    problem = f"session {session_id!r} is damaged in the store"
    return StoreError(f"{problem}: delete it, or restore a backup")


def has_wrong_type(row: sqlite3.Row) -> bool:
    """Check a whole row of `sessions`."""
    return not all(map(isinstance, row, _session_types().values())) or math.inf in row


def salvaged(row: sqlite3.Row, keep: tuple[str, ...]) -> dict[str, Any]:
    """Return a row of `sessions` that is blank, but for those of these columns that are sound."""
    return {
        name: row[name] if name in keep and isinstance(row[name], types) else types[0]()
        for name, types in _session_types().items()
    }


@cache
def _session_types() -> dict[str, tuple[type, ...]]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("".join(MIGRATIONS))
        columns = db.execute(
            "SELECT name, type, [notnull] OR pk FROM pragma_table_info('sessions')"
        )
        return {
            name: TYPES[kind] if is_required else (type(None), *TYPES[kind])
            for name, kind, is_required in columns
        }
