"""Follows the model's messages through Claude Code's events, from one result to the next."""

from bridge.formats.base import text_of
from bridge.formats.claude import FINAL_STOPS
from bridge.tail import Row
from bridge.turns import ANNOUNCED_IDS, ANSWER_SEPARATOR, Outcome, RowIds
from worker_pool._records import replace
from worker_pool._worker.drivers.base import EndEvent


class ClaudeMessages:
    """An `assistant` event is one content block, with the `uuid` of its transcript row.

    Only a later event says why the block's message stopped, and so whether it is an answer.
    """

    def __init__(self) -> None:
        self.answer_ids: list[str] = []
        self._row_ids = RowIds(ANNOUNCED_IDS)
        self._answers: list[str] = []
        self._blocks: dict[str, str] = {}
        """The text since the last answer or tool call, by the ids of its rows."""
        self._continues = False

    def began(self) -> bool:
        """Return whether the new message begins a new text, and does not continue the last."""
        if not self._continues:
            self._blocks = {}
        return not self._continues

    def add_block(self, event: Row) -> None:
        message, id = event["message"], event.get("uuid", "")
        if id:
            self._row_ids.add(id, len(self._answers))
        if any(block["type"] == "tool_use" for block in message["content"]):
            self._blocks = {}
        elif message.get("model") != "<synthetic>" and (text := text_of(message["content"])):
            self._blocks[id] = text

    def asked_for_more(self) -> None:
        """The CLI has spoken to the model. If text is unfinished, the next message continues it."""
        self._continues = bool(self._blocks)

    def stopped(self, reason: object) -> None:
        self._continues = reason == "max_tokens"
        if reason in FINAL_STOPS and (text := "".join(self._blocks.values())).strip():
            self._answers.append(text)
            self.answer_ids += filter(None, self._blocks)
        if not self._continues:
            self._blocks = {}

    def complete(self, end: EndEvent, result: Row) -> EndEvent:
        """Add the rows and the earlier answers to an end that has only the result's own text."""
        # A budget or a refused tool can make an error of a turn whose answer is whole.
        self.stopped("end_turn" if end.outcome is Outcome.REPLIED else result.get("stop_reason"))
        if result.get("structured_output") is not None or not self._answers:
            return replace(end, row_ids=self._row_ids)
        text = ANSWER_SEPARATOR.join(self._answers)
        return replace(end, text=text, row_ids=self._row_ids, answer_ids=self.answer_ids)
