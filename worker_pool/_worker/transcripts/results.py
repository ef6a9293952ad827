"""Decides a turn's result from its transcript rows and the CLI's end event. This does no I/O."""

import time
from collections.abc import Sequence
from functools import reduce

from bridge.errors import stated_delay_s
from bridge.turns import COMPLETED, Outcome, ParsedTurn, TokenUsage, TurnFailure, well_formed
from worker_pool._ipc.protocol import TurnResult
from worker_pool._records import replace
from worker_pool._worker.drivers.base import EndEvent

LAST_TIME = 253_402_300_799
"""The last second that a `datetime` can hold."""
MAX_USAGE = 10**12
NOT_UNDERSTOOD = TurnFailure(
    "api", "the CLI ended the turn in a way that is not understood, and wrote no answer"
)
CUT_BEFORE_ANSWER = TurnFailure("api", "the agent reached a limit before it wrote any answer")


def join(parts: Sequence[ParsedTurn]) -> ParsedTurn:
    """Return a turn with all the answers of these, which ends as the last of them does.

    A single part may be returned itself, so change the result only when the parts are done with.
    """
    *earlier, last = parts
    if not earlier and last.outcome is not Outcome.SILENT:
        return last
    usages = [part.usage for part in parts if part.usage]
    turn = replace(
        last,
        pieces=list(last.pieces),
        earlier_answers=[text for part in earlier for text in part.answers] + last.earlier_answers,
        narration=next((part.narration for part in reversed(parts) if part.narration), ""),
        asides={id: text for part in parts for id, text in part.asides.items()},
        truncated=any(part.truncated for part in parts),
        usage=reduce(TokenUsage.__add__, usages) if usages else None,
    )
    if turn.outcome is Outcome.SILENT:
        turn.answered()
    return turn


def apply_end(turn: ParsedTurn, end: EndEvent) -> str | None:
    """Fill in what only the event knows. Return a line for the log if the two disagree."""
    turn.usage = end.usage or turn.usage
    if end.subagents_usage:
        turn.usage = end.subagents_usage + (turn.usage or TokenUsage())
    if turn.outcome is None and (end.outcome in COMPLETED or end.text.strip()):
        turn.answered()
    if end.failure:
        # The rows' failure is kept only if it names a cause, and the event adds no time to retry.
        read = turn.failure if end.failure.retry_at is None else None
        turn.failed(read if read and read.code != "api" else end.failure)
    turn.truncated |= end.truncated
    if end.failure:
        return None
    if end.outcome is None:
        if turn.outcome is None:
            turn.failed(NOT_UNDERSTOOD)
        return "the CLI's end event was not understood, so its transcript decided the turn"
    if end.outcome in COMPLETED:
        if turn.final_outcome not in COMPLETED:
            return f"the CLI reported a success, but its transcript says {turn.outcome} and decides"
    elif turn.outcome is not Outcome.REPLIED:
        turn.interrupted()
    return None


def result_of(turn: ParsedTurn) -> TurnResult:
    outcome, failure = turn.final_outcome, turn.failure
    if turn.truncated and outcome is Outcome.SILENT:
        outcome, failure = Outcome.FAILED, CUT_BEFORE_ANSWER
    usage = _storable_usage(turn.usage) if turn.usage else None
    asides = {id: well_formed(text) for id, text in turn.asides.items() if text.strip()}
    result = TurnResult(
        str(outcome), turn.text, usage=usage, truncated=turn.truncated, asides=asides
    )
    if failure is None or outcome is Outcome.REPLIED:
        return result
    delay_s = stated_delay_s(str(failure.message)) if outcome is Outcome.LIMITED else None
    at = time.time() + delay_s if delay_s else failure.retry_at
    return replace(
        result,
        error_code=failure.code,
        error_message=well_formed(str(failure.message)),
        retry_time=at if isinstance(at, int | float) and 0 < at <= LAST_TIME else None,
    )


def _storable_usage(usage: TokenUsage) -> dict[str, float | None]:
    """Leave out a figure that the pipe or the store would refuse, which would cost the reply."""
    return {
        name: value
        for name, value in vars(usage).items()
        if isinstance(value, int | float) and abs(value) < MAX_USAGE
    }
