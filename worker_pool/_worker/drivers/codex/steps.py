"""Reads steps from the items of a Codex turn."""

import shlex
from contextlib import suppress

from bridge.tail import Row
from worker_pool._ipc.protocol import Streamed
from worker_pool._worker.drivers.steps import step_began, step_changed

KINDS = {
    "commandExecution": "execute",
    "fileChange": "edit",
    "imageView": "read",
    "webSearch": "fetch",
    "collabAgentToolCall": "think",
    **dict.fromkeys(("dynamicToolCall", "imageGeneration", "mcpToolCall", "sleep"), "other"),
}
"""The kind of each type of item that is a tool call."""
STATUSES = {"failed": "failed", "declined": "denied"}
SHELL_OPERATORS = frozenset("|&;<>`$\n")
MAX_SPLIT_CHARS = 20_000
"""`shlex` takes quadratic time on one long word."""


def began(item: Row) -> Streamed:
    sleep_s = item["durationMs"] / 1000 if item["type"] == "sleep" else 0
    tool = item.get("tool") or item["type"]
    kind = "read" if _file_read(item) else KINDS[item["type"]]
    return step_began(item["id"], tool, kind, _title(item), sleep_s)


def ended(item: Row) -> Streamed:
    status = STATUSES.get(item.get("status", ""), "done")
    return step_changed(item["id"], status, title=_title(item))


def _file_read(item: Row) -> str:
    """Codex reads files with commands, and marks those. Only a simple one can't do more."""
    match item:
        case {"commandActions": [{"type": "read", "path": str(path)}], "command": str(command)}:
            return path if SHELL_OPERATORS.isdisjoint(command) else ""
    return ""


def _title(item: Row) -> str:
    if path := _file_read(item):
        return path
    match item:
        case {"command": str(command)}:
            with suppress(ValueError):  # Codex wraps the model's command in a call of a shell.
                words = shlex.split(command[:MAX_SPLIT_CHARS])
                if len(words) == 3 and words[1] in ("-c", "-lc"):
                    return words[2]
            return command
        case {"changes": list(changes)}:
            return ", ".join(change["path"] for change in changes)
        case {"server": server, "tool": tool}:
            return f"mcp__{server}__{tool}"
    return str(item.get("query") or item.get("path") or "")
