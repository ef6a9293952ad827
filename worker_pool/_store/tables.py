"""Reads, writes and deletes all the rows of one session, in whichever tables the schema has.

Nothing here lists the tables or their columns, so a new one can't be forgotten. A table belongs to
sessions if it has a foreign key to `sessions`. A column holds a turn's number if it is called
`turn`, ends in `_turn`, or is in `TURN_COLUMNS`.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from typing import Any

from worker_pool._store import shrinking
from worker_pool._store.schema import MIGRATIONS
from worker_pool._store.store import Db

Values = dict[str, Any]

TURN_COLUMNS = ("turn", "follows", "read_by")
LOCAL_TABLES = ("transcripts",)
"""The tables that hold paths on this machine, which another state folder must not erase."""
PAGES_PER_STEP = 256


@cache
def session_tables() -> dict[str, str]:
    """Return each table's key columns, by its name. A table comes after those that it refers to.

    Asking SQLite takes longer than deleting a small session, so it is asked once.
    """
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("".join(MIGRATIONS))
        rows = db.execute(
            """SELECT name FROM sqlite_schema WHERE type = 'table' AND EXISTS (
                SELECT 1 FROM pragma_foreign_key_list(name) WHERE "table" = 'sessions'
            ) ORDER BY rowid"""
        )
        return {name: _key(db, name) for (name,) in rows}


def turn_ranks(db: Db, session: int) -> dict[int, int]:
    """Number the session's turns from 1, since their numbers mean nothing in another store."""
    rows = db.execute("SELECT number FROM turns WHERE session = ? ORDER BY number", (session,))
    return {number: rank for rank, (number,) in enumerate(rows, start=1)}


def renumbered(table: str, values: Values, new_number: Callable[[int], int]) -> Values:
    """Return the row with every turn's number replaced. Zero and NULL stand for no turn."""
    return {
        column: new_number(value) if _holds_turn(table, column) and value else value
        for column, value in values.items()
    }


def read_rows(db: Db, session: int, rank: Callable[[int], int]) -> Iterator[tuple[str, Values]]:
    for table, key in session_tables().items():
        if table in LOCAL_TABLES:
            continue
        query = f"SELECT * FROM {table} WHERE session = ? ORDER BY {key}"
        for row in db.execute(query, (session,)):
            values = dict(row)
            del values["session"]
            if table != "turns":
                values.pop("number", None)  # It only gives the order, and the next store sets it.
            yield table, renumbered(table, values, rank)


def reserve_turn_numbers(db: Db, count: int) -> int:
    """Return the number after which `count` turn numbers are free, and will stay so."""
    query = "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'turns' RETURNING seq"
    for (last,) in db.execute(query, (count,)).fetchall():
        return int(last) - count
    db.execute("INSERT INTO sqlite_sequence VALUES ('turns', ?)", (count,))
    return 0


def insert_rows(db: Db, session: int, rows: list[tuple[str, Values]]) -> None:
    """Insert the rows. Raise `ValueError` for a table or a column that the schema lacks."""
    tables = set(session_tables()) - set(LOCAL_TABLES)
    columns = {table: column_names(db, table) - {"session"} for table in tables}
    for table, values in rows:
        if not values.keys() <= columns.get(table, set()) or not values:
            raise ValueError("a row does not fit the store's tables")
        names, marks = ", ".join(values), ", ?" * len(values)
        query = f"INSERT INTO {table} (session, {names}) VALUES (?{marks})"
        db.execute(query, (session, *values.values()))


def delete_some_rows(db: Db, session: int, most: int) -> bool:
    """Delete a few of the session's rows, and fewer if they are large, so that no query waits long.

    Return whether any are left. The row in `sessions` goes last.
    """
    enough_pages = shrinking.free_pages(db) + PAGES_PER_STEP
    for table, key in reversed(session_tables().items()):
        query = f"DELETE FROM {table} WHERE ({key}) IN "
        query += f"(SELECT {key} FROM {table} WHERE session = ? LIMIT 1)"
        while db.execute(query, (session,)).rowcount:
            most -= 1
            if not most or shrinking.free_pages(db) >= enough_pages:
                return True
    db.execute("DELETE FROM sessions WHERE number = ?", (session,))
    return False


def column_names(db: Db, table: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def _holds_turn(table: str, column: str) -> bool:
    is_own_number = (table, column) == ("turns", "number")
    return is_own_number or column in TURN_COLUMNS or column.endswith("_turn")


def _key(db: Db, table: str) -> str:
    rows = db.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", (table,))
    return ", ".join(name for (name,) in rows) or "rowid"
