"""The host's tools on each real CLI, through a suspend and two redeploys."""

import json
import re
from functools import partial

import psutil
import pytest

from tests.support import real_clis
from tests.support.abilities import call
from tests.support.contract import mocked_agent
from tests.support.contract_bot import has_image
from tests.support.faults import submit_unread
from tests.support.host import hosted
from tests.support.processes import thaw
from tests.support.tool_bot import TOOLS, add, lines, note, tools_of
from tests.support.waiting import until


def directive(name, model, tool, **arguments):
    """Have the mock model call the tool, by the name that this CLI gives it."""
    if name == "grok":
        return call("use_tool", tool_name=f"host__{tool}", tool_input=arguments)
    (shown,) = [one for one in model.requests[0].tools if re.search(r"host\W*_*add$", one)]
    return call(shown.removesuffix("add") + tool, **arguments)


def lacks_mcp(name):
    return name == "hermes" and not [*real_clis.BIN.glob("../hermes/lib/*/site-packages/mcp")]


@pytest.mark.parametrize("name", real_clis.AGENTS)
async def test_host_tools(name, make_pool, tmp_path, state_dir):
    asked, path = [], str(tmp_path / "log")

    async def approver(request):
        asked.append(request.tool)
        return True

    async def told(tool, **arguments):
        reply = await chat.ask(use(tool, **arguments), author="Ann", turn_id=tool)
        assert reply.outcome == "replied", reply
        return last_result()

    def last_result():
        return json.dumps(json.loads(model.requests[-1].body)[-3:])

    with mocked_agent(name, tmp_path) as (agent, model):
        use, pool = partial(directive, name, model), partial(make_pool, agent, approver=approver)
        tools = [add]
        async with pool(tools=lambda _: tools, on_exit="detach") as first:
            chat = first.session("chat", instructions="Be brief.")
            reply = await chat.ask("hello")
            if lacks_mcp(name):
                assert "hermes-agent[acp,mcp]" in reply.error.message
                pytest.skip("this installation of Hermes has no MCP, and was refused")
            assert "7654321" in await told("add", a=7654320)
            steps = await chat.turn("add").steps()
            assert [(step.kind, step.title) for step in steps] == [("other", "add")]
            await chat.suspend()
            tools = TOOLS
            assert "for Ann in chat/whoami" in await told("whoami")
            assert "No such ticket." in await told("refuse")
            assert "refunded 7" in await told("refund", amount=7)
            await told("picture")
            assert has_image(model.requests[-1]) == (name != "hermes")

            turn = await chat.submit(use("held", path=path))
            await until(lambda: lines(path))
            await turn.cancel()
            await until(lambda: lines(path) == ["began", "cancelled"])

            await chat.wake()
            info = await submit_unread(chat, state_dir, use("held", path=path))
        count = len(model.requests)
        thaw(info.cli_pid)
        await until(lambda: len(model.requests) > count)  # The CLI calls while there is no host.
        async with hosted(state_dir, agent, tools=tools_of) as host:
            await until(lambda: lines(path).count("began") == 2)
            await host.kill()
        note(path, "go")
        async with pool(tools=TOOLS) as last:
            assert (await last.session("chat").turn("t")).outcome == "replied"
        assert "outcome is unknown" in last_result()
    assert (asked, lines(path).count("began")) == (["refund"], 2)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("claude", ["--settings", '{"permissions": {"ask": ["mcp__host"]}}']),
        ("codex", ["--ask-for-approval", "never"]),
        ("pi", ["--tools", "read"]),
        ("pi", ["--no-tools"]),
    ],
)
async def test_a_strict_cli_still_has_the_hosts_tools(name, args, make_agent, make_pool, model):
    async with make_pool(make_agent(name, args=args), tools=[add]) as pool:
        await pool.session("chat").ask("hello")
        await pool.session("chat").ask(directive(name, model, "add", a=7654320))
    assert "7654321" in model.requests[-1].body
    assert name != "pi" or "bash" not in model.requests[-1].tools


@pytest.mark.parametrize("name", [one for one in real_clis.AGENTS if one not in ("claude", "pi")])
async def test_the_tools_come_back_after_their_relay_is_killed(name, make_pool, tmp_path):
    async def can_add(number):
        await chat.ask(directive(name, model, "add", a=number))
        return str(number + 1) in json.dumps(json.loads(model.requests[-1].body)[-3:])

    if lacks_mcp(name):
        pytest.skip("this installation of Hermes has no MCP")
    with mocked_agent(name, tmp_path) as (agent, model):
        async with make_pool(agent, tools=[add]) as pool:
            chat = pool.session("chat")
            await chat.ask("hello")
            assert await can_add(7654320)
            info = await chat.info()
            assert info.generation == 1
            beneath = psutil.Process(info.worker_pid).children(recursive=True)
            relays = [one for one in beneath if "relay.py" in " ".join(one.cmdline())]
            assert relays
            for relay in relays:
                relay.kill()
            await chat.ask("Still there?")
            assert await can_add(8765430)
