"""Steps, the plan, the model and the context's use look the same on every agent."""

import json
from pathlib import Path

import pytest

from tests.support.abilities import ABILITIES
from tests.support.contract import agents_with, live_session
from worker_pool import PlanItem

TODOS = {"todos": [{"id": "1", "content": "Mend it", "status": "pending"}]}
PLAN_CALLS = {
    "claude": ("TaskCreate", {"subject": "Mend it", "description": "Soon"}),
    "codex": ("update_plan", {"plan": [{"step": "Mend it", "status": "pending"}]}),
    "grok": ("todo_write", TODOS),
    "hermes": ("todo", TODOS),
}
FILE_TOOLS = {
    "claude": ("Read", "file_path", "Write", "file_path"),
    "pi": ("read", "path", "write", "path"),
    "grok": ("read_file", "target_file", "write", "file_path"),
    "hermes": ("read_file", "path", "write_file", "path"),
    "opencode": ("read", "filePath", "write", "filePath"),
    "gemini": ("read_file", "file_path", "write_file", "file_path"),
    "qwen": ("read_file", "file_path", "write_file", "file_path"),
}
"""The tools that read and write a file, each with the argument for its path."""
REFUSED = "touch refused && rm -rf nothing"


def read_and_write(name, old, new):
    if name == "codex":  # It does both through its shell.
        return [f"tool:cat {old}", f"patch:{new}"]
    read, read_path, write, write_path = FILE_TOOLS[name]
    written = {write_path: new, "content": "new"}
    return [f"call:{read} {json.dumps({read_path: old})}", f"call:{write} {json.dumps(written)}"]


@pytest.mark.parametrize("name", agents_with("has_model"))
async def test_the_same_calls_give_the_same_steps(name, tmp_path):
    can, asked = ABILITIES[name], []
    args = [*can.args, *(["-c", "tools.update_plan.enabled=true"] if name == "codex" else [])]
    env = {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}

    async def approve(request):
        asked.append(request)
        return REFUSED not in request.details

    async with live_session(name, tmp_path, args=args, env=env, approver=approve) as live:
        old, new = str(live.cwd / "old.txt"), str(live.cwd / "new.txt")
        Path(old).write_text("old\n")
        calls = ["tool:echo 'a b'", *read_and_write(name, old, new), "tool:ls absent"]
        calls.append(f"{can.asking_directive}:{REFUSED}")
        turn = await live.chat.submit(f"go {{{{each:{json.dumps(calls)}}}}}")
        streamed = [progress async for progress in turn.stream() if progress.step]
        steps = await turn.steps()
        assert [(step.kind, step.title, step.status) for step in steps] == [
            ("execute", "echo 'a b'", "done"),
            ("read", old, "done"),
            ("edit", new, "done"),
            # Gemini CLI reports no exit status.
            ("execute", "ls absent", "done" if name == "gemini" else "failed"),
            ("execute", REFUSED, "denied"),
        ]
        first, step = streamed[0], steps[0]
        assert (first.kind, first.step.kind) == ("tool", "execute")
        # These two announce a call before they have its arguments.
        assert first.step.title == step.title or name in ("opencode", "qwen")
        assert [*{one.step.id: one.step for one in streamed}.values()] == steps
        assert asked[-1].kind == "execute"
        assert all(one.kind == "edit" for one in asked if new in one.details)
        reply, info = await turn, await live.chat.info()
        assert reply.started_at <= step.started_at <= step.ended_at <= reply.ended_at
        # Grok gives the name that its settings have for the model, and Qwen Code adds its API.
        model = reply.model.removesuffix("(openai)")
        assert model.endswith("mock" if name == "grok" else live.model.requests[-1].model)
        assert info.context_tokens > 0
        assert name == "grok" or info.context_limit > info.context_tokens

        if name in PLAN_CALLS:
            tool, arguments = PLAN_CALLS[name]
            turn = await live.chat.submit(f"{{{{call:{tool} {json.dumps(arguments)} }}}}")
            plans = [progress.plan async for progress in turn.stream() if progress.kind == "plan"]
            assert plans[-1:] == [(PlanItem(text="Mend it", status="pending"),)]
