"""An agent saves an answer before it sends it, and a kill or a fault may come between the two."""

import itertools
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import bridge
from bridge.tail import parse_row
from worker_pool._ipc.protocol import Bookmark
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.drivers.acp.journal import Journal

RESPONSE = {"id": 3, "result": {"stopReason": "end_turn"}}
ENDINGS = {
    "killed": [],
    "cancelled": [{"id": 3, "result": {"stopReason": "cancelled"}}],
    "failed": [{"id": 3, "error": {"code": -32603, "message": "No space left on device"}}],
}
PROMPT, ANSWER, OLD_ANSWER = ("prompt", "Why?"), ("answer", "Just because."), ("answer", "Hello.")
NARRATION, SUMMARY = ("narration", "Let me see."), ("summary", "They talked.")
HOOK, TASK, REPORT = ("hook", "Go on."), ("task", "It ended."), ("answer", "The task ended.")


def write_grok(folder, messages):
    kinds = {
        "prompt": {"type": "user"},
        "kept prompt": {"type": "user"},
        "summary": {"type": "user", "synthetic_reason": "compaction_meta"},
        "hook": {"type": "user", "synthetic_reason": "system_reminder"},
        "task": {"type": "user", "synthetic_reason": "task_completed"},
        "narration": {"type": "assistant", "tool_calls": [{}]},
        "answer": {"type": "assistant"},
    }
    rows, indexes = [], itertools.count()
    for kind, text in messages:
        index = {"prompt_index": next(indexes)} if kind in ("prompt", "task") else {}
        rows.append(json.dumps(kinds[kind] | index | {"content": text}) + "\n")
    (folder / "chat_history.jsonl").write_text("".join(rows))
    return folder


def write_hermes(folder, messages):
    """Like Hermes, give every message a new id at each write."""
    kinds = {
        "prompt": ("user", None, None),
        "summary": ("assistant", "stop", None),  # Hermes has merged it into an old answer.
        "narration": ("assistant", "stop", "[{}]"),  # Some providers say "stop" of a call.
        "cut off": ("assistant", "length", None),
        "answer": ("assistant", "stop", None),
    }
    with closing(sqlite3.connect(path := folder / "state.db")) as db, db:
        db.executescript("""
            CREATE TABLE IF NOT EXISTS sessions (
                id, source, started_at, ended_at, end_reason, parent_session_id);
            CREATE TABLE IF NOT EXISTS messages (
                id INTEGER PRIMARY KEY AUTOINCREMENT, session_id, active,
                role, finish_reason, tool_calls, content);
            DELETE FROM messages;
        """)
        rows = [(*kinds[kind], text) for kind, text in messages]
        db.executemany("INSERT INTO messages VALUES (NULL, 's', 1, ?, ?, ?, ?)", rows)
    return path


def write_opencode(folder, messages):
    kinds = {
        "prompt": {"role": "user"},
        "hook": {"role": "user"},
        "summary": {"role": "assistant", "finish": "stop", "summary": True},
        "narration": {"role": "assistant", "finish": "stop"},
        "answer": {"role": "assistant", "finish": "stop"},
    }
    (path := folder / "opencode.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE message (id, session_id, time_created, data)")
        db.execute("CREATE TABLE part (id INTEGER PRIMARY KEY, message_id, data)")
        for id, (kind, text) in enumerate(messages):
            db.execute(
                "INSERT INTO message VALUES (?, 's', ?, ?)", [str(id), id, json.dumps(kinds[kind])]
            )
            parts = [{"type": "text", "text": text, "synthetic": kind == "hook"}]
            for part in parts + [{"type": "tool"}] * (kind == "narration"):
                db.execute("INSERT INTO part VALUES (NULL, ?, ?)", [str(id), json.dumps(part)])
    return path


WRITERS = {"grok": write_grok, "hermes": write_hermes, "opencode": write_opencode}


def chunk(text, message=1):
    content = {"type": "text", "text": text}
    update = {"sessionUpdate": "agent_message_chunk", "content": content, "messageId": message}
    params = {"sessionId": "s", "update": update, "_meta": {"streamStartMs": message}}
    return {"method": "session/update", "params": params}


def began(id):
    return {"method": "queue", "params": {"sessionId": "s", "runningPromptId": id}}


def whole_turn(id, text, stop="end_turn"):
    """Return Grok's output for a turn, without the response that a prompt would get."""
    end = {"sessionUpdate": "turn_completed", "prompt_id": id, "stop_reason": stop}
    return [began(id), chunk(text), {"method": "end", "params": {"sessionId": "s", "update": end}}]


