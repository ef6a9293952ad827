"""Adds the answers to the journal that the agent finished and that no worker read."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from bridge.tail import SHAPE_ERRORS, Cursor, Row, Tail
from bridge.turns import TokenUsage
from worker_pool._worker.drivers.acp.endings import TurnEnd
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.journal import Journal
from worker_pool._worker.drivers.acp.recorder import TurnRecorder
from worker_pool._worker.drivers.acp.rpc import is_response


@dataclass(frozen=True)
class UnreadTurns:
    journal: Journal
    session_id: str
    recorder_type: type[TurnRecorder]
    history: AgentHistory | None

    def record(self, cursor: Cursor, key: str | None) -> None:
        """Record the open turns again if they ended. `key` names the prompt that was running."""
        with suppress(FileNotFoundError):
            prompt, unprompted_rows = self._open_turns(cursor)
            if unprompted_rows:
                self._append_if_ended(self._replay_unprompted(unprompted_rows))
            if prompt and prompt["id"] == key:
                self._append_if_ended(self._replay_prompt(prompt))

    def _open_turns(self, cursor: Cursor) -> tuple[Row | None, list[Row]]:
        """Return the prompt that has no end, and the rows of the unprompted turn that has none."""
        prompt, unprompted_rows = None, list[Row]()
        for row in Tail(self.journal.path, cursor).rows(final=True):
            match row.get("acp"):
                case "prompt":
                    prompt, unprompted_rows = row, []
                case "unprompted":
                    unprompted_rows = [row]
                case "end" if unprompted_rows:
                    unprompted_rows = []
                case "end":
                    prompt = None
                case _ if unprompted_rows:
                    unprompted_rows.append(row)
        return prompt, unprompted_rows

    def _append_if_ended(self, rows: list[Row]) -> None:
        """An agent that has lost its client may give up with an error, which is not the model's."""
        end = rows[-1] if rows else {}
        has_answer = end.get("stop") == "finished" or {"acp": "answer"} in rows
        if has_answer or end.get("failure", {}).get("code", "api") != "api":
            self.journal.append(*rows)

    def _replay_unprompted(self, journalled: list[Row]) -> list[Row]:
        rows: list[Row] = []
        _cut_off(self._begin(journalled, rows))
        return rows

    def _replay_prompt(self, prompt: Row) -> list[Row]:
        """Return the rows of the prompt's turn, from the copy of the agent's output."""
        rows: list[Row] = []
        recorder = self._begin([prompt], rows)
        for message in Tail(self.journal.output_copy, Cursor()).rows(final=True):
            if is_response(message, prompt["request"] - 1):
                # All of the output so far belongs to the request before.
                recorder = self._begin([prompt], rows)
                continue
            with suppress(*SHAPE_ERRORS):
                deque(recorder.take(message), maxlen=0)
            if is_response(message, prompt["request"]):
                ends = [index for index, row in enumerate(rows) if row["acp"] == "end"]
                return rows[: ends[0] + 1] if ends else []
        if not (recorder.turn and recorder.turn.prompt_row):
            recorder = self._begin([prompt], rows)  # The copy ends in a turn that ran ahead.
        _cut_off(recorder)
        return rows

    def _begin(self, first_rows: list[Row], rows: list[Row]) -> TurnRecorder:
        """Return a recorder that has taken a turn's first rows, and that writes to `rows`."""

        def keep(row: Row) -> None:
            if row["acp"] == "prompt":  # An unprompted turn may have run ahead of this one.
                rows.clear()
            rows.append(row)

        recorder = self.recorder_type(self.session_id, keep)
        recorder.totals = TokenUsage(**first_rows[0].get("totals", {}))
        recorder.history = self.history
        deque(recorder.begin(*first_rows), maxlen=0)
        return recorder


def _cut_off(recorder: TurnRecorder) -> None:
    """End the turn as cancelled, which the recorder corrects if the agent has saved an answer."""
    assert recorder.turn
    deque(recorder.end(TurnEnd("cancelled"), recorder.turn), maxlen=0)
