"""A deleted row leaves no copy in the store's files, however its pages were rebalanced."""

import random
from contextlib import closing

import pytest

from worker_pool._store.checkpoints import LOG_BYTES, Checkpointer
from worker_pool._store.connection import connect
from worker_pool._store.folder import Folder

OWNERS = 30


@pytest.fixture
def store(tmp_path):
    folder = Folder(tmp_path)
    db = connect(folder)
    with closing(Checkpointer(db, folder.store)) as checkpointer, closing(db):
        db.executescript("PRAGMA synchronous = OFF; CREATE TABLE texts (owner, prompt, reply)")
        yield db, checkpointer


def write_rows_that_grow(db, checkpointer, chance, owners, count):
    for _ in range(count):
        owner = chance.choice(owners)
        prompt = f"<owner {owner}>" * chance.randrange(1, 30)
        newest = db.execute("INSERT INTO texts VALUES (?, ?, '')", (owner, prompt)).lastrowid
        db.execute(
            "UPDATE texts SET reply = replace(hex(zeroblob(?)), '00', '<owner ' || owner || '>')"
            " WHERE rowid = ?",
            (chance.choice([5, 20, 50, 80, 900]), newest - chance.randrange(20)),
        )
        if checkpointer.is_due():
            checkpointer.run()


def test_no_copy_of_a_deleted_row_stays_or_comes_back(store, tmp_path):
    (db, checkpointer), chance = store, random.Random(1)
    write_rows_that_grow(db, checkpointer, chance, range(OWNERS), 2000)
    assert (tmp_path / "pool.db-wal").stat().st_size < 2 * LOG_BYTES
    for owner in range(OWNERS - 5):
        others = "SELECT * FROM texts WHERE owner != ?"
        before = db.execute(others, (owner,)).fetchall()
        db.execute("DELETE FROM texts WHERE owner = ?", (owner,))
        checkpointer.erase_log()
        assert db.execute(others, (owner,)).fetchall() == before
        write_rows_that_grow(db, checkpointer, chance, range(owner + 1, OWNERS), 20)
        files = [path.name for path in tmp_path.iterdir() if mentions(path, owner)]
        assert files == []
    assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"


def mentions(path, owner):
    return f"<owner {owner}>".encode() in path.read_bytes()


def test_the_maps_by_which_the_file_shrinks_are_left_alone(store):
    db, checkpointer = store
    for n in range(4):  # A map can look like a b-tree page if its pages' parents come early.
        db.execute(f"CREATE TABLE t{n} (text)")
    for n in range(1200):
        db.execute(f"INSERT INTO t{n % 4} VALUES (?)", ("x" * 3000,))
    checkpointer.erase_log()
    assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
