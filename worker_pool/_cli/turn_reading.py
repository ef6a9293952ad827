"""Reads a session's last turns from its pool, for `why` and `history`."""

from worker_pool._cli.client import Json, PoolClient, session_path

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
        "asked_at": turn["entry"].get("at"),
        "reply": None if turn["open"] else client.get(path),
    }
