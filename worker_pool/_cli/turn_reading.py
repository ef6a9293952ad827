"""Reads a session's last turns from its pool, for `why` and `history`."""

import click

from worker_pool._cli.client import Json, PoolClient, session_path
from worker_pool._cli.text import age, excerpt, pasteable

ENTRIES_PER_TURN = 20


def list_turns(client: PoolClient, id: str, count: int) -> list[Json]:
    """List the last `count` turns that ended and the open ones, each with its prompt."""
    queued = len(client.get(session_path(id, "turns"), open_only=True)["turns"])
    listed = client.get(session_path(id, "turns"), limit=count + queued)["turns"]
    shown = [turn for turn in listed if not turn["open"]][-count:]
    shown += [turn for turn in listed if turn["open"]]
    history = client.get(session_path(id, "history"), limit=count * ENTRIES_PER_TURN + queued)
    prompts = {entry["turn_id"]: entry for entry in history["history"] if entry["role"] == "user"}
    return [turn | {"entry": prompts.get(turn["turn_id"], {})} for turn in shown]


def read_turn(client: PoolClient, id: str, turn: Json) -> Json:
    """Describe a turn that `list_turns` gave."""
    path = session_path(id, "turns", turn["turn_id"])
    return {
        "turn_id": turn["turn_id"],
        "prompt": turn["entry"].get("text"),
        "author": turn["entry"].get("author"),
        "asked_at": turn["entry"].get("at"),
        "reply": None if turn["open"] else client.get(path),
    }


def turn_heading(turn: Json) -> str:
    when = f", {age(turn['asked_at'])} ago" if turn["asked_at"] else ""
    who = f", by {excerpt(turn['author'])}" if turn["author"] else ""
    return "\n" + click.style(f"turn {pasteable(turn['turn_id'])}{when}{who}", dim=True)
