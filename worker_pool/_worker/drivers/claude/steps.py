"""Reads steps and the plan from Claude Code's tool calls and their results."""

from collections.abc import Iterator

from bridge.tail import Row
from worker_pool._ipc.protocol import Streamed
from worker_pool._worker.drivers import steps

KINDS = {
    **dict.fromkeys(("Bash", "PowerShell"), "execute"),
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit", "Write"), "edit"),
    **dict.fromkeys(("Glob", "Grep"), "search"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "fetch"),
    **dict.fromkeys(("Agent", "Task"), "think"),
    "Read": "read",
    "ExitPlanMode": "switch_mode",
}


class ClaudeSteps:
    """`TodoWrite` gives the whole plan. Newer versions change it task by task instead."""

    def __init__(self) -> None:
        self._tasks: dict[str, Row] = {}

    def read(self, blocks: list[Row], result: object) -> Iterator[Streamed]:
        """Take a message's blocks, and the `tool_use_result` that came with them."""
        for block in blocks:
            match block:
                case {"type": "tool_use", "id": id, "name": str(tool), "input": arguments}:
                    kind = KINDS.get(tool, "other")
                    yield steps.step_began(id, tool, kind, steps.subject(kind, arguments))
                    yield from self._change_plan(tool, arguments)
                case {"type": "tool_result", "tool_use_id": id}:
                    yield steps.step_changed(id, "failed" if block.get("is_error") else "done")
        match result:
            case {"task": {"id": str(id), "subject": str(subject)}} if id not in self._tasks:
                self._tasks[id] = {"subject": subject}
                if len(self._tasks) > steps.MAX_PLAN_ITEMS:
                    del self._tasks[next(iter(self._tasks))]
                yield steps.plan_changed(self._tasks.values(), "subject")

    def _change_plan(self, tool: str, arguments: object) -> Iterator[Streamed]:
        match tool, arguments:
            case "TodoWrite", {"todos": list(todos)}:
                yield steps.plan_changed(todos, "content")
            case "TaskUpdate", {"taskId": str(id), **changes} if id in self._tasks:
                self._tasks[id] |= {k: v for k, v in changes.items() if k in ("subject", "status")}
                if changes.get("status") == "deleted":
                    del self._tasks[id]
                yield steps.plan_changed(self._tasks.values(), "subject")
