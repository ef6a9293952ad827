"""The matcher finds its turn in a transcript with no prompt ids, and copes with a missing one."""

import json

import pytest

from bridge.turns import Outcome
from worker_pool._ipc.protocol import Bookmark, Log
from worker_pool._worker.drivers.base import EndEvent
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.matcher import UNKNOWN_PROMPT, TurnMatcher

NOON = 1_798_200_000
TORN, EXTENSIONS_NOTE = '{"type": "mess\n', '{"type": "custom_message"}\n'


def pi_turn(time, answer):
    asked = {"role": "user", "content": "a prompt"}
    said = {"role": "assistant", "content": [{"type": "text", "text": answer}]}
    messages = [asked, said | {"stopReason": "stop"}] if answer else [asked]
    row = {"type": "message", "id": time, "timestamp": f"2026-12-25T{time}Z"}
    return "".join(json.dumps(row | {"message": message}) + "\n" for message in messages)


def pi_answer(time, text):
    return pi_turn(time, text).splitlines(keepends=True)[1]


def prompted_at_noon(format, path, reports):
    matcher = TurnMatcher(format, Bookmark(format, "id", str(path)), reports.append)
    matcher.expected = ExpectedTurn("key", dispatch_time=NOON)
    return matcher


def texts_of(reports):
    return [report.result.text for report in reports if hasattr(report, "result")]


def recovered(path, transcript):
    path.write_text(transcript)
    reports = []
    matcher = TurnMatcher("pi", Bookmark("pi", "id", str(path)), reports.append)
    matcher.expected = ExpectedTurn("key", dispatch_time=NOON + 0.0004)
    matcher.collect_last()
    return texts_of(reports)


def sent_after_an_end_event(format, path, text, rows, later_rows=""):
    """Return whether each reported turn was prompted, and its text."""
    path.write_text(rows)
    reports = []
    matcher = prompted_at_noon(format, path, reports)
    matcher.conclude(EndEvent("key", Outcome.REPLIED, text), patient=False)
    path.write_text(rows + later_rows)
    matcher.collect_last()
    return [(each.prompted, each.result.text) for each in reports if hasattr(each, "result")]


def test_an_earlier_turn_after_the_cursor_is_not_taken_for_it(tmp_path):
    earlier, path = pi_turn("11:59:59.999", "another's"), tmp_path / "pi.jsonl"
    assert recovered(path, earlier + pi_turn("12:00:00.000", "its own")) == ["its own"]
    assert recovered(path, earlier + pi_turn("12:00:00.000", None)) == []


@pytest.mark.parametrize("format", ["claude", "pi"])
@pytest.mark.parametrize(("time", "replies"), [("12:00:01", ["whole"]), ("11:59:59", [])])
def test_an_answer_after_a_torn_row_is_the_reply_unless_it_is_older_than_the_prompt(
    format, time, replies, tmp_path
):
    content = [{"type": "text", "text": "whole"}]
    said = {"role": "assistant", "id": "m", "content": content}
    row = {
        "claude": {"type": "assistant", "uuid": "u", "message": said | {"stop_reason": "end_turn"}},
        "pi": {"type": "message", "id": "u", "message": said | {"stopReason": "stop"}},
    }[format]
    path, reports = tmp_path / "transcript.jsonl", []
    path.write_text('{"type": "us\n' + json.dumps(row | {"timestamp": f"2026-12-25T{time}Z"}))
    matcher = prompted_at_noon(format, path, reports)
    matcher.collect_last()
    ended = [report for report in reports if hasattr(report, "result")]
    assert [(report.prompted, report.result.text) for report in ended] == [
        (True, text) for text in replies
    ]
    assert matcher.bookmark.incomplete if replies else Log(UNKNOWN_PROMPT) in reports


def test_an_extensions_turn_after_a_torn_row_is_not_a_part_of_the_reply(tmp_path):
    extensions = pi_answer("12:00:01.000", "an extension's")
    asked, answered = pi_turn("12:00:02.000", "its own").splitlines(keepends=True)
    path = tmp_path / "pi.jsonl"
    replies = recovered(path, TORN + EXTENSIONS_NOTE + extensions + asked + answered)
    assert replies == ["an extension's", "its own"]
    assert recovered(path, asked + TORN + answered + extensions) == ["its own", "an extension's"]


def test_an_answer_whose_prompt_is_of_unknown_origin_is_logged(tmp_path):
    path, reports = tmp_path / "pi.jsonl", []
    path.write_text(pi_turn("11:00:00.000", "to an extension, or to a person"))
    TurnMatcher("pi", Bookmark("pi", "id", str(path)), reports.append).collect_last()
    assert reports == [Log(UNKNOWN_PROMPT)]


def test_late_rows_of_a_reported_turn_are_not_sent_as_an_extensions_turn(tmp_path):
    path, reports = tmp_path / "pi.jsonl", []
    matcher = prompted_at_noon("pi", path, reports)
    matcher.conclude(EndEvent("key", Outcome.REPLIED, "late"), patient=False)
    path.write_text(pi_turn("12:00:00.000", "late"))
    matcher.collect()
    assert texts_of(reports) == ["late"]


