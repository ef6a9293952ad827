"""The copy of an agent's own history, in the cases that are slow to bring about on a real agent."""

import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from worker_pool._worker.drivers.acp.hermes_history import HermesHistory
from worker_pool._worker.drivers.acp.history import HistoryKeeper

SCHEMA = """
CREATE TABLE sessions (
    id PRIMARY KEY, source, started_at, ended_at, end_reason, parent_session_id, message_count,
    model, model_config, system_prompt, billing_provider, billing_base_url
);
CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id, content, active DEFAULT 1);
"""


class HermesHome:
    """A folder with the parts of Hermes's database that the pool uses."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.path = folder / "state.db"
        self.job = SimpleNamespace(env={"HERMES_HOME": str(folder)}, args=[])
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(SCHEMA)

    def run(self, query, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            return db.execute(query, values).fetchall()

    def add(self, text):
        self.run("INSERT OR IGNORE INTO sessions (id) VALUES ('s')")
        self.run("INSERT INTO messages (session_id, content) VALUES ('s', ?)", text)

    @property
    def context(self):
        return [text for (text,) in self.run("SELECT content FROM messages WHERE active")]


@pytest.fixture
def start(tmp_path):
    """Return a function that opens the conversation in a home, as one run of the agent does."""
    settings = {}

    def start(home):
        keeper = HistoryKeeper(HermesHistory, home.job, str(tmp_path / "copy"), settings)
        keeper.prepare("s")
        keeper.follow("s")
        return keeper

    return start


def test_a_copy_is_appended_to_and_follows_a_compaction_and_a_torn_line(tmp_path, start):
    home, copy = HermesHome(tmp_path / "a"), tmp_path / "copy/messages.jsonl"
    home.add("one")
    start(home).save()
    inode = copy.stat().st_ino
    home.add("two")
    (keeper := start(home)).save()
    assert (copy.stat().st_ino, copy.read_text().count("\n")) == (inode, 2)

    home.run("UPDATE messages SET active = 0 WHERE content = 'one'")
    home.add("three")
    keeper.save()
    copy.write_text(copy.read_text() + '{"id": 4, "cont')
    home.add("four")
    start(home).save()
    assert start(other := HermesHome(tmp_path / "b")).missing is None
    assert other.context == ["two", "three", "four"]


def test_a_home_that_the_session_comes_back_to_gets_the_turns_since(tmp_path, start):
    first, second = HermesHome(tmp_path / "a"), HermesHome(tmp_path / "b")
    for home, text in [(first, "one"), (second, "two"), (first, "three")]:
        keeper = start(home)
        home.add(text)
        assert keeper.save() == []
    assert first.context == ["one", "two", "three"]


def test_a_copy_that_missed_a_turn_is_logged_once_and_reported_when_it_is_restored(tmp_path, start):
    home = HermesHome(tmp_path / "a")
    home.add("one")
    (keeper := start(home)).save()
    home.path.write_text("This is no database.")
    assert [len(keeper.save()), len(keeper.save())] == [1, 0]
    assert "lacks a turn" in start(other := HermesHome(tmp_path / "b")).missing
    assert other.context == ["one"]


@pytest.mark.parametrize(
    ("args", "active", "folder"),
    [
        ([], "", "."),
        ([], "work\r\n", "profiles/work"),
        (["--profile=work"], "", "profiles/work"),
        (["-p", "default"], "work", "."),
    ],
)
def test_hermes_has_a_database_for_each_profile(tmp_path, args, active, folder):
    job = HermesHome(root := tmp_path / "hermes").job
    HermesHome(root / "profiles/work")
    (root / "active_profile").write_text(active)
    job.args = args
    assert Path(HermesHistory.locate(job, "s")) == root / folder / "state.db"
