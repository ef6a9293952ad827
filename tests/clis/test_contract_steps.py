"""Steps, the plan, the model and the context's use look the same on every agent."""

import json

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


@pytest.mark.parametrize("name", agents_with("has_model"))
async def test_the_same_calls_give_the_same_steps(name, tmp_path):
    can, asked = ABILITIES[name], []
    args = [*can.args, *(["-c", "tools.update_plan.enabled=true"] if name == "codex" else [])]
    env = {"CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}

    async def approve(request):
        asked.append(request)
        return "refused" not in request.details

    async with live_session(name, tmp_path, args=args, env=env, approver=approve) as live:
        for command, status in [("echo 'a b'", "done"), ("ls absent", "failed")]:
            turn = await live.chat.submit(f"go {{{{tool:{command}}}}}")
            first, *_, last = [progress async for progress in turn.stream() if progress.step]
            (step,) = await turn.steps()
            assert (step.kind, step.title, step.status) == ("execute", command, status)
            assert (first.kind, first.step.kind, first.step.title) == ("tool", "execute", command)
            assert last.step == step
        reply, info = await turn, await live.chat.info()
        assert reply.started_at <= step.started_at <= step.ended_at <= reply.ended_at
        # Grok gives the name that its settings have for the model.
        assert reply.model.endswith("mock" if name == "grok" else live.model.requests[-1].model)
        assert info.context_tokens > 0
        assert name == "grok" or info.context_limit > info.context_tokens

        if name in PLAN_CALLS:
            tool, arguments = PLAN_CALLS[name]
            turn = await live.chat.submit(f"{{{{call:{tool} {json.dumps(arguments)} }}}}")
            plans = [progress.plan async for progress in turn.stream() if progress.kind == "plan"]
            assert plans[-1:] == [(PlanItem(text="Mend it", status="pending"),)]

        if can.asking_directive:
            turn = await live.chat.submit(can.create("refused"))
            await turn
            (step,) = await turn.steps()
            assert (step.kind, step.status) == ("execute", "denied")
            # On pi it is an extension that asks, and its dialog names no call.
            assert asked[-1].kind == ("other" if name == "pi" else "execute")
