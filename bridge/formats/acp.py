"""The journal that the pool keeps of an ACP agent's turns, since ACP defines no transcript.

The `acp` field of each row gives its kind:

    prompt       A prompt is about to be sent. A second row with the same id begins its turn anew.
    unprompted   The agent began a turn by itself. A prompt that waits for it is written again.
                 A second row with the same id begins this turn anew too. With `stray`, it is text
                 that came outside any turn. With `request`, the pool reported a task's result.
    text         A chunk of the current message.
    tool_call    The current message was narration before a tool call.
    answer       The current message was a finished answer, and another message follows.
    discard      The current message was a false start.
    end          The turn is over, and `stop` is "finished", "truncated", "cancelled" or "failed".

A turn's first row also has `answer_before`, which identifies the last answer in the agent's own
history at that time. The pool uses it to find the answer of a turn that was cut off.
"""

from bridge.formats.base import TranscriptFormat
from bridge.tail import Row
from bridge.turns import ParsedTurn, TokenUsage, TurnFailure


class AcpFormat(TranscriptFormat):
    marks_turn_end = True

    @staticmethod
    def recognises(row: Row) -> bool:
        return "acp" in row

    @staticmethod
    def row_id(row: Row) -> str | None:
        return row.get("id")

    def feed(self, row: Row) -> None:
        match row:
            case {"acp": "prompt", "id": str(id), "text": str(text)}:
                if self.open and self.open.id == id:
                    self.open = None
                is_compaction = bool(row.get("compaction"))
                self.begin(ParsedTurn(id, text, [id], row.get("time", ""), is_compaction))
            case {"acp": "unprompted", "id": str(id)}:
                self.open = ParsedTurn(id, began_at=row.get("time", ""))
            case _ if self.open:
                self._step(row, self.open)

    def _step(self, row: Row, turn: ParsedTurn) -> None:
        match row:
            case {"acp": "text", "text": str(text)}:
                turn.pieces.append(text)
            case {"acp": "tool_call"}:
                turn.called_tool()
            case {"acp": "answer"}:
                turn.answered()
                turn.next_message()
            case {"acp": "discard"}:
                turn.next_message()
            case {"acp": "end", "stop": stop}:
                turn.usage = TokenUsage(**row["usage"]) if row.get("usage") else None
                if stop == "finished":
                    turn.answered()
                elif stop == "truncated":
                    turn.cut_short()
                elif stop == "failed":
                    turn.failed(TurnFailure(**row["failure"]))
                self.end()