def test_an_answers_row_that_comes_after_its_turn_was_reported_is_not_sent_again(tmp_path):
    path, reports = tmp_path / "pi.jsonl", []
    path.write_text(pi_turn("12:00:00.000", None))
    matcher = prompted_at_noon("pi", path, reports)
    matcher.conclude(EndEvent("key", Outcome.REPLIED, "late"), patient=False)
    path.write_text(pi_turn("12:00:00.000", "late"))
    matcher.collect_last()
    assert texts_of(reports) == ["late"]


@pytest.mark.parametrize(
    ("rows", "reports"),
    [
        (["Done.", "Done."], ["Done."]),
        (["The build is over. Done."], ["The build is over. Done."]),
        (["Started.", "Done."], ["Started.", "Done."]),
    ],
)
def test_only_the_next_row_with_the_same_text_is_taken_for_a_late_one(rows, reports, tmp_path):
    path, sent = tmp_path / "pi.jsonl", []
    path.write_text(asked := pi_turn("12:00:00.000", None))
    matcher = prompted_at_noon("pi", path, sent)
    matcher.conclude(EndEvent("key", Outcome.REPLIED, "Done."), patient=False)
    path.write_text(asked + "".join(pi_answer(f"12:00:0{n}.500", t) for n, t in enumerate(rows)))
    matcher.collect_last()
    assert texts_of(sent) == ["Done.", *reports]


@pytest.mark.parametrize("has_end_event", [True, False])
def test_a_lost_row_is_not_expected_once_a_later_turn_is_saved(has_end_event, tmp_path):
    path, reports = tmp_path / "pi.jsonl", []
    path.write_text(rows := pi_turn("12:00:00.000", None))
    matcher = TurnMatcher("pi", Bookmark("pi", "id", str(path)), reports.append)
    matcher.expected = ExpectedTurn("first", dispatch_time=NOON)
    matcher.conclude(EndEvent("first", Outcome.REPLIED, "Done."), patient=False)
    path.write_text(rows := rows + pi_turn("12:00:01.000", "Started."))
    matcher.expected = ExpectedTurn("second", dispatch_time=NOON + 1)
    if has_end_event:
        matcher.conclude(EndEvent("second", Outcome.REPLIED, "Started."), patient=False)
    else:
        matcher.collect()
    path.write_text(rows + pi_answer("12:00:02.000", "Done."))
    matcher.collect_last()
    assert texts_of(reports) == ["Done.", "Started.", "Done."]


@pytest.mark.parametrize("before", ["", TORN + EXTENSIONS_NOTE])
def test_an_answer_whose_prompt_row_is_missing_is_sent_once(before, tmp_path):
    rows = before + pi_answer("12:00:01.000", "Done.")
    assert sent_after_an_end_event("pi", tmp_path / "pi.jsonl", "Done.", rows) == [(True, "Done.")]


def test_answers_that_an_extension_asks_for_within_a_turn_join_its_reply(tmp_path):
    answers = [pi_answer("12:00:02.000", "Two."), pi_answer("12:00:03.000", "Three.")]
    rows = EXTENSIONS_NOTE.join([pi_turn("12:00:01.000", "One."), *answers])
    sent = sent_after_an_end_event("pi", tmp_path / "pi.jsonl", "Three.", rows)
    assert sent == [(True, "One.\n\nTwo.\n\nThree.")]


def test_a_report_that_follows_a_whole_late_turn_is_sent_though_its_text_is_the_same(tmp_path):
    late = pi_turn("12:00:01.000", "Done.") + EXTENSIONS_NOTE + pi_answer("12:00:02.000", "Done.")
    sent = sent_after_an_end_event("pi", tmp_path / "pi.jsonl", "Done.", "", late)
    assert sent == [(True, "Done."), (False, "Done.")]


def test_a_tasks_report_is_never_taken_for_the_late_row_of_a_prompt_that_has_an_id(tmp_path):
    asked = {"type": "user", "uuid": "key", "message": {"role": "user", "content": "a prompt"}}
    notified = asked | {"uuid": "task", "origin": {"kind": "task-notification"}}
    said = {"id": "m", "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    answered = {"type": "assistant", "uuid": "u", "message": said}
    first, *later = (json.dumps(row) + "\n" for row in (asked, notified, answered))
    sent = sent_after_an_end_event(
        "claude", tmp_path / "rows.jsonl", "Done.", first, "".join(later)
    )
    assert sent == [(True, "Done."), (False, "Done.")]


def test_a_transcript_that_never_came_is_waited_for_again_only_once_it_exists(tmp_path):
    path, reports = tmp_path / "pi.jsonl", []
    matcher = TurnMatcher("pi", Bookmark("pi", "id", str(path)), reports.append)

    def concludes(key, *, patient=True):
        matcher.expected = ExpectedTurn(key, dispatch_time=NOON)
        return matcher.conclude(EndEvent(key, Outcome.REPLIED, f"the {key}"), patient=patient)

    assert not concludes("first")
    assert concludes("first", patient=False)
    assert concludes("second")
    path.touch()
    assert not concludes("third")
    assert texts_of(reports) == [
        "the first",
        "the second",
    ]
