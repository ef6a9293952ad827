"""What is pasted into an adopted terminal, and how its screen and transcript are read."""

import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker_pool._ipc.protocol import Bookmark
from worker_pool._worker.terminal.reader import ChatTurnReader, PastedPrompt
from worker_pool._worker.terminal.screen import PROMPT_SIGN, input_box
from worker_pool._worker.terminal.text import Fingerprint, escape_prompt
from worker_pool._worker.transcripts.follower import at_end

RULE = "\x1b[38;5;244m" + "─" * 40
TRICKY = [*"!/@\\ \n\r\x03\x9b\u200b\u200d\ufe0f。a", "\x1b[201~", "exit", "/a.png"]


@pytest.mark.parametrize(
    "prompt", ["hello!", "a/b me@example.org", "  indented\n\tcode", "exit now", "1️⃣ 👩‍💻 می‌خواهم"]
)
def test_ordinary_text_is_pasted_as_it_is(prompt):
    assert escape_prompt(prompt) == prompt + " "


@pytest.mark.parametrize(
    ("prompt", "pasted"),
    [
        ("\n /cost", "\\\n /cost "),
        ("\ufeff:wq\r\n", "\\:wq "),
        ("a\r\nb\x03", "a\nb␃ "),
        ('@"my file" \u200b@b', '\\@"my file" \\@b '),
        ('"/a b.PNG" /c.gif', '"/a b.PNG" . /c.gif . '),
        ("https://example.org/a.png", "https://example.org/a.png "),
        ("\u200b \u2060", ""),
    ],
)
def test_what_the_ui_would_act_on_is_escaped(prompt, pasted):
    assert escape_prompt(prompt) == pasted


@given(st.lists(st.sampled_from(TRICKY) | st.characters(codec="utf-8")).map("".join))
def test_no_prompt_becomes_a_key_a_command_or_a_mention(prompt):
    text = escape_prompt(prompt)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]|\A\s*[!/]|(\A|\s)@\S|\\\Z", text)
    assert text.strip() != "exit"


@pytest.mark.parametrize(
    ("box", "is_ours"),
    [
        ("word " * 10 + "\n" + "word " * 10 + "\nend", True),
        ("word " * 12 + "\nend", True),
        ("[Pasted text #7 +1 lines]", True),
        ("[Pasted text #7 +2 lines]", False),
        ("[Pasted text #7 +1 lines] and", False),
        ("my " + "word " * 20 + "\nend", False),
        ("word " * 20 + "\nend and", False),
        ("word " * 20, False),
        ("", False),
    ],
)
def test_a_paste_is_known_in_the_box_unless_something_is_added(box, is_ours):
    assert Fingerprint.of("word " * 20 + "\nend ").fills(box) is is_ours


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        ([f"\x1b[39m{PROMPT_SIGN}\x1b[7m \x1b[0m"], ""),
        ([f"{PROMPT_SIGN}\x1b[7mO\x1b[0;2m\x1b[39mnce fixed, send a message"], ""),
        ([f"{PROMPT_SIGN}\x1b[2mTry this"], ""),
        ([f"{PROMPT_SIGN}\x1b[7mh\x1b[0m\x1b[39malf"], "half"),
        ([f"{PROMPT_SIGN}\x1b[38;5;2m/cost"], "/cost"),
        ([PROMPT_SIGN, "  second line"], "\nsecond line"),
        (["  scrolled", "  down"], "scrolled\ndown"),
        (["!\N{NO-BREAK SPACE}"], None),
        ([" Do you want to proceed?", " ❯ 1. Yes"], None),
    ],
)
def test_the_input_box_is_read_without_its_hint(lines, text):
    assert input_box(["● a reply", RULE, *lines, RULE, "  ? for shortcuts"], 2) == text


def test_a_box_without_the_cursor_is_only_a_picture():
    assert input_box([RULE, PROMPT_SIGN, RULE, "[1]+ Stopped", "$"], 4) is None


def test_the_box_takes_no_prompt_while_the_footer_shows_a_turn():
    assert input_box([RULE, PROMPT_SIGN, RULE, "  manual mode on · esc to interrupt"], 1) is None


def row(kind, at=10, **fields):
    return {"type": kind, "timestamp": datetime.fromtimestamp(at, UTC).isoformat(), **fields}


def typed(text, at=10):
    return row("user", at, uuid=f"{text}{at}", promptSource="typed", message={"content": text})


def answered(text):
    message = {"id": text, "content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    return [row("assistant", message=message), row("system", subtype="turn_duration")]


@pytest.fixture
def results(tmp_path):
    """What is reported of these rows, after "ours" was pasted at the time 5."""

    def read(*rows, old=()):
        path, reports = tmp_path / "t.jsonl", []
        path.write_text("".join(json.dumps(row) + "\n" for row in old))
        reader = ChatTurnReader(at_end(Bookmark("claude", "t", str(path))), reports.append)
        reader.pasted = PastedPrompt("key", Fingerprint.of("ours "), 5)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        reader.read()
        return [(report.result.outcome, report.result.text) for report in reports]

    return read


def test_the_same_words_from_before_the_paste_are_not_ours_in_a_replaced_file(results):
    rows = [typed("ours", at=1), *answered("old"), typed("ours"), *answered("new")]
    assert results(*rows, old=[typed("gone")]) == [("replied", "new")]


def test_our_turn_is_found_again_in_a_file_that_is_rewritten_during_it(tmp_path):
    path, reports = tmp_path / "t.jsonl", []
    reader = ChatTurnReader(Bookmark("claude", "t", str(path)), reports.append)
    reader.pasted = PastedPrompt("key", Fingerprint.of("ours "), 5)
    false_start = row("assistant", message={"id": "taken back", "content": "Let me"})
    for rows in [typed("ours"), false_start], [typed("ours"), *answered("whole")]:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        reader.read()
    assert [(report.key, report.result.text) for report in reports] == [("key", "whole")]


def test_the_persons_turns_around_ours_are_passed_over(results):
    theirs = [typed("theirs"), *answered("private")]
    repeated = [typed("ours", at=11), *answered("again")]
    found = results(*theirs, typed("ours"), *answered("public"), *repeated)
    assert found == [("replied", "public")]


def test_a_prompt_that_is_merged_into_a_turn_owns_its_reply(results):
    merged = row("attachment", attachment={"type": "queued_command", "prompt": "ours"})
    assert results(typed("theirs"), merged, *answered("both")) == [("replied", "both")]


def test_a_turn_that_the_person_takes_back_gets_no_later_answer(results):
    assert results(typed("ours"), typed("theirs"), *answered("private")) == [("interrupted", "")]
