"""Decides each turn's result once, from the transcript's rows and the CLI's end event.

The rule: a row belongs to one result, and is known by its id, never by its text.

- An end event names its rows, and they are its turn. The rows give the text. If one that holds an
  answer does not come in time, the event gives the text.
- The bookmark moves past the rows of each result, and names those that have not come yet, so that
  whoever reads them later passes over them.
- Rows that no event ends, as after a kill, belong to the prompt whose key they have. In a format
  with no such keys they all belong to the open prompt, which is written only between turns. Any
  others are an unprompted turn.

A live worker writes each result in the `ResultLog`, so no recovery decides it a second time.
"""

import copy
import os
import time
from collections import deque
from collections.abc import Callable

from bridge.formats import FORMATS
from bridge.tail import Cursor
from bridge.turns import Outcome, ParsedTurn
from worker_pool._ipc.protocol import Bookmark, FromWorker, Log, ResultReport
from worker_pool._records import replace
from worker_pool._system.processes import OUT_OF_RESOURCES
from worker_pool._worker.drivers.base import EndEvent
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.follower import TranscriptFollower, is_reportable_unprompted
from worker_pool._worker.transcripts.results import apply_end, join, result_of

SEARCH_EVERY_S = 0.1
"""How often the folders are searched for a moved transcript while a row is late."""
REMEMBERED_TURNS = 8


