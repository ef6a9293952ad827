"""Builds the events in which a driver reports tool calls and the plan, alike for every CLI."""

from collections.abc import Iterable

from bridge.tail import Row
from worker_pool._ipc.protocol import Streamed, ToolStep
from worker_pool._worker.drivers.base import SUMMARY_CHARS, TOOL_SERVER, one_line

KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode")
TITLE_ARGUMENTS = {
    "execute": ("command",),
    "search": ("pattern", "query", "path"),
    "fetch": ("url", "query"),
    "think": ("description",),
    **dict.fromkeys(
        ("read", "edit", "delete", "move"),
        ("file_path", "path", "filePath", "notebook_path", "target_file"),
    ),
}
"""For each kind of call, the arguments that may say what it is about. The first one wins."""
PLAN_STATUSES = {
    "in_progress": "in_progress",
    "inProgress": "in_progress",
    "completed": "completed",
}
MAX_PLAN_ITEMS = 100
MCP_TITLES = (
    *("{server}__{tool}", "mcp__{server}__{tool}", "{server}_{tool}"),
    "{tool} ({server} MCP Server)",
)


def host_tools_by_title(names: Iterable[str]) -> dict[str, str]:
    """Map each title that a CLI may give one of the host's tools to that tool's own name."""
    return {
        form.format(server=TOOL_SERVER, tool=name): name for name in names for form in MCP_TITLES
    }


def known_kind(kind: object) -> str:
    return str(kind) if kind in KINDS else "other"


def subject(kind: str, arguments: object) -> str:
    given = arguments if isinstance(arguments, dict) else {}
    values = (given.get(name) for name in TITLE_ARGUMENTS.get(kind, ()))
    return next((value for value in values if value and isinstance(value, str)), "")


def step_began(id: object, tool: str, kind: str, title: str, wait_s: float = 0) -> Streamed:
    """Report a call. If it has no title, the tool's name stands for one."""
    name = _short(tool)
    return Streamed("tool", name, wait_s, ToolStep(_short(id), kind, _short(title) or name))


def step_changed(id: object, status: str, kind: str = "other", title: str = "") -> Streamed:
    """Report a call's status. It keeps its kind and its title, unless these say more."""
    return Streamed("step", step=ToolStep(_short(id), kind, _short(title), status))


def plan_changed(items: Iterable[Row], text_field: str) -> Streamed:
    plan = [
        [_short(item[text_field]), PLAN_STATUSES.get(item.get("status", ""), "pending")]
        for item in items
        if item.get("status") != "cancelled"
    ]
    return Streamed("plan", plan=plan[:MAX_PLAN_ITEMS])


def _short(text: object) -> str:
    return one_line(str(text)[: 10 * SUMMARY_CHARS], SUMMARY_CHARS)
