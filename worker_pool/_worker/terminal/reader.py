"""Picks the chat's turns out of a transcript that it shares with a person."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from bridge.formats.base import text_of
from bridge.formats.claude import hook_refusal
from bridge.tail import SHAPE_ERRORS, Row
from bridge.transcript import TranscriptReader
from bridge.turns import Outcome, ParsedTurn, TurnFailure
from worker_pool._ipc.protocol import Bookmark, FromWorker, ResultReport, TurnResult
from worker_pool._records import replace
from worker_pool._worker.terminal.text import Fingerprint
from worker_pool._worker.transcripts.follower import TranscriptFollower, is_reportable_unprompted
from worker_pool._worker.transcripts.results import result_of

MAX_TASKS = 20
TASK_FIELDS = ("backgroundTaskId", "taskId", "isAsync")
"""A tool's result has one of these if the tool goes on in the background."""
TASK_CALL = r"<tool-use-id>(.*?)</tool-use-id>"


@dataclass
class PastedPrompt:
    """A prompt from the chat. The UI chooses its row's id, so text and time identify the row."""

    key: str
    fingerprint: Fingerprint
    paste_time: float
    turn: ParsedTurn | None = None
    """This is None until the prompt shows in the transcript."""
    refusal: TurnFailure | None = None
    """This is set instead if a hook keeps the prompt from the model."""

    def is_older_than(self, row: Row) -> bool:
        return self.paste_time <= datetime.fromisoformat(row["timestamp"]).timestamp()


class ChatTurnReader:
    """Reports the pasted prompt's turn, and the reports of tasks that the chat began."""

    def __init__(self, bookmark: Bookmark, report: Callable[[FromWorker], None]) -> None:
        self.pasted: PastedPrompt | None = None
        self.last_row_at = time.monotonic()
        self._follower, self._report = TranscriptFollower("claude", bookmark), report
        self._tasks = list(bookmark.tasks)
        self._ours: ParsedTurn | None = None

    @property
    def bookmark(self) -> Bookmark:
        return replace(self._follower.bookmark, tasks=list(self._tasks))

    @property
    def open_turn(self) -> ParsedTurn | None:
        """The chat's turn that is running, if there is one."""
        return self._ours

    def read(self, *, final: bool = False) -> None:
        before = self._follower.transcript
        if transcript := self._follower.find():
            if transcript is not before:
                # The file was rewritten, so the open turn is read and recognised anew.
                self._ours = None
                if self.pasted:
                    self.pasted.turn = None
            with suppress(OSError):  # The prompt then fails, because its row is never found.
                for row in transcript.tail.rows(final=final):
                    self._take(transcript, row)

    def end_turn(self) -> None:
        """End the chat's turn, which the caller knows to be over although no row says so."""
        if self._follower.transcript and self._ours:
            for turn in self._follower.transcript.end():
                self._report_if_ours(turn)
        self._ours = None

    def _take(self, transcript: TranscriptReader, row: Row) -> None:
        self.last_row_at = time.monotonic()
        for turn in transcript.take(row):
            if turn.outcome is Outcome.SILENT and row.get("type") == "user":
                turn.outcome = Outcome.INTERRUPTED  # An Escape before the first word leaves no row.
            self._report_if_ours(turn)
        with suppress(*SHAPE_ERRORS):
            self._note_refusal(row)
            if turn_now := transcript.format.open:
                self._recognise(turn_now, row)

    def _note_refusal(self, row: Row) -> None:
        """A prompt that a hook blocks gets no row of its own, so only this notice shows its end."""
        match row, self.pasted:
            case {"promptSubmitEnding": {"promptKept": False, "ending": end}}, pasted:
                if pasted and pasted.turn is None and pasted.is_older_than(row):
                    pasted.refusal = hook_refusal(end.get("reason"))

    def _recognise(self, turn: ParsedTurn, row: Row) -> None:
        pasted = self.pasted
        if pasted and pasted.turn is None and _confirms(row, pasted):
            pasted.turn = self._ours = turn
        elif turn.prompt is None and row.get("uuid") == turn.id:
            if set(re.findall(TASK_CALL, text_of(row["message"]["content"]))) & set(self._tasks):
                self._ours = turn
        elif turn is self._ours and any(map(row["toolUseResult"].get, TASK_FIELDS)):
            calls = [block["tool_use_id"] for block in row["message"]["content"]]
            self._tasks = [*self._tasks, *calls][-MAX_TASKS:]

    def _report_if_ours(self, turn: ParsedTurn) -> None:
        if turn is not self._ours:
            return
        self._ours = None
        if self.pasted and self.pasted.turn is turn:
            self.report_result(self.pasted.key, result_of(turn))
        elif is_reportable_unprompted(turn):
            self._report(ResultReport(turn.id, False, result_of(turn), self.bookmark))

    def report_result(self, key: str, result: TurnResult) -> None:
        self.pasted = None
        self._report(ResultReport(key, True, result, self.bookmark))


def _confirms(row: Row, pasted: PastedPrompt) -> bool:
    """True if this row holds the pasted prompt, alone or merged into a turn that had just begun."""
    match row:
        case {"type": "user", "promptSource": _, "message": {"content": content}}:
            pass
        case {"attachment": {"type": "queued_command", "prompt": content}}:
            pass
        case _:
            return False
    return pasted.is_older_than(row) and pasted.fingerprint.is_prompt(text_of(content))