class CutOffTurn:
    """A conversation whose history holds `before` when the turn begins."""

    def __init__(self, name, folder, before):
        self._name, self._folder, self._driver = name, folder, driver_class(name)
        self._location = str(WRITERS[name](folder, before))
        self._journal = Journal(str(folder / "journal.jsonl"))
        Path(self._journal.output_copy).parent.mkdir()
        self.recorder = self._driver.recorder_type("s", self._journal.append)
        self.recorder.history = self._driver.history_type("s", self._location)

    def prompt(self, *, compaction=False):
        list(self.recorder.begin(self.recorder.prompt_row("key", "Why?", 3, compaction=compaction)))
        return self

    def read(self, messages):
        for message in messages:
            list(self.recorder.take(message))
        return self

    def recover(self, saved, output=(), key="key"):
        """Return the journal's replies after two recoveries, of which the second adds nothing."""
        WRITERS[self._name](self._folder, saved)
        Path(self._journal.output_copy).write_text("".join(json.dumps(m) + "\n" for m in output))
        path, settings = self._journal.path, {"history": self._location}
        for _ in range(2):
            bookmark = Bookmark(self._name, "s", "", path, settings=settings)
            self._driver.complete_transcript(bookmark, key)
        return [turn.text for turn in bridge.read_turns(path, "acp") if turn.text]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("streamed", ["", "Just", "Just because.", "Let me see."])
def test_a_saved_answer_is_the_reply_however_much_of_it_was_sent(name, ending, streamed, tmp_path):
    before = [PROMPT, OLD_ANSWER]
    turn = CutOffTurn(name, tmp_path, before).prompt()
    output = [chunk(streamed), *ENDINGS[ending]]
    assert turn.recover([*before, PROMPT, NARRATION, ANSWER], output) == ["Just because."]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("before", "saved"),
    [
        ([], [PROMPT, ANSWER]),
        ([PROMPT, ANSWER], [PROMPT, ANSWER] * 2),
        ([PROMPT, OLD_ANSWER] * 3, [SUMMARY, PROMPT, ANSWER]),
    ],
    ids=["first turn", "same answer again", "compacted"],
)
def test_a_new_answer_is_told_from_the_one_before(name, before, saved, tmp_path):
    assert CutOffTurn(name, tmp_path, before).prompt().recover(saved) == ["Just because."]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("added", "streamed"),
    [([], ""), ([PROMPT], "Hello."), ([PROMPT, NARRATION], "Let me see.")],
    ids=["prompt not saved", "begins as the last answer", "narration"],
)
def test_an_unfinished_turn_gets_no_reply(name, ending, added, streamed, tmp_path):
    before = [PROMPT, OLD_ANSWER]
    turn = CutOffTurn(name, tmp_path, before).prompt()
    assert turn.recover(before + added, [chunk(streamed), *ENDINGS[ending]]) == []


@pytest.mark.parametrize("name", ["grok", "hermes"])
@pytest.mark.parametrize(
    "saved",
    [[PROMPT, ANSWER, PROMPT, OLD_ANSWER], [PROMPT, ANSWER, PROMPT, SUMMARY, NARRATION]],
    ids=["last prompts dropped", "compacted in the turn"],
)
def test_a_rewritten_history_repeats_no_answer(name, saved, tmp_path):
    before = [PROMPT, ANSWER, PROMPT, OLD_ANSWER, PROMPT]
    assert CutOffTurn(name, tmp_path, before).prompt().recover(saved) == []


def test_the_same_answer_again_is_found_after_hermes_has_compacted_in_the_turn(tmp_path):
    turn = CutOffTurn("hermes", tmp_path, [PROMPT, ANSWER] * 3).prompt()
    assert turn.recover([SUMMARY, PROMPT, ANSWER]) == ["Just because."]


def compacted_by_grok(summary):
    return [("kept prompt", "Why?"), ("summary", summary), HOOK]


@pytest.mark.parametrize("before", [[PROMPT], [PROMPT, ANSWER, PROMPT], compacted_by_grok("Once.")])
@pytest.mark.parametrize("has_answered", [False, True])
def test_the_same_answer_again_is_found_after_grok_has_compacted_in_the_turn(
    before, has_answered, tmp_path
):
    turn = CutOffTurn("grok", tmp_path, [*before, ANSWER]).prompt()
    saved = [*compacted_by_grok("Again."), ANSWER] if has_answered else [*before, ANSWER]
    assert turn.recover(saved) == ["Just because."] * has_answered


def test_a_compaction_does_not_take_its_summary_for_an_answer(tmp_path):
    turn = CutOffTurn("hermes", tmp_path, [PROMPT, ANSWER]).prompt(compaction=True)
    turn.recover([PROMPT, SUMMARY])
    assert "They talked." not in (tmp_path / "journal.jsonl").read_text()


