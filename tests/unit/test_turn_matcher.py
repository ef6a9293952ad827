"""The matcher knows a row by its id, also in a transcript with no keys or with damage.

`tests/simulation/test_results.py` plays these cases at random.
"""

import json

import pytest

from bridge.formats.pi import message_id
from bridge.turns import Outcome
from worker_pool._ipc.protocol import Bookmark, ResultReport
from worker_pool._worker.drivers.base import EndEvent
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.matcher import TurnMatcher

NOON = 1_798_200_000
TORN, EXTENSIONS_NOTE = '{"type": "mess\n', '{"type": "custom_message"}\n'


def pi_row(time, **message):
    row = {"type": "message", "id": time, "timestamp": f"2026-12-25T{time}Z"}
    return json.dumps(row | {"message": message | {"timestamp": time}}) + "\n"


def asked(time):
    return pi_row(time, role="user", content="a prompt")


def answered(time, text):
    content = [{"type": "text", "text": text}]
    return pi_row(time, role="assistant", content=content, stopReason="stop")


def end_of(text, *rows):
    ids = [message_id(json.loads(row)["message"]) for row in rows]
    return EndEvent("key", Outcome.REPLIED, text, row_ids=ids, answer_ids=ids)


class Reading:
    def __init__(self, path, format="pi"):
        self.path, self._format, self._reports = path, format, []
        self.matcher = TurnMatcher(format, Bookmark(format, "id", str(path)), self._reports.append)

    def prompted(self, key="key"):
        self.matcher.expected = ExpectedTurn(key, dispatch_time=NOON + 0.0004)
        return self

    def write(self, *rows):
        with self.path.open("a") as file:
            file.writelines(rows)
        return self

    def by_another_worker(self):
        self.matcher = TurnMatcher(self._format, self.matcher.bookmark, self._reports.append)
        return self

    def all_sent(self):
        """Return whether each result was prompted, and its text."""
        self.matcher.collect_last()
        results = [one for one in self._reports if isinstance(one, ResultReport)]
        return [(one.prompted, one.result.text) for one in results]


@pytest.fixture
def pi(tmp_path):
    return Reading(tmp_path / "pi.jsonl")


@pytest.mark.parametrize("own", [[], ["its own"]])
def test_a_turn_from_before_the_dispatch_is_not_taken_for_the_reply(pi, own):
    pi.write(asked("11:59:59.998"), answered("11:59:59.999", "another's"), asked("12:00:00.000"))
    pi.write(*(answered("12:00:00.001", text) for text in own))
    assert pi.prompted().all_sent() == [(False, "another's"), *((True, text) for text in own)]


@pytest.mark.parametrize("format", ["claude", "pi"])
@pytest.mark.parametrize(("time", "is_reply"), [("12:00:01", True), ("11:59:59", False)])
def test_an_answer_after_a_torn_row_is_the_reply_unless_it_is_older_than_the_prompt(
    format, time, is_reply, tmp_path
):
    said = {"id": "m", "content": [{"type": "text", "text": "whole"}], "stop_reason": "end_turn"}
    row = {"type": "assistant", "uuid": "u", "message": said, "timestamp": f"2026-12-25T{time}Z"}
    reading = Reading(tmp_path / "transcript.jsonl", format).prompted()
    reading.write(TORN, json.dumps(row) if format == "claude" else answered(time, "whole"))
    assert reading.all_sent() == [(is_reply, "whole")]
    assert reading.matcher.bookmark.incomplete == is_reply


def test_an_answer_after_a_torn_prompt_and_an_extensions_message_is_the_reply(pi):
    pi.write(TORN, EXTENSIONS_NOTE, answered("12:00:01", "its own"))
    assert pi.prompted().all_sent() == [(True, "its own")]


