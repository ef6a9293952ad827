"""Adds the answers to the journal that the agent finished and that no worker read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, takewhile

from bridge.formats.acp import AcpFormat
from bridge.tail import SHAPE_ERRORS, Cursor, Row, Tail
from bridge.turns import TokenUsage
from worker_pool._records import record
from worker_pool._worker.drivers.acp.endings import AcpStop
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.journal import Journal
from worker_pool._worker.drivers.acp.recorder import TurnRecorder
from worker_pool._worker.drivers.acp.saved_answers import fingerprint_of_last
from worker_pool._worker.drivers.rpc import is_response

TurnRows = list[Row]
"""The journal's rows for one turn, of which the first has the turn's id."""


@record
class UnreadTurns:
    journal: Journal
    session_id: str
    recorder_type: type[TurnRecorder]
    history: AgentHistory | None

    def record(self, cursor: Cursor, key: str | None) -> None:
        """Add the unread turns. `key` names the prompt that was running, if any."""
        prompted, unprompted = self._open_turns(cursor)
        ended, unfinished = self._turns_in_output()
        replays = self._replay_unprompted(unprompted, ended, unfinished)
        if prompted and prompted[0]["id"] == key:
            ran_before = set(takewhile(lambda id: id != key, ended))
            position = sum(bool(old) or new[0]["id"] in ran_before for old, new in replays)
            replays.insert(position, (prompted, self._replay_prompt(prompted[0])))
        rows = [row for old, new in replays if _adds_an_outcome(old, new) for row in new]
        if not rows:
            return
        # Another turn's first row would make the journal's reader forget the open turn's answers.
        last = unprompted or prompted
        if _count_answers(last) and all(row.get("id") != last[0]["id"] for row in rows):
            rows.insert(0, {"acp": "end", "stop": "cancelled"})
        self.journal.append(*rows)

    def _open_turns(self, cursor: Cursor) -> tuple[TurnRows, TurnRows]:
        """Return the prompted and the unprompted turn that have no end. Either may be empty."""
        prompted, unprompted = TurnRows(), TurnRows()
        for row in _rows(self.journal.path, cursor):
            match row.get("acp"):
                case "prompt":
                    prompted, unprompted = [row], []
                case "unprompted":
                    unprompted = [row]
                case "end":
                    (unprompted or prompted).clear()
                case _ if running := unprompted or prompted:
                    running.append(row)
        return prompted, unprompted

    def _replay_unprompted(
        self, open_turn: TurnRows, ended: dict[str, TurnRows], unfinished: TurnRows
    ) -> list[tuple[TurnRows, TurnRows]]:
        """Return each unread turn of the agent's own, as journalled and as it really was."""
        journal = _rows(self.journal.path, Cursor()) if ended or unfinished else ()
        known = {row.get("id") for row in journal}
        unseen = [rows for id, rows in ended.items() if id not in known]
        ends_unseen = bool(unfinished) and unfinished[0]["id"] not in known
        replays = [(TurnRows(), rows) for rows in unseen]
        if open_turn:
            replayed = ended.get(open_id := open_turn[0]["id"], [])
            later = list(dropwhile(lambda id: id != open_id, ended))[1:]
            # After a later turn, the last answer in the agent's history would be that turn's.
            if not (later or unseen or ends_unseen or _adds_an_outcome(open_turn, replayed)):
                replayed = self._with_saved_answers(open_turn)
            replays.insert(0, (open_turn, replayed))
        if ends_unseen:
            # No worker took a fingerprint when this turn began, so the last known answer serves.
            earlier = chain(_rows(self.journal.path, Cursor()), *(new for _, new in replays))
            unfinished[0]["answer_before"] = fingerprint_of_last(_answers(earlier))
            replays.append(([], self._with_saved_answers(unfinished)))
        return replays

    def _with_saved_answers(self, unfinished: TurnRows) -> TurnRows:
        rows: TurnRows = []
        _cut_off(self._begin(unfinished, rows.append))
        return rows

    def _turns_in_output(self) -> tuple[dict[str, TurnRows], TurnRows]:
        """Return the ended turns that the output announces by id, and the one that has no end.

        A prompt's turn may be among them.
        """
        rows: list[Row] = []
        recorder, turns = self.recorder_type(self.session_id, rows.append), {}
        for message in _rows(self.journal.output_copy, Cursor()):
            with suppress(*SHAPE_ERRORS):
                deque(recorder.take(message), maxlen=0)
            if rows and not recorder.turn:
                turns[rows[0]["id"]] = rows.copy()
                rows.clear()
        return turns, rows

    def _replay_prompt(self, prompt: Row) -> TurnRows:
        """Return the prompt's turn up to its end, or nothing if it was still waiting to run."""
        rows: TurnRows = []

        def keep(row: Row) -> None:
            if row["acp"] == "prompt":  # An unprompted turn may have run ahead of this one.
                rows.clear()
            rows.append(row)

        recorder = self._begin([prompt], keep)
        for message in _rows(self.journal.output_copy, Cursor()):
            if is_response(message, prompt["request"] - 1):
                # All of the output so far belongs to the request before.
                recorder = self._begin([prompt], keep)
                continue
            with suppress(*SHAPE_ERRORS):
                deque(recorder.take(message), maxlen=0)
            if is_response(message, prompt["request"]):
                ends = [index for index, row in enumerate(rows) if row["acp"] == "end"]
                return rows[: ends[0] + 1] if ends else []
        if not (recorder.turn and recorder.turn.prompt_row):
            return []
        _cut_off(recorder)
        return rows

    def _begin(self, rows: TurnRows, append: Callable[[Row], None]) -> TurnRecorder:
        """Return a recorder that has taken these rows of a turn."""
        recorder = self.recorder_type(self.session_id, append)
        recorder.totals, recorder.history = TokenUsage(**rows[0].get("totals", {})), self.history
        deque(recorder.begin(*rows), maxlen=0)
        return recorder


def _rows(path: str, cursor: Cursor) -> Iterator[Row]:
    with suppress(FileNotFoundError):
        yield from Tail(path, cursor).rows(final=True)


def _cut_off(recorder: TurnRecorder) -> None:
    """End the turn as cancelled, which the recorder corrects if the agent has saved an answer."""
    assert recorder.turn
    deque(recorder.end(AcpStop("cancelled"), recorder.turn), maxlen=0)


def _adds_an_outcome(journalled: TurnRows, replayed: TurnRows) -> bool:
    """Return whether the replay has more answers or, if neither has one, an end worth reporting."""
    old, new = _count_answers(journalled), _count_answers(replayed)
    if old or new:
        return new > old
    # An agent that has lost its client may give up with an error, which is no fault of the model.
    end = replayed[-1] if replayed else {}
    has_cause = end.get("failure", {}).get("code", "api") != "api"
    return end.get("stop") in ("finished", "truncated") or has_cause


def _count_answers(rows: TurnRows) -> int:
    return sum(1 for _ in _answers(rows))


def _answers(rows: Iterable[Row]) -> Iterator[str]:
    format = AcpFormat()
    for row in rows:
        with suppress(*SHAPE_ERRORS):
            format.feed(row)
        while format.ended:
            yield from format.ended.popleft().answers
    if format.open:
        yield from format.open.answers