@pytest.mark.parametrize(("streamed", "reply"), [("Be", "Be cause."), ("Because.", "Because.")])
def test_an_answer_that_hermes_continued_has_all_its_parts(streamed, reply, tmp_path):
    saved = [PROMPT, ("cut off", "Be"), ("prompt", "[System: Go on.]"), ("answer", "cause.")]
    assert CutOffTurn("hermes", tmp_path, []).prompt().recover(saved, [chunk(streamed)]) == [reply]


@pytest.mark.parametrize("name", ["grok", "opencode"])
@pytest.mark.parametrize("output", [[], [chunk("Just because."), chunk("And al", 2)]])
def test_an_answer_counts_once_though_the_agent_went_on(name, output, tmp_path):
    turn = CutOffTurn(name, tmp_path, []).prompt()
    assert turn.recover([PROMPT, ANSWER, SUMMARY, HOOK], output) == ["Just because."]


def test_an_answer_that_is_only_in_the_output_counts_though_a_later_one_was_cut_off(tmp_path):
    turn = CutOffTurn("hermes", tmp_path, []).prompt()
    assert turn.recover([PROMPT], [chunk("Just because."), chunk("And al", 2)]) == ["Just because."]


def test_a_later_process_does_not_answer_an_old_prompt(tmp_path):
    turn = CutOffTurn("hermes", tmp_path, []).prompt()
    replay_of_a_load = [chunk("Hello."), {"id": 3, "result": {"models": {}}}]
    assert turn.recover([PROMPT], replay_of_a_load, key=None) == []


@pytest.mark.parametrize(
    ("added", "replies"),
    [([TASK, REPORT], []), ([PROMPT, ANSWER, TASK, REPORT], ["Just because."])],
)
def test_the_report_of_a_task_is_not_the_reply_to_a_prompt(added, replies, tmp_path):
    before = [PROMPT, OLD_ANSWER]
    assert CutOffTurn("grok", tmp_path, before).prompt().recover(before + added) == replies


@pytest.mark.parametrize(("added", "replies"), [([TASK], []), ([TASK, REPORT], [REPORT[1]])])
def test_a_report_is_delivered_if_it_was_saved(added, replies, tmp_path):
    before = [PROMPT, OLD_ANSWER, TASK, REPORT]
    turn = CutOffTurn("grok", tmp_path, before).read([began("report")])
    assert turn.recover(before + added, key=None) == replies


@pytest.mark.parametrize("read", range(7))
def test_reports_in_the_output_are_delivered_once_wherever_the_worker_stopped(read, tmp_path):
    saved = [TASK, ("answer", "One."), TASK, ("answer", "Two.")]
    output = whole_turn("first", "One.") + whole_turn("second", "Two.")
    turn = CutOffTurn("grok", tmp_path, saved).read(output[:read])
    assert turn.recover(saved, output, key=None) == ["One.", "Two."]


def test_a_report_that_ran_ahead_of_a_prompt_is_delivered_with_its_reply(tmp_path):
    output = whole_turn("report", REPORT[1]) + whole_turn("key", ANSWER[1])
    turn = CutOffTurn("grok", tmp_path, []).prompt().read(output[:1])
    assert turn.recover([TASK, REPORT, PROMPT, ANSWER], output) == [REPORT[1], ANSWER[1]]


def test_a_report_that_ran_after_a_prompt_is_delivered_after_its_reply(tmp_path):
    output = [*whole_turn("key", ANSWER[1]), RESPONSE, *whole_turn("report", REPORT[1])]
    turn = CutOffTurn("grok", tmp_path, []).prompt()
    assert turn.recover([PROMPT, ANSWER, TASK, REPORT], output) == [ANSWER[1], REPORT[1]]


def test_an_unread_report_leaves_the_open_turn_its_answer(tmp_path):
    read = [began("key"), chunk(ANSWER[1]), chunk("And al", 2)]
    output = [*read, *whole_turn("key", "", "cancelled")[2:], *ENDINGS["cancelled"]]
    output += whole_turn("report", REPORT[1])
    turn = CutOffTurn("grok", tmp_path, []).prompt().read(read)
    assert turn.recover([PROMPT, ANSWER, HOOK, TASK, REPORT], output) == [ANSWER[1], REPORT[1]]


def test_a_saved_report_is_delivered_though_its_turn_was_cancelled(tmp_path):
    output = whole_turn("report", "The", "cancelled")
    turn = CutOffTurn("grok", tmp_path, []).read(output[:1])
    assert turn.recover([TASK, REPORT], output, key=None) == [REPORT[1]]


def test_a_report_that_was_saved_before_the_worker_read_its_start_is_delivered(tmp_path):
    output = whole_turn("report", REPORT[1])[:2]
    turn = CutOffTurn("grok", tmp_path, [TASK, REPORT]).read(output)
    assert turn.recover([TASK, REPORT], output, key=None) == [REPORT[1]]


