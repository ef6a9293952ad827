"""Matches a transcript's turns to the host's prompt and to the CLI's end events."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bridge.turns import Outcome, ParsedTurn
from worker_pool._ipc.protocol import Bookmark, FromWorker, Log, ResultReport
from worker_pool._system.processes import OUT_OF_RESOURCES
from worker_pool._worker.drivers.base import EndEvent
from worker_pool._worker.transcripts.expected import ExpectedTurn
from worker_pool._worker.transcripts.follower import (
    TranscriptFollower,
    cursor_of,
    is_reportable_unprompted,
)
from worker_pool._worker.transcripts.results import (
    add_answer,
    apply_end,
    contains,
    ends_with,
    has_last_answer,
    join,
    result_of,
)
from worker_pool._worker.transcripts.unsaved import UnsavedAnswers

SEARCH_EVERY_S = 0.1
"""How often the folders are searched for a moved transcript while a row is late."""
REMEMBERED_TURNS = 8
UNKNOWN_PROMPT = "the transcript has an answer to a prompt of unknown origin, which is not sent"


class TurnMatcher:
    """Reports each turn once: the expected one, and the unprompted ones."""

    def __init__(
        self, format: str, bookmark: Bookmark, report: Callable[[FromWorker], None]
    ) -> None:
        self.expected: ExpectedTurn | None = None
        self._follower = TranscriptFollower(format, bookmark)
        self._report = report
        self._logged: set[str] = set()
        self._searched_at = time.monotonic()
        self._gave_up_on_rows = False
        """True once an end event has been concluded without the rows that it promised."""
        self._reported_from_rows: deque[ParsedTurn] = deque(maxlen=REMEMBERED_TURNS)
        """The turns whose end events may still come, with no key, and are known by their text."""
        self._last_saved_text: str | None = None
        """The text of the last end event, if the transcript had that text."""
        self._unsaved = UnsavedAnswers()
        self._lacks_a_prompt = False
        """True once a reply has been read from rows whose prompt the CLI failed to write."""

    @property
    def bookmark(self) -> Bookmark:
        bookmark = self._follower.bookmark
        is_incomplete = self._unsaved or self._lacks_a_prompt
        return replace(bookmark, incomplete=True) if is_incomplete else bookmark

    @property
    def has_transcript(self) -> bool:
        return self._follower.transcript is not None

    @property
    def has_open_turn(self) -> bool:
        return self._open_turn is not None

    def collect(self) -> None:
        """Report the turns that the transcript shows to be over, while the CLI still runs."""
        self._read(search=True)
        turn = self._open_turn
        # A failed turn that is still open may be about to be retried.
        done = turn and turn.outcome is Outcome.REPLIED and not self._marks_turn_end
        self._report_from_rows(end_open_turn=bool(done))

    def collect_last(self, *, completed: bool = False) -> None:
        """Report every turn that has an outcome, now that the CLI can write no more.

        If the expected turn is known to have `completed`, its rows need not say so.
        """
        self._read(search=True, final=True)
        turn, parts = self._open_turn, self._parts()
        if turn and turn.outcome is None:
            if completed and parts and parts[-1] is turn and (turn.pieces or turn.narration):
                turn.answered()
            elif (join(parts) if parts and parts[-1] is turn else turn).answers:
                turn.interrupted()
        self._report_from_rows(end_open_turn=bool(turn and turn.outcome))
        self._forget(self._turns())
        self._check_unsaved()

    def finished_rows(self) -> tuple[int, bool] | None:
        """If the running turn's rows have an outcome, return their end and whether it is final."""
        self._read(search=False)
        turns = self._parts() if self.expected else self._turns()
        if not (turns and turns[-1].outcome and self._follower.transcript):
            return None
        is_final = turns[-1] is not self._open_turn or not self._marks_turn_end
        return self._follower.transcript.tail.cursor.offset, is_final

    def conclude_from_rows(self) -> bool:
        """Report the running turn without its end event. Return whether another has begun."""
        turn = self._open_turn
        running = turn is not None and turn.outcome is None
        self._report_from_rows(end_open_turn=not running)
        return running

    def conclude(self, end: EndEvent, *, patient: bool) -> bool:
        """Report the turn that this event ends.

        While `patient`, return False instead if the rows that the event promises are not on disk.
        """
        if end.key and not (self.expected and self.expected.key == end.key):
            return True
        self._read(search=False)
        parts, ours = self._ended_by(end)
        has_own_text = any(turn.pieces or turn.narration or turn.outcome for turn in parts)
        if not (ours or has_own_text) and self._was_reported(end.text):
            return True
        if not self._has_rows_for(end, parts, ours):
            if not patient or time.monotonic() >= self._searched_at + SEARCH_EVERY_S:
                self._read(search=True)
                parts, ours = self._ended_by(end)
            # A CLI that seems to keep no transcript at all is waited for only once.
            may_come = self.has_transcript or not self._gave_up_on_rows
            if not self._has_rows_for(end, parts, ours):
                if patient and may_come:
                    return False
                if not (ours or has_own_text) and end.text and end.text == self._last_saved_text:
                    self._report(
                        Log("the CLI repeated an end event, with no turn in its transcript")
                    )
                    return True
                self._gave_up_on_rows = True
        self._conclude(end, parts, ours=ours)
        return True

    def _ended_by(self, end: EndEvent) -> tuple[list[ParsedTurn], bool]:
        """Return the transcript's turns that the event ends, and whether they are the host's."""
        parts = self._parts()
        if end.key is None:
            others = [turn for turn in self._turns() if self._may_be_unprompted(turn)]
            if own := next((turn for turn in others if ends_with(turn, end.text)), None):
                return [own], False
            # An event that names no prompt still ends the host's turn, if it has that turn's text.
            if not (parts and end.text.strip() and ends_with(parts[-1], end.text)):
                return [turn for turn in others if turn is self._open_turn], False
        assert self.expected
        # With no prompt ids, a turn that began just after the host's looks like a part of it.
        steers = self.expected.steers_in(parts)
        for count in range(len(parts), 0, -1):
            if ends_with(parts[count - 1], end.text):
                return parts[:count], True
            if steers[count - 1]:
                break
        return parts + self._continuations(parts, end.text), True

    def _continuations(self, parts: list[ParsedTurn], text: str) -> list[ParsedTurn]:
        """Return the turns with no prompt that follow these parts, up to the one with this text.

        With no prompt ids, each answer that an extension asks for looks like a turn of its own.
        """
        assert self.expected
        if self._has_prompt_ids or not text.strip():
            return []
        later = []
        for turn in self._turns():
            is_after_parts = not parts or turn.start.offset > parts[-1].start.offset
            if turn.prompt is None and is_after_parts and self.expected.is_earlier_than(turn):
                later.append(turn)
                if has_last_answer(turn, text):
                    return later
        return []

    def _has_rows_for(self, end: EndEvent, parts: list[ParsedTurn], ours: bool) -> bool:
        if ours and self.expected and self.expected.is_compaction:
            return True
        if end.outcome is None and not (parts and parts[-1].outcome):
            return False
        return not end.text.strip() or bool(parts and ends_with(join(parts), end.text))

    def _was_reported(self, text: str) -> bool:
        for turn in self._reported_from_rows:
            if text.strip() and ends_with(turn, text):
                self._reported_from_rows.remove(turn)
                return True
        return False

    def _conclude(self, end: EndEvent, parts: list[ParsedTurn], *, ours: bool) -> None:
        for earlier in list(self._follower.unreported):
            if parts and earlier is parts[0]:
                break
            if not self._is_part(earlier):
                self._report_unprompted(earlier, has_event=False)
        if any(part.answers for part in parts):
            self._unsaved.stop_awaiting_rows()
        turn = join(parts) if parts else ParsedTurn(os.urandom(16).hex())
        expected = self.expected if ours else None
        if expected:
            expected.joined.update(end.joined)
        self._last_saved_text = end.text if contains(turn, end.text) else None
        if self._last_saved_text is None and not (expected and expected.is_compaction):
            self._take_text_from_event(turn, end.text, expected)
        if disagreement := apply_end(turn, end):
            self._report(Log(disagreement))
        if ours:
            self._report_expected(parts, turn, needs_restart=end.needs_restart)
            return
        self._forget(parts)
        self._report_unprompted(replace(turn, prompt=None), needs_restart=end.needs_restart)

    def _take_text_from_event(
        self, turn: ParsedTurn, text: str, expected: ExpectedTurn | None
    ) -> None:
        may_differ = not (expected and expected.steers)
        if may_differ and turn.outcome is Outcome.REPLIED and turn.pieces:
            self._report(Log("the CLI's end event has another answer, so its transcript decided"))
            return
        add_answer(turn, text)
        # With prompt ids, the late rows of a prompted turn can't be taken for an unprompted one.
        if not (expected and self._has_prompt_ids):
            self._unsaved.await_row(text)
        self._unsaved.add(cursor_of(self._follower.bookmark), text)
        self._log_once("an answer is missing from the transcript, so the CLI's end event gave it")

    def _check_unsaved(self) -> None:
        """An answer that was only late is in the transcript by now, and no context is lost."""
        try:
            if path := self._follower.bookmark.path:
                self._unsaved.forget_saved(partial(self._follower.scan, path))
        except OSError as error:
            self._log_once(f"the transcript can't be read: {error.strerror}")

    def _report_from_rows(self, *, end_open_turn: bool) -> None:
        """Report the ended turns in order. Their end events may be yet to come."""
        reader, last = self._follower.transcript, self._open_turn
        if reader and last and end_open_turn:
            self._follower.unreported += reader.end()
            if not self._marks_turn_end:
                # If a hook makes the model go on, its next answer is an unprompted turn.
                offset = reader.tail.cursor.offset
                reader.format.open = ParsedTurn(f"{last.id}+{offset}", start=reader.tail.cursor)
        parts = self._parts()
        for turn in list(self._follower.unreported):
            if parts and turn is parts[-1]:
                self._unsaved.stop_awaiting_rows()
                self._reported_from_rows.append(turn)
                self._report_expected(parts, join(parts))
            elif not any(turn is part for part in parts):
                self._report_unprompted(turn, has_event=False)

    def _report_expected(
        self, parts: list[ParsedTurn], turn: ParsedTurn, *, needs_restart: bool = False
    ) -> None:
        assert self.expected
        expected, self.expected = self.expected, None
        self._forget(parts)
        begins_without_prompt = bool(parts) and parts[0].prompt is None and not self._has_prompt_ids
        self._lacks_a_prompt |= begins_without_prompt or any(part.follows_damage for part in parts)
        result = result_of(turn)
        if expected.is_compaction and result.outcome == Outcome.REPLIED:
            result = replace(result, outcome=str(Outcome.SILENT), text="")
        joined, unsure = expected.sort_steers(parts, turn)
        # A CLI may keep a steer that it did not take, and put it behind the next prompt.
        needs_restart = self._check_failure(turn) or needs_restart or bool(unsure)
        self._report(
            ResultReport(expected.key, True, result, self.bookmark, joined, unsure, needs_restart)
        )

    def _report_unprompted(
        self, turn: ParsedTurn, *, has_event: bool = True, needs_restart: bool = False
    ) -> None:
        self._forget([turn])
        if turn.answers and not has_event and self._unsaved.take_late_row(turn):
            self._log_once("a late row has the answer that an end event gave, so it is not sent")
            return
        if turn.prompt is not None and turn.answers and not self._has_prompt_ids:
            # An extension sent this prompt, unless the rows are those of a turn that was reported.
            if self._unsaved or self._follower.rewinds:
                self._log_once(UNKNOWN_PROMPT)
                return
            turn = replace(turn, prompt=None)
        if not is_reportable_unprompted(turn):
            return
        if turn.follows_damage and not has_event:
            # This may answer an earlier prompt, and may have been sent already.
            self._log_once(UNKNOWN_PROMPT)
            return
        if not has_event:
            self._reported_from_rows.append(turn)
        restart = self._check_failure(turn) or needs_restart
        self._report(
            ResultReport(turn.id, False, result_of(turn), self.bookmark, needs_restart=restart)
        )

    def _check_failure(self, turn: ParsedTurn) -> bool:
        """Log a failure that a reply hides from the host. Return whether it needs a restart."""
        if not (turn.failure and turn.answers):
            return False
        self._report(Log(f"the model finished an answer, and then failed ({turn.failure.code})"))
        return turn.failure.code == "auth"

    def _forget(self, turns: list[ParsedTurn]) -> None:
        """Move the bookmark past these turns."""
        follower, identities = self._follower, set(map(id, turns))
        follower.unreported = [turn for turn in follower.unreported if id(turn) not in identities]
        if follower.transcript and id(self._open_turn) in identities:
            follower.transcript.format.open = None
        for turn in turns:
            if not turn.tentative:
                follower.record(turn)

    @property
    def _open_turn(self) -> ParsedTurn | None:
        return self._follower.transcript.format.open if self._follower.transcript else None

    @property
    def _marks_turn_end(self) -> bool:
        return bool(self._follower.transcript and self._follower.transcript.format.marks_turn_end)

    @property
    def _has_prompt_ids(self) -> bool:
        return bool(self._follower.transcript and self._follower.transcript.format.has_prompt_ids)

    def _turns(self) -> list[ParsedTurn]:
        return [*self._follower.unreported, *filter(None, [self._open_turn])]

    def _parts(self) -> list[ParsedTurn]:
        return [turn for turn in self._turns() if self._is_part(turn)]

    def _is_part(self, turn: ParsedTurn) -> bool:
        if self.expected and turn.follows_damage and self.expected.is_earlier_than(turn):
            return True
        if self.expected is None or turn.prompt is None:
            return self.expected is not None and self.expected.has_id_of(turn)
        if self._has_prompt_ids:
            return self.expected.has_id_of(turn)
        # With no ids, the parts are the prompts since the dispatch. Older ones may lie after the
        # bookmark too: an extension's follow-up, or all of them after a rewind.
        is_newer = self.expected.is_earlier_than(turn)
        return not self._follower.rewinds if is_newer is None else is_newer

    def _may_be_unprompted(self, turn: ParsedTurn) -> bool:
        """With no prompt ids, an extension's message looks like a prompt."""
        return (turn.prompt is None or not self._has_prompt_ids) and not self._is_part(turn)

    def _read(self, *, search: bool, final: bool = False) -> None:
        follower, rewinds = self._follower, self._follower.rewinds
        if search:
            self._searched_at = time.monotonic()
        try:
            if (reader := follower.find(search=search)) is None:
                return
            rewound, skipped = follower.rewinds > rewinds, reader.tail.skipped
            if rewound:
                self._report(Log("the transcript was cut short or replaced, and is read again"))
            for turn in reader.read(final=final):
                follower.record(turn)
                is_unclaimed = self._may_be_unprompted(turn) and not rewound
                # At the last read, such a turn matters only as the late rows of a reported answer.
                is_wanted = is_unclaimed and (not final or bool(self._unsaved))
                if turn.prompt is None or is_wanted or self._is_part(turn):
                    follower.unreported.append(turn)
                elif is_unclaimed and turn.answers:
                    # With no CLI running, a person's prompt can't be told from an extension's.
                    self._log_once(UNKNOWN_PROMPT)
            if count := reader.tail.skipped - skipped:
                self._report(Log(f"skipped {count} damaged part(s) of the transcript"))
        except OSError as error:
            if final and error.errno in OUT_OF_RESOURCES:
                raise  # The transcript may hold an answer, so a recovery worker must try again.
            self._log_once(f"the transcript can't be read: {error.strerror}")

    def _log_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            self._report(Log(text))