def test_a_prompt_is_an_extensions_in_a_recovery_and_a_persons_at_a_resume(pi):
    pi.write(asked("11:00:00"), answered("11:00:01", "to an extension"))
    assert pi.all_sent() == [(False, "to an extension")]
    pi.write(asked("11:00:02"), answered("11:00:03", "to a person"))
    pi.by_another_worker().matcher.catch_up()
    assert pi.all_sent() == [(False, "to an extension")]


@pytest.mark.parametrize("rows_in_time", [0, 1])
def test_a_late_row_is_not_sent_by_any_worker_and_a_report_with_its_text_is(pi, rows_in_time):
    rows = [asked("12:00:01"), answered("12:00:02", "Done.")]
    pi.write(*rows[:rows_in_time]).prompted()
    pi.matcher.conclude(end_of("Done.", *rows), patient=False)
    pi.write(*rows[rows_in_time:], EXTENSIONS_NOTE, answered("12:00:03", "Done."))
    assert pi.by_another_worker().all_sent() == [(True, "Done."), (False, "Done.")]
    assert not pi.matcher.bookmark.late_rows


def test_a_report_is_not_taken_for_a_row_that_never_came(pi):
    rows = [asked("12:00:01"), answered("12:00:02", "Done.")]
    pi.write(rows[0]).prompted().matcher.conclude(end_of("Done.", *rows), patient=False)
    assert pi.write(answered("12:00:03", "Done.")).all_sent() == [(True, "Done."), (False, "Done.")]


def test_a_turn_has_the_rows_that_its_event_names_and_no_later_ones(pi):
    rows = [asked("12:00:01"), answered("12:00:02", "Yes"), answered("12:00:03", "Yes")]
    pi.write(*rows, answered("12:00:04", "Yes")).prompted()
    assert pi.matcher.conclude(end_of("as the event has it", *rows), patient=True)
    assert pi.all_sent() == [(True, "Yes\n\nYes"), (False, "Yes")]


def test_a_transcript_with_a_new_header_repeats_no_part_of_a_reply(pi):
    rows = [asked("12:00:01"), answered("12:00:02", "One."), answered("12:00:03", "Two.")]
    assert pi.write(*rows).prompted().all_sent() == [(True, "One.\n\nTwo.")]
    pi.path.write_text('{"type": "session"}\n' + "".join(rows))
    assert pi.by_another_worker().all_sent() == [(True, "One.\n\nTwo.")]


def test_a_transcript_that_never_came_is_waited_for_again_only_once_it_exists(pi):
    def concludes(key, *, patient=True):
        end = EndEvent(key, Outcome.REPLIED, f"the {key}", row_ids=[key], answer_ids=[key])
        return pi.prompted(key).matcher.conclude(end, patient=patient)

    assert not concludes("first")
    assert concludes("first", patient=False)
    assert concludes("second")
    pi.path.touch()
    assert not concludes("third")
    assert pi.all_sent() == [(True, "the first"), (True, "the second")]


def test_narration_does_not_stand_in_for_an_answer_that_was_torn(tmp_path):
    def row(kind, **fields):
        return json.dumps({"type": "event_msg", "payload": {"type": kind, **fields}}) + "\n"

    codex = Reading(tmp_path / "rollout.jsonl", "codex").prompted()
    codex.write(row("task_started", turn_id="1"), row("user_message", message="?", client_id="key"))
    codex.write(row("agent_message", message="Let me look.", phase="commentary"))
    assert codex.write(TORN, row("task_complete", turn_id="1")).all_sent() == [(True, "")]


def test_a_part_in_the_middle_of_a_long_turn_needs_no_id_in_the_end_event(pi):
    call = pi_row("12:00:03", role="assistant", content=[], stopReason="toolUse")
    first, last = asked("12:00:01"), [asked("12:00:04"), answered("12:00:05", "Done")]
    pi.prompted().write(first, asked("12:00:02"), call, *last)
    assert pi.matcher.conclude(end_of("Done", first, *last), patient=True)
    assert pi.by_another_worker().all_sent() == [(True, "Done")]