@pytest.mark.parametrize("written", [1, 2])
@pytest.mark.parametrize(("added", "replies"), [([], []), ([TASK, REPORT], [REPORT[1]])])
def test_an_unfinished_report_that_no_worker_read_is_delivered_if_it_was_saved(
    written, added, replies, tmp_path
):
    before, first = [TASK, ("answer", "One.")], whole_turn("first", "One.")
    turn = CutOffTurn("grok", tmp_path, before).read(first)
    output = first + whole_turn("second", REPORT[1])[:written]
    assert turn.recover(before + added, output, key=None) == ["One.", *replies]


def test_a_cancelled_report_does_not_take_the_answer_of_the_prompt_that_ran_next(tmp_path):
    output = [*whole_turn("report", "The", "cancelled"), *whole_turn("key", ANSWER[1]), RESPONSE]
    turn = CutOffTurn("grok", tmp_path, []).prompt().read(output[:1])
    assert turn.recover([TASK, ANSWER], output) == [ANSWER[1]]


@pytest.mark.parametrize("name", ["grok", "opencode"])
def test_a_turn_that_ended_with_an_empty_message_is_not_repeated(name, tmp_path):
    before = [PROMPT, OLD_ANSWER, HOOK, ("answer", "")]
    assert CutOffTurn(name, tmp_path, before).prompt().recover(before) == []


def test_a_prompt_that_still_waits_does_not_take_a_report_that_was_compacted(tmp_path):
    turn = CutOffTurn("grok", tmp_path, [PROMPT, ANSWER]).prompt().read([began("report")])
    assert turn.recover([PROMPT, SUMMARY, REPORT], [began("report")]) == []


@pytest.mark.parametrize("name", ["grok", "opencode"])
@pytest.mark.parametrize("sent", range(3))
def test_every_answer_of_a_turn_is_in_its_reply(name, sent, tmp_path):
    saved = [PROMPT, OLD_ANSWER, PROMPT, ANSWER, SUMMARY, HOOK, ("answer", "That is all.")]
    output = [chunk("Just because."), chunk("That", 2)][:sent]
    turn = CutOffTurn(name, tmp_path, saved[:2]).prompt()
    assert turn.recover(saved, output) == ["Just because.\n\nThat is all."]


def test_an_earlier_answer_is_not_repeated_if_grok_failed_to_save_the_prompt(tmp_path):
    turn = CutOffTurn("grok", tmp_path, [PROMPT, OLD_ANSWER]).prompt()
    assert turn.recover([PROMPT, OLD_ANSWER, ANSWER]) == ["Just because."]


@pytest.mark.parametrize("name", ["grok", "opencode"])
def test_an_answer_is_not_narration_of_a_tool_call_in_a_later_message(name, tmp_path):
    """A hook makes Grok go on, and OpenCode goes on after its summary, which is message 2."""
    saved = [PROMPT, ANSWER, SUMMARY]
    call = {"sessionUpdate": "tool_call", "toolCallId": "1"}
    params = {"sessionId": "s", "update": call, "_meta": {"streamStartMs": 3}}
    output = [
        chunk("Just because."),
        *[chunk("They talked.", 2)] * (name == "opencode"),
        {"method": "session/update", "params": params},
        chunk("Done.", 4),
        RESPONSE,
    ]
    turn = CutOffTurn(name, tmp_path, saved).prompt().read(output)
    assert turn.recover(saved, key=None) == ["Just because.\n\nDone."]


def test_a_recovery_needs_no_room_on_the_disk_for_an_answer_that_the_journal_has(tmp_path):
    output = [chunk("Just because."), chunk("And al", 2)]
    turn = CutOffTurn("grok", tmp_path, []).prompt().read(output)
    journal = (tmp_path / "journal.jsonl").read_text()
    assert turn.recover([PROMPT, ANSWER, HOOK], output) == ["Just because."]
    assert (tmp_path / "journal.jsonl").read_text() == journal


@pytest.mark.parametrize("prompted", [True, False])
def test_the_cost_of_groks_last_answers_does_not_grow_with_its_history(
    prompted, tmp_path, monkeypatch
):
    parsed = []
    monkeypatch.setattr(bridge.tail, "parse_row", lambda line: parsed.append(1) or parse_row(line))
    counts = []
    for turns in (200, 2000):
        write_grok(tmp_path, [PROMPT, ANSWER] * turns)
        driver_class("grok").history_type("s", str(tmp_path)).last_answers(prompted=prompted)
        counts.append(len(parsed) - sum(counts))
    assert counts[0] == counts[1] > 0
