"""Reads steps from ACP's tool calls. An update holds only the fields that have changed."""

from bridge.tail import Row
from worker_pool._ipc.protocol import Streamed
from worker_pool._worker.drivers.steps import known_kind, step_began, step_changed, subject


def began(call: Row, name: str) -> Streamed:
    # Hermes gives a command only in the title, after its tool's name.
    title = _subject(call) or str(call.get("title") or "").removeprefix("terminal: ")
    return step_began(call.get("toolCallId"), name, _kind(call), title)


def changed(call: Row) -> Streamed:
    return step_changed(call.get("toolCallId"), _status(call), _kind(call), _subject(call))


def _kind(call: Row) -> str:
    match call:
        case {"kind": kind} | {"_meta": {"x.ai/tool": {"kind": kind}}}:  # Grok's first report.
            return known_kind(kind)
    return "other"


def _subject(call: Row) -> str:
    match call:
        case {"title": "use_tool", "rawInput": {"tool_name": str(tool)}}:
            return tool  # Grok calls every MCP tool through this one.
    kind = _kind(call)
    match kind, call.get("locations"):
        case "read" | "edit" | "delete" | "move", [{"path": str(path)}, *_]:
            return path
    return subject(kind, call.get("rawInput"))


def _status(call: Row) -> str:
    """Some agents call a command completed whatever its exit status."""
    match call.get("status"), call.get("rawOutput"):
        case "completed", {"exit_code": int(code)} | {"metadata": {"exit": int(code)}} if code:
            return "failed"
        case "completed", _:
            return "done"
        case "failed", _:
            return "failed"
    return "running"
