"""Each rule of the storm's audit passes on sound evidence, and fails on a planted fault."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from scripts.experiments.chaos.audit import audit
from scripts.experiments.chaos.evidence import Evidence
from scripts.experiments.chaos.journal import StormFolder


class Record:
    """Writes what a storm on Claude Code leaves behind, with a second between entries."""

    def __init__(self, path):
        self.folder, self.now, self.turns, self.context = StormFolder(path), 0, {}, {}

    def note(self, what, **facts):
        self.now += 1
        self.folder.note(what, **facts | {"at": self.now})

    def about(self, id, what, **facts):
        session = self.turns[id]
        address = {"session_id": session, "route": f"to-{session}", "metadata": id}
        self.note(what, turn_id=id, **address | facts)

    def write(self, session, place, text):
        path = self.folder.state_dir / "sessions" / session / place
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a") as file:
            file.write(text + "\n")

    def ask(self, session, tool=None, **order):
        self.turns[id := f"t{len(self.turns)}"] = session
        fields = {"tool": tool, "needs_approval": tool != "host"} if tool else {}
        self.note("asked", turn_id=id, session_id=session, **fields | order)
        saw = self.context[session] = [*self.context.get(session, []), id]
        self.note("model read", marks=saw)
        self.note("request", saw=saw, fresh=[id], answer=None if tool else "echo")
        self.say(session, type="user", message={"content": "{{id:" + id + "}}"})
        return id

    def say(self, session, **row):
        self.write(session, "home/.claude/projects/work/one.jsonl", json.dumps(row))

    def reply(self, id, context_lost=False):
        session = self.turns[id]
        self.note("request", saw=self.context[session], fresh=[], answer="echo")
        self.say(session, message={"content": "echo", "stop_reason": "end_turn"})
        self.about(id, "offered", part=0, text="echo", fate="posts", replaces=None)
        reply = {"outcome": "replied", "text": "echo", "error": None, "merged_into": None}
        for what in ("ended", "stored"):
            self.about(id, what, host=1, statuses=["sent"], context_lost=context_lost, **reply)
        return id

    def fail(self, id, error):
        reply = {"outcome": "interrupted", "text": "", "error": error, "merged_into": None}
        for what in ("ended", "stored"):
            self.about(id, what, host=1, statuses=[], context_lost=False, **reply)

    def turn(self, session, **facts):
        return self.reply(self.ask(session), **facts)

    def blow(self, kind, **facts):
        self.note("blow", kind=kind, began=self.now, **facts)

    def branch(self, do, turn, **order):
        self.note("ordered", do=do, session_id=self.turns[turn], turn_id=turn, number=0, **order)
        self.note("done", number=0)

    def faults(self):
        return [f"{kind}: {detail}" for kind, detail in audit(Evidence("claude", self.folder))]


@pytest.fixture
def record(tmp_path):
    record = Record(tmp_path)
    yield record
    os.close(record.folder.journal_fd)


def assert_finds(record, fault):
    faults = record.faults()
    assert [fault in one for one in faults] == ([True] if fault else []), faults


@pytest.mark.parametrize(
    ("tool", "events", "fault"),
    [
        ("host", "call", None),
        ("host", "call, call", "rerun: t0 ran its tool 2 times"),
        ("host", "call for another", "misdirected: t0 was called to"),
        ("host", "", "decision: t0 went on without its tool"),
        ("host", "killed host", None),
        ("shell", "ask, yes, command", None),
        ("shell", "ask, yes, command, command", "rerun: t0 ran its tool 2 times"),
        ("shell", "ask, command", "decision: t0 was allowed its tool"),
        ("shell", "ask, yes, killed host", "decision: t0 went on without its tool"),
        ("guarded", "ask, no", None),
        ("guarded", "ask, no, call", "decision: t0 was allowed its tool"),
        ("guarded", "ask, post, no, post says yes", "decision: t0 was allowed its tool"),
        ("guarded", "ask, post, post, no", "duplicate: t0 had its request posted again"),
        ("guarded", "ask and expire", None),
        ("guarded", "ask, killed host", "decision: t0 went on before its request"),
        ("guarded", "ask, killed worker", None),
        ("guarded", "killed host", "decision: t0 went on before its request"),
        ("guarded", "ask, full disk", "decision: t0 went on before its request"),
    ],
)
def test_a_tool_runs_once_and_as_it_was_decided(record, tool, events, fault):
    id = record.ask("s0", tool)
    entries = {
        "call": ("called", {}),
        "call for another": ("called", {"session_id": "s1"}),
        "ask": ("approving", {"expires_at": 1000, "by_button": False}),
        "ask and expire": ("approving", {"expires_at": record.now, "by_button": False}),
        "yes": ("answered", {"allows": True}),
        "no": ("answered", {"allows": False}),
        "post": ("posted", {"redelivered": False}),
        "post says yes": ("post ended", {"allowed": True}),
    }
    for event in filter(None, events.split(", ")):
        if event in entries:
            record.about(id, entries[event][0], **entries[event][1])
        elif event == "command":
            with open(record.folder.commands_run, "a") as file:
                print(id, file=file)
        else:
            record.blow(event)
    record.reply(id)
    assert_finds(record, fault)


@pytest.mark.parametrize(("restarts", "fault"), [(False, None), (True, "t0 went on without")])
def test_a_killed_relay_explains_failed_calls_only_until_the_next_start(record, restarts, fault):
    record.note("state", session_id="s0", state="starting")
    record.blow("killed cli")
    if restarts:
        record.note("state", session_id="s0", state="starting")
    record.reply(record.ask("s0", "host"))
    assert_finds(record, fault)


@pytest.mark.parametrize("place", ["a request", "a file", "a file's name"])
@pytest.mark.parametrize(
    ("whose", "fault"),
    [
        ("t0", None),
        ("t1", "is s2's, and holds ['t1']"),
        ("t2", "is s2's, and holds ['t2']"),
    ],
    ids=["its parent's up to the fork", "its parent's after the fork", "another session's"],
)
def test_a_fork_holds_no_marker_but_those_it_was_given(record, place, whose, fault):
    first, _, _ = record.turn("s0"), record.turn("s0"), record.turn("s1")
    record.branch("fork", first, id="s2")
    record.context["s2"] = [first]
    own = record.turn("s2")
    if place == "a request":
        record.note("model read", marks=[whose, own])
    elif place == "a file":
        record.write("s2", "tmp/notes", f"echo: {record.turns[whose]} #{whose}#")
    else:
        record.write("s2", f"inbox/file-of-{whose}.txt", "")
    assert_finds(record, fault)


def test_a_fork_that_has_had_no_prompt_is_not_taken_for_its_parent(record):
    record.branch("fork", record.turn("s0"), id="s1")
    sessions = record.folder.state_dir / "sessions"
    shutil.copytree(sessions / "s0", sessions / "2")
    with closing(sqlite3.connect(record.folder.state_dir / "pool.db")) as db:
        db.execute("CREATE TABLE sessions AS SELECT 2 AS number, 's1' AS id")
    assert record.faults() == []


def test_a_fork_must_see_its_parents_turns(record):
    record.branch("fork", record.turn("s0"), id="s1")
    record.turn("s1")
    assert_finds(record, "loss: t1 ran without ['t0']")


@pytest.mark.parametrize(
    ("left", "fault"),
    [(1, None), (0, "loss: t2 ran without ['t0']"), (2, "t2 ran with ['t1'], which were rewound")],
)
def test_a_rewind_forgets_its_turn_and_no_earlier_one(record, left, fault):
    record.turn("s0")
    record.branch("rewind", record.turn("s0"))
    del record.context["s0"][left:]
    record.turn("s0")
    assert_finds(record, fault)


@pytest.mark.parametrize(
    ("blow", "during", "losses", "fault"),
    [
        ("full disk", "s0", 1, None),
        ("full disk", "s0", 2, "loss: t2 lost its conversation's context, with no cause"),
        ("full disk", "s1", 1, "loss: t1 lost its conversation's context, with no cause"),
        ("killed worker", "s0", 1, "loss: t1 lost its conversation's context, with no cause"),
    ],
)
def test_each_lost_context_needs_a_cause_of_its_own(record, blow, during, losses, fault):
    id = record.ask(during)
    record.blow(blow)
    record.reply(id)
    for _ in range(losses):
        record.turn("s0", context_lost=True)
    assert_finds(record, fault)


@pytest.mark.parametrize(
    ("error", "blow", "session", "is_explained"),
    [
        ("crashed", "killed worker", "s0", True),
        ("crashed", "killed worker", "s1", False),
        ("crashed", "killed host", None, False),
        ("crashed", "redeploy by SIGTERM", None, False),
        ("shutdown", "redeploy by close", None, True),
        ("shutdown", "redeploy by SIGTERM", None, False),
        ("start_failed", "no descriptors", None, True),
        ("start_failed", "paused worker", "s0", False),
        ("timeout", "killed cli", "s0", False),
    ],
)
def test_a_turn_that_does_not_finish_needs_a_blow_that_explains_it(
    record, error, blow, session, is_explained
):
    id = record.ask("s0")
    record.blow(blow, session_id=session)
    record.fail(id, error)
    assert_finds(record, None if is_explained else f"loss: t0 ended with {error}, and no blow")


@pytest.mark.parametrize(("when_busy", "fault"), [("steer", None), ("queue", "no blow explains")])
def test_a_kill_just_before_a_prompt_explains_only_a_steers_crash(record, when_busy, fault):
    record.note("state", session_id="s0", state="starting")
    record.blow("killed cli", session_id="s0")
    record.fail(record.ask("s0", when_busy=when_busy), "crashed")
    assert_finds(record, fault)
