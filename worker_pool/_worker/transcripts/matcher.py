"""Decides what a turn said and whose turn it was, from the transcript and the CLI's end event."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from bridge.transcript import TranscriptReader
from bridge.turns import Outcome, ParsedTurn, well_formed
from worker_pool._ipc.protocol import Bookmark, FromWorker, Log, TurnFinished, TurnResult
from worker_pool._worker.drivers.base import TurnCompleted
from worker_pool._worker.transcripts.follower import TranscriptFollower, is_reportable_unprompted

LAST_TIME = 253_402_300_799
"""The last second that a `datetime` can hold."""


@dataclass(frozen=True)
class ExpectedTurn:
    key: str
    dispatch_time: float


class TurnMatcher:
    """Reports each turn once: the expected one, and those that the CLI began by itself."""

    def __init__(
        self, format: str, bookmark: Bookmark, report: Callable[[FromWorker], None]
    ) -> None:
        self.expected: ExpectedTurn | None = None
        self._follower = TranscriptFollower(format, bookmark)
        self._report = report
        self._skips_logged = 0
        self._waited_in_vain = False
        # A turn that nobody asked for has no key, so one that is reported from its event alone,
        # or from its rows alone, is known again by its text.
        self._unasked_from_event: str | None = None
        self._unasked_from_rows: list[ParsedTurn] = []

    @property
    def bookmark(self) -> Bookmark:
        return self._follower.bookmark

    @property
    def _transcript(self) -> TranscriptReader | None:
        return self._follower.transcript

    def collect(self) -> None:
        """Report what the transcript shows to be over while the CLI still lives."""
        for turn in self._read():
            self._pass_on_early(turn)
        last = self._open_turn()
        # A failed turn that is still open may be about to be retried.
        if self._transcript and last and last.outcome is Outcome.REPLIED:
            self._pass_on_early(*self._transcript.end())

    def collect_last(self, *, finished: bool = False) -> None:
        """With no CLI left to write, report every turn that has an outcome.

        If the expected turn is known to have `finished`, its rows need not say so.
        """
        for turn in self._read(final=True):
            self._pass_on(turn)
        if self._transcript and (last := self._open_turn()):
            if finished and last.pieces and self._is_expected(last):
                last.answered()
            has_outcome = last.outcome is not None or bool(last.answers)
            for turn in self._transcript.end():
                if has_outcome:
                    self._pass_on(turn)

    def conclude(self, end: TurnCompleted, *, patient: bool) -> bool:
        """Report the turn that this event ends.

        While `patient`, return False instead if the event promises text that isn't on disk yet.
        A CLI that seems to keep no transcript at all is waited for only once.
        """
        if end.key and not (self.expected and self.expected.key == end.key):
            return True
        for turn in self._read():
            if self._matches(turn, end) and (end.key or _ends_with(turn, end.text)):
                self._pass_on(_merged(turn, end))
                return True
            self._pass_on(turn)
        turn_so_far = self._open_turn()
        own = turn_so_far if turn_so_far and self._may_end(turn_so_far, end) else None
        if end.text and not (own and _ends_with(own, end.text)):
            if patient and (self._transcript or not self._waited_in_vain):
                return False
            self._waited_in_vain = True
        if own and self._transcript:
            self._transcript.format.open = None
            self._pass_on(_merged(own, end))
        else:
            self._conclude_from_event(end)
        return True

    def _conclude_from_event(self, end: TurnCompleted) -> None:
        turn = _merged(ParsedTurn(os.urandom(16).hex()), end)
        if end.key:
            self._report_expected(turn)
        elif end.text and not any(_ends_with(early, end.text) for early in self._unasked_from_rows):
            self._pass_on(turn)
            self._unasked_from_event = end.text

    def _pass_on_early(self, turn: ParsedTurn) -> None:
        """Its end event may be yet to come."""
        if turn.prompt is None:
            self._unasked_from_rows.append(turn)
        self._pass_on(turn)

    def _pass_on(self, turn: ParsedTurn) -> None:
        if self._is_expected(turn):
            self._report_expected(turn)
        elif is_reportable_unprompted(turn):
            reported, self._unasked_from_event = self._unasked_from_event, None
            if not (reported and _ends_with(turn, reported)):
                self._report(TurnFinished(turn.id, False, result_of(turn), self.bookmark))

    def _report_expected(self, turn: ParsedTurn) -> None:
        assert self.expected
        key, self.expected = self.expected.key, None
        self._report(TurnFinished(key, True, result_of(turn), self.bookmark))

    def _may_end(self, turn: ParsedTurn, end: TurnCompleted) -> bool:
        """An event that names no prompt is still the expected turn's, if it has that one's text."""
        says_the_same = bool(end.text.strip()) and _ends_with(turn, end.text)
        return self._matches(turn, end) or (says_the_same and self._is_expected(turn))

    def _matches(self, turn: ParsedTurn, end: TurnCompleted) -> bool:
        return self._is_expected(turn) if end.key else turn.prompt is None

    def _is_expected(self, turn: ParsedTurn) -> bool:
        if self.expected is None or self._transcript is None:
            return False
        if self._transcript.format.has_prompt_ids:
            return self.expected.key in turn.prompt_ids
        # With no ids, it is the first prompt since the dispatch. Older ones may lie after the
        # cursor: an extension's follow-up, or all of them if the cursor was lost.
        if turn.prompt is None or not turn.began_at:
            return turn.prompt is not None and not self._transcript.tail.rewound
        began_ms = round(datetime.fromisoformat(turn.began_at).timestamp() * 1000)
        return began_ms >= int(self.expected.dispatch_time * 1000)

    def _open_turn(self) -> ParsedTurn | None:
        return self._transcript.format.open if self._transcript else None

    def _read(self, *, final: bool = False) -> Iterable[ParsedTurn]:
        if (transcript := self._follower.find()) is None:
            return
        tail = transcript.tail
        try:
            yield from transcript.read(final=final)
        except OSError as error:
            self._report(Log(f"the transcript can't be read: {error.strerror}"))
        finally:
            if skips := tail.skipped - self._skips_logged:
                self._skips_logged = tail.skipped
                self._report(Log(f"skipped {skips} damaged part(s) of the transcript"))


def _ends_with(turn: ParsedTurn, text: str) -> bool:
    return (
        well_formed("".join(turn.pieces) or turn.text).rstrip().endswith(well_formed(text).rstrip())
    )


def _merged(turn: ParsedTurn, end: TurnCompleted) -> ParsedTurn:
    """The transcript says what was said; the event says how it ended, and fills in the rest."""
    turn.usage = end.usage or turn.usage
    if end.outcome in (Outcome.REPLIED, Outcome.SILENT):
        if not _ends_with(turn, end.text):
            turn.pieces = [end.text]
        turn.answered()
    elif end.failure:
        knows_more = end.failure.retry_at is not None
        turn.failed(end.failure if knows_more else turn.failure or end.failure)
    elif end.outcome:
        turn.interrupted()
    return turn


def result_of(turn: ParsedTurn) -> TurnResult:
    outcome = turn.final_outcome
    text = turn.text if outcome is Outcome.REPLIED else ""
    ending = TurnResult(str(outcome), text, usage=vars(turn.usage) if turn.usage else None)
    if outcome is not Outcome.REPLIED and (failure := turn.failure):
        message = well_formed(failure.message)
        at = failure.retry_at
        retry_time = at if isinstance(at, int | float) and 0 < at <= LAST_TIME else None
        return replace(
            ending, error_code=failure.code, error_message=message, retry_time=retry_time
        )
    return ending