class TurnMatcher:
    def __init__(
        self, format: str, bookmark: Bookmark, report: Callable[[FromWorker], None]
    ) -> None:
        self.expected: ExpectedTurn | None = None
        self._format = FORMATS[format]
        self._follower = TranscriptFollower(format, bookmark)
        self._report = report
        self._logged: set[str] = set()
        self._searched_at = time.monotonic()
        self._gave_up_on_rows = False
        """True once an end event has been concluded without the rows that it promised."""
        self._awaiting_event: deque[set[str]] = deque(maxlen=REMEMBERED_TURNS)
        """The row ids of each result that was decided before its end event, which may yet come."""

    @property
    def bookmark(self) -> Bookmark:
        return self._follower.bookmark

    @property
    def has_transcript(self) -> bool:
        return self._follower.transcript is not None

    @property
    def has_open_turn(self) -> bool:
        return self._follower.open_turn is not None

    # Turns that an event ends.

    def conclude(self, end: EndEvent, *, patient: bool) -> bool:
        """Report the turn that this event ends.

        While `patient`, return False instead if the rows that the event promises are not on disk.
        """
        self._read(search=False)
        if self._comes_too_late(end):
            if self._parts_of(rest := EndEvent(None, end.outcome, row_ids=end.row_ids)):
                self._conclude(rest)  # The model went on after the turn was decided.
            return True
        if not self._has_rows_for(end):
            if not patient or time.monotonic() >= self._searched_at + SEARCH_EVERY_S:
                self._read(search=True)
            # A CLI that seems to keep no transcript at all is waited for only once.
            may_come = self.has_transcript or not self._gave_up_on_rows
            if patient and may_come and not self._has_rows_for(end):
                return False
        self._conclude(end)
        return True

    def foresee(self, end: EndEvent) -> list[ResultReport]:
        """Return what `conclude` would report if it waited no longer, and change nothing."""
        reports: list[FromWorker] = []
        copy.deepcopy(self, {id(self._report): reports.append}).conclude(end, patient=False)
        return [report for report in reports if isinstance(report, ResultReport)]

    def _comes_too_late(self, end: EndEvent) -> bool:
        if end.key:
            return not (self.expected and self.expected.key == end.key)
        if end.text.strip() and not end.row_ids:
            self._report(Log("the CLI repeated an end event, with no turn in its transcript"))
            return True
        return any(not ids.isdisjoint(end.row_ids) for ids in self._awaiting_event)

    def _parts_of(self, end: EndEvent) -> list[ParsedTurn]:
        """Return the transcript's turns that the event ends."""
        ids, turns = set(end.row_ids), self._follower.turns
        if self._is_prompted(end):
            assert self.expected
            ids |= self.expected.keys
        named = [not ids.isdisjoint(turn.row_ids + turn.prompt_ids) for turn in turns]
        # An event leaves out the middle of a long run of tool calls, which may hold a whole part.
        parts = [
            turn
            for at, turn in enumerate(turns)
            if named[at] or (not turn.answers and any(named[:at]) and any(named[at:]))
        ]
        if end.ran_before and not parts and (path := self.bookmark.path):
            return [turn for turn in self._follower.scan(path, Cursor()) if end.key in turn.row_ids]
        return parts

    def _is_prompted(self, end: EndEvent) -> bool:
        """An event that names no prompt still ends the host's turn, if it names a row of that."""
        expected, ids = self.expected, set(end.row_ids)
        if end.key or expected is None:
            return expected is not None
        turns = self._follower.turns
        return any(expected.has_id_of(turn) and not ids.isdisjoint(turn.row_ids) for turn in turns)

    def _has_rows_for(self, end: EndEvent) -> bool:
        if end.ran_before or (end.key and self.expected and self.expected.is_compaction):
            return True
        parts = self._parts_of(end)
        if end.outcome is None and not (parts and parts[-1].outcome):
            return False
        return not end.text.strip() or self._holds_answers(parts, end)

    def _holds_answers(self, parts: list[ParsedTurn], end: EndEvent) -> bool:
        ids = _row_ids(parts)
        if end.answer_ids and "" not in ids:
            return ids.issuperset(end.answer_ids)
        # The answers have no ids, so the rows are whole once they show the turn's end.
        return bool(parts and parts[-1].outcome) and self._is_final(parts[-1])

    def _conclude(self, end: EndEvent) -> None:
        parts, expected = self._parts_of(end), self.expected if self._is_prompted(end) else None
        promised = bool(end.text.strip()) and not (expected and expected.is_compaction)
        lacks_text, found = promised and not self._holds_answers(parts, end), _row_ids(parts)
        if not (expected or lacks_text or end.usage):
            parts = parts[-1:]  # With no prompt to answer, each part is a reply of its own.
        for earlier in list(self._follower.unreported):
            if parts and earlier is parts[0]:
                break
            if expected or not self._is_part(earlier):
                self._report_unprompted([earlier], earlier)
        new_id = end.row_ids[0] if end.row_ids else os.urandom(16).hex()
        turn = join(parts) if parts else ParsedTurn(new_id)
        if lacks_text:
            turn = replace(turn, outcome=None, earlier_answers=[], pieces=[end.text])
            self._gave_up_on_rows = True
            self._follower.incomplete |= not end.answer_ids
            self._log_once("an answer is missing from the transcript, so the end event gave it")
        keys = [expected.key] if expected and self._format.has_prompt_ids and not parts else []
        late = [id for id in (*keys, *end.row_ids) if id not in found]
        self._follower.pass_over({id: lacks_text and id in end.answer_ids for id in late})
        if disagreement := apply_end(turn, end):
            self._report(Log(disagreement))
        if expected:
            expected.joined.update(end.joined)
            self._report_expected(parts, turn, needs_restart=end.needs_restart)
        else:
            self._report_unprompted(parts, turn, needs_restart=end.needs_restart)

    # Turns that only their rows end.

    def collect(self) -> None:
        """Report the turns that the transcript shows to be over, while the CLI still runs."""
        self._read(search=True)
        turn = self._follower.open_turn
        # A failed turn that is still open may be about to be retried.
        done = turn and turn.outcome is Outcome.REPLIED and self._is_final(turn)
        self._report_from_rows(end_open_turn=bool(done))

    def collect_last(self, *, answered_row: str | None = None, completed: bool = False) -> None:
        """Report every turn that has an outcome, now that the CLI can write no more.

        Rows need not say that an answer is finished if the CLI's events said so: of the row with
        the id `answered_row`, or of the expected turn if that has `completed`.
        """
        self._read(search=True, final=True)
        turn, parts = self._follower.open_turn, self._parts()
        if turn and turn.outcome is None:
            is_expected = bool(parts) and parts[-1] is turn
            is_answered = (completed and is_expected) or turn.row_ids[-1:] == [answered_row]
            if is_answered and (turn.pieces or turn.narration):
                turn.answered()
            elif (join(parts) if is_expected else turn).answers:
                turn.interrupted()
        self._report_from_rows(end_open_turn=bool(turn and turn.outcome))
        self._follower.forget(self._follower.turns)

    def catch_up(self) -> None:
        """Report the unprompted turns that came while no worker ran. Any prompt was a person's."""
        self._read(search=True, final=True)
        self._follower.forget([turn for turn in self._follower.turns if turn.prompt is not None])
        self.collect_last()

    def finished_rows(self) -> tuple[int, bool] | None:
        """If the running turn's rows have an outcome, return their end and whether it is final."""
        self._read(search=False)
        turns = self._parts() if self.expected else self._follower.turns
        if not (turns and turns[-1].outcome and self._follower.transcript):
            return None
        return self._follower.transcript.tail.cursor.offset, self._is_final(turns[-1])

    def conclude_from_rows(self) -> bool:
        """Report the running turn without its end event. Return whether another has begun."""
        turn = self._follower.open_turn
        running = turn is not None and turn.outcome is None
        self._report_from_rows(end_open_turn=not running)
        return running

    def _report_from_rows(self, *, end_open_turn: bool) -> None:
        if end_open_turn:
            self._follower.end_open_turn()
        parts = self._parts()
        for turn in list(self._follower.unreported):
            if parts and turn is parts[-1]:
                self._awaiting_event.append(_row_ids(parts))
                self._report_expected(parts, join(parts))
            elif not any(turn is part for part in parts):
                self._awaiting_event.append(_row_ids([turn]))
                self._report_unprompted([turn], turn)

    def _parts(self) -> list[ParsedTurn]:
        """Return the expected turn's parts, as far as the rows alone can tell."""
        turns, expected = self._follower.turns, self.expected
        named = [turn for turn in turns if expected and expected.has_id_of(turn)]
        if named and self._format.marks_turn_end:
            return named
        # An answer that has lost its beginning can't be to a prompt that comes after it.
        first = next((index for index, turn in enumerate(turns) if named and turn is named[0]), 0)
        return [turn for turn in turns[first:] if self._is_part(turn)]

    def _is_part(self, turn: ParsedTurn) -> bool:
        if self.expected is None:
            return False
        if self._format.has_prompt_ids and not turn.follows_damage:
            return self.expected.has_id_of(turn)
        # Rows from before the dispatch lie after the bookmark only if the file was replaced or the
        # result log was lost.
        is_later = self.expected.is_earlier_than(turn)
        return not self._follower.is_reread(turn) if is_later is None else is_later

    def _is_final(self, turn: ParsedTurn) -> bool:
        return turn is not self._follower.open_turn or not self._format.marks_turn_end

    # Reports.

    def _report_expected(
        self, parts: list[ParsedTurn], turn: ParsedTurn, *, needs_restart: bool = False
    ) -> None:
        assert self.expected
        expected, self.expected = self.expected, None
        self._follower.incomplete |= bool(parts) and parts[0].prompt is None
        self._follower.incomplete |= any(part.follows_damage for part in parts)
        result = result_of(turn)
        if expected.is_compaction and result.outcome == Outcome.REPLIED:
            result = replace(result, outcome=str(Outcome.SILENT), text="")
        joined, unsure = expected.sort_steers(parts, turn)
        # A CLI may keep a steer that it did not take, and put it behind the next prompt.
        needs_restart = self._check_failure(turn) or needs_restart or bool(unsure)
        after = self._follower.count_result(parts)
        self._report(ResultReport(expected.key, True, result, after, joined, unsure, needs_restart))

    def _report_unprompted(
        self, parts: list[ParsedTurn], turn: ParsedTurn, *, needs_restart: bool = False
    ) -> None:
        if not is_reportable_unprompted(replace(turn, prompt=None)):
            self._follower.forget(parts)
            return
        restart = self._check_failure(turn) or needs_restart
        after = self._follower.count_result(parts)
        self._report(ResultReport(turn.id, False, result_of(turn), after, needs_restart=restart))

    def _check_failure(self, turn: ParsedTurn) -> bool:
        """Log a failure that a reply hides from the host. Return whether it needs a restart."""
        if not (turn.failure and turn.answers):
            return False
        self._report(Log(f"the model finished an answer, and then failed ({turn.failure.code})"))
        return turn.failure.code == "auth"

    # Reading.

    def _read(self, *, search: bool, final: bool = False) -> None:
        follower, rewinds = self._follower, self._follower.rewinds
        if search:
            self._searched_at = time.monotonic()
        try:
            if (reader := follower.find(search=search)) is None:
                return
            skipped = reader.tail.skipped
            if follower.rewinds > rewinds:
                self._report(Log("the transcript was cut short or replaced, and is read again"))
            follower.read(self._may_be_undecided, final=final)
            if count := reader.tail.skipped - skipped:
                self._report(Log(f"skipped {count} damaged part(s) of the transcript"))
        except OSError as error:
            if final and error.errno in OUT_OF_RESOURCES:
                raise  # The transcript may hold an answer, so a recovery worker must try again.
            self._log_once(f"the transcript can't be read: {error.strerror}")

    def _may_be_undecided(self, turn: ParsedTurn) -> bool:
        """The store knows an unprompted turn by its id, so one that is read again does no harm."""
        if self._is_part(turn):
            return True
        if self._format.has_prompt_ids and not turn.follows_damage:
            return turn.prompt is None
        return not self._follower.is_reread(turn)  # It may have been a part of an earlier reply.

    def _log_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            self._report(Log(text))


def _row_ids(turns: list[ParsedTurn]) -> set[str]:
    return {id for turn in turns for id in turn.row_ids}
