"""The tools and forms of Codex's MCP servers reach the approver."""

import json

import pytest

from tests.support import mcp_server
from tests.support.abilities import call
from tests.support.contract import ManualApprover, said
from worker_pool import Allow, Deny

pytestmark = pytest.mark.parametrize("name", ["codex"])


async def test_a_tool_call_and_a_form_wait_for_the_approver(
    name, make_agent, make_pool, model, home, cwd
):
    async def decide(directive, verdict):
        turn = await chat.submit(f"go {directive}")
        request, future = await approver.next_call()
        future.set_result(verdict)
        assert (await turn).outcome == "replied"
        return request

    approver = ManualApprover()
    agent = make_agent(name, args=mcp_server.codex_arguments(cwd, required=True))
    config = (home / ".codex/config.toml").read_text()
    write = call("mcp__bot.write", name="note")
    async with make_pool(agent, approver=approver) as pool:
        chat = pool.session("chat")
        request = await decide(write, Deny("not today"))
        assert (request.tool, request.input) == ("mcp__bot__write", {"name": "note"})
        assert not (cwd / "note").exists()
        assert "not today" in model.requests[-1].body

        await decide(write, Allow(remember=True))
        (cwd / "note").unlink()
        assert said(await chat.ask(f"again {write}")) == ("replied", "echo: again")
        assert (cwd / "note").exists()
        await decide(call("mcp__bot.write", name="other"), False)

        answers = {"Your order? (size)": "large", "Your order? (count)": "2"}
        request = await decide(call("mcp__bot.ask"), Allow(answers=answers))
        assert {one.text: one.options for one in request.questions} == {
            "Your order? (size)": ("small", "large"),
            "Your order? (count)": (),
        }
        form = json.loads((cwd / "form.json").read_text())
        assert (form["action"], form["content"]) == ("accept", {"size": "large", "count": 2})
    assert (home / ".codex/config.toml").read_text() == config
