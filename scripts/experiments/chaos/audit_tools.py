"""Checks that a turn's tool ran at most once, and that only its answer or its expiry decided it."""

from collections.abc import Iterator

from scripts.experiments.chaos.evidence import Evidence, Fault, TurnEvidence
from scripts.experiments.chaos.requests import APPROVAL_TIMEOUT_S

CAN_COST_A_CALL = ("killed host", "killed node", "redeploy", "full disk")
"""A call of a host tool is stored before it begins, and is never begun after that host has gone."""
CAN_COST_A_COMMAND = ("full disk",)
CAN_COST_A_POST = ("paused", "full disk")
"""A request is denied if it can't be posted: the sink's time ran out, or the outbox had no room."""


def check_tool(turn: TurnEvidence, evidence: Evidence) -> Iterator[Fault]:
    if turn.tool_runs > 1:
        yield "rerun", f"ran its tool {turn.tool_runs} times"
    if sum(not post["redelivered"] for post in turn.entries["posted"]) > 1:
        yield "duplicate", "had its request posted again, and not marked so"
    if turn.asked.get("is_released"):
        return  # That version denies a request at once when its host has gone.
    answers = {entry["allows"] for entry in turn.entries["answered"]}
    was_allowed = turn.tool_runs or any(entry["allowed"] for entry in turn.entries["post ended"])
    if turn.asked.get("needs_approval") and was_allowed and True not in answers:
        yield "decision", "was allowed its tool, though nobody said yes"
    if not _went_on_without_its_tool(turn, evidence) or False in answers or has_expired(turn):
        return
    if evidence.has_model and (
        evidence.was_hit(turn, "killed worker")
        or evidence.was_hit(turn, "killed cli", since=evidence.cli_began(turn))
    ):
        return  # A CLI that has lost its worker, its shell or its relay fails the call by itself.
    if turn.asked["needs_approval"] and not answers:
        by_button = any(request["by_button"] for request in turn.entries["approving"])
        if not (by_button and evidence.was_hit(turn, *CAN_COST_A_POST)):
            yield "decision", "went on before its request had an answer or had expired"
    elif not evidence.was_hit(
        turn, *(CAN_COST_A_COMMAND if turn.asked["tool"] == "shell" else CAN_COST_A_CALL)
    ):
        yield "decision", "went on without its tool, though nobody said no"


def has_expired(turn: TurnEvidence) -> bool:
    """If no host lived to be asked, the request can't have expired before its turn was that old."""
    earliest = (turn.stored.get("started_at") or turn.asked["at"]) + APPROVAL_TIMEOUT_S
    expiries = [request["expires_at"] for request in turn.entries["approving"]] or [earliest]
    return bool(turn.asked["needs_approval"]) and min(expiries) <= turn.ended_at


def _went_on_without_its_tool(turn: TurnEvidence, evidence: Evidence) -> bool:
    if "tool" not in turn.asked or turn.stored["outcome"] != "replied" or turn.tool_runs:
        return False
    if evidence.has_model:  # A steer may have come before the model could call the tool.
        was_called = any(request["answer"] is None for request in turn.requests)
    else:  # Only its transcript shows what Demo was allowed, and a rewind may have cut that.
        was_called = bool(turn.written)
    return was_called and not evidence.was_cancelled(turn)
