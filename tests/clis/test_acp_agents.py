"""What the real ACP agents do beyond the contract suite."""

import base64
import re
import threading
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest

from tests.support import real_clis
from tests.support.abilities import call
from tests.support.contract import ManualApprover, said
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Deny

ACP_AGENTS = [name for name in real_clis.AGENTS if name in real_clis.ACP_AGENTS]
FILES = {
    "grok": (".grok/config.toml", ".grok/AGENTS.md"),
    "hermes": (".hermes/config.yaml", ".hermes/SOUL.md"),
    "opencode": (".config/opencode/opencode.json", ".config/opencode/AGENTS.md"),
    "gemini": (".gemini/settings.json", ".gemini/GEMINI.md"),
    "qwen": (".qwen/settings.json", ".qwen/QWEN.md"),
}
"""Where each agent has its settings and its user's instructions, under HOME."""


def only(name):
    """Run a case on this agent alone, and only in a run that includes the agent."""
    skip = pytest.mark.skipif(name not in ACP_AGENTS, reason=f"scripts/compat runs {name}")
    return pytest.mark.parametrize("name", [pytest.param(name, marks=skip)])


@pytest.mark.parametrize("name", ACP_AGENTS)
async def test_a_resume_has_todays_model_instructions_and_folder(
    name, make_agent, make_pool, model, home, cwd
):
    agent, (settings, instructions) = make_agent(name), (home / file for file in FILES[name])
    instructions.write_text("Speak of herons.")
    (cwd / "old").mkdir()
    (cwd / "link").symlink_to("old")
    async with make_pool(agent) as pool:
        chat = pool.session("chat", cwd=cwd / "link")
        await chat.ask("walnut")
        assert "herons" in str(model.requests[-1].payload)
        await chat.suspend()

        text = settings.read_text().replace("mock-model", "other-model")
        if name == "grok":
            text = text.replace('"mock"', '"other"').replace("model.mock", "model.other")
        settings.write_text(text)
        instructions.write_text("Speak of ibises.")
        (cwd / "old").rename(cwd / "new")
        (cwd / "link").unlink()
        (cwd / "link").symlink_to("new")

        reply = await chat.ask("{{recall}}")
        assert (reply.text, reply.context_lost) == ("walnut", False)
        assert model.requests[-1].model == "other-model"
        # Grok stores its instructions as a part of the conversation, and never reads them again.
        assert ("herons" if name == "grok" else "ibises") in str(model.requests[-1].payload)
        await chat.ask("{{tool:pwd -P}}")
        assert str(cwd / "new") in model.requests[-1].body.rpartition("pwd -P")[2]


@only("grok")
async def test_grok_drops_a_false_start_and_reports_a_background_task(name, make_agent, make_pool):
    async def allow(request):
        return True

    async with make_pool(make_agent(name), sink=(sink := Recorder()), approver=allow) as pool:
        chat = pool.session("chat")
        turn = await chat.submit("whole {{torn}}")
        assert {"reset", "retry"} <= {step.kind async for step in turn.stream()}
        assert said(await turn) == ("replied", "echo: whole")

        await chat.ask("start {{background:until [ -e done ]; do sleep 0.05; done}}")
        await in_state(chat, "background")
        assert (await chat.suspend(dry_run=True)).outcome == "deferred"
        Path("done").touch()
        await until(lambda: len(sink.texts) == 3)
        assert sink.texts[1:] == ["echo: start", "echo: a task's report"]
        await in_state(chat, "idle")


@only("grok")
async def test_groks_subagent_is_background_work_and_its_tokens_count(
    name, make_agent, make_pool, model
):
    async def allow(request):
        return True

    let_go, respond = threading.Event(), model.respond
    model.respond = lambda request: (
        (request.prompts[-1] != "B" or let_go.wait(60)) and respond(request)
    )
    async with make_pool(make_agent(name), sink=(sink := Recorder()), approver=allow) as pool:
        chat = pool.session("chat")
        await chat.ask("go " + call("spawn_subagent", description="A", prompt="B"))
        assert (await chat.suspend(dry_run=True)).outcome == "deferred"
        let_go.set()
        await until(lambda: len(sink.texts) == 2)
        assert (await chat.info()).usage.input_tokens == 10 * len(model.requests) == 40


@only("grok")
async def test_groks_plan_goes_to_the_approver(name, make_agent, make_pool, model):
    async with make_pool(make_agent(name), approver=(approver := ManualApprover())) as pool:
        chat = pool.session("chat")
        await chat.ask(call("enter_plan_mode"))
        plan_file = re.search(r"/[^ ]*/plan\.md", model.requests[-1].body)[0]
        Path(plan_file).write_text("Count the herons.")
        for verdict, told in [(Deny("Count ibises."), "Count ibises."), (True, "approved")]:
            turn = await chat.submit("go " + call("exit_plan_mode"))
            request, answer = await approver.next_call()
            assert request.input == {"plan": "Count the herons."}
            answer.set_result(verdict)
            assert said(await turn) == ("replied", "echo: go")
            assert told in model.requests[-1].body.rpartition('"tool_calls"')[2]


@only("hermes")
async def test_hermes_resumes_with_the_turns_after_a_compaction_that_changed_its_id(
    name, make_agent, make_pool, model, home
):
    agent = make_agent(name)
    with open(home / FILES[name][0], "a") as config:
        config.write("compression: {in_place: false, protect_first_n: 0, protect_last_n: 1}\n")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        for prompt in ["filler {{big:100}}"] * 3 + ["brim {{overflow}}", "walnut"]:
            await chat.ask(prompt)
        assert "untitled" in model.requests[-1].body  # The mock model gives this summary.
        await chat.suspend()
        reply = await chat.ask("{{recall}}")
        assert (reply.text.splitlines()[-1], reply.context_lost) == ("walnut", False)


@only("hermes")
async def test_hermes_reports_what_it_ran_in_the_background(name, make_agent, make_pool, model):
    let_go, respond = threading.Event(), model.respond

    def respond_late_to_subagent(request):
        if request.prompts[-1] == "herons":
            let_go.wait(60)
        return respond(request)

    model.respond = respond_late_to_subagent
    async with make_pool(make_agent(name), sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        await chat.ask("go " + call("delegate_task", goal="herons"))
        assert (await chat.suspend(dry_run=True)).outcome == "deferred"
        let_go.set()
        await until(lambda: len(sink.texts) == 2)
        assert "echo: herons" in sink.texts[1]
        await in_state(chat, "idle")
        assert (await chat.info()).usage.input_tokens == 10 * len(model.requests) == 40

        await chat.ask("go {{background:until [ -e done ]; do sleep 0.05; done}}")
        await in_state(chat, "background")
        Path("done").touch()
        await until(lambda: len(sink.texts) == 4)
        assert "has ended" in sink.texts[3]
        await in_state(chat, "idle")
        assert len(sink.texts) == 4


@only("hermes")
async def test_hermes_stays_compacted_after_a_suspend(name, make_agent, make_pool, model, home):
    agent = make_agent(name)
    with open(home / FILES[name][0], "a") as config:
        config.write("compression: {protect_first_n: 0, protect_last_n: 1}\n")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        for _ in range(4):
            await chat.ask("filler {{big:100}}")
        full = len(model.requests[-1].body)
        assert said(await (await chat.compact())) == ("silent", "")
        await chat.ask("walnut")
        compacted = len(model.requests[-1].body)
        await chat.suspend()
        reply = await chat.ask("{{say:fine}}")
        assert (reply.text, reply.context_lost) == ("fine", False)
        assert model.requests[-1].prompts.count("walnut") == 1
        assert compacted < len(model.requests[-1].body) < compacted + 1000 < full


@only("opencode")
async def test_opencode_drops_a_false_start_and_counts_a_subagent(name, make_agent, make_pool):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        assert said(await chat.ask("whole {{torn}}")) == ("replied", "echo: whole")
        reply = await chat.ask(call("task", description="A", prompt="B", subagent_type="general"))
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (30, 15)


@only("opencode")
async def test_opencodes_port_needs_a_password_that_is_new_at_each_start(
    name, make_agent, make_pool
):
    passwords = set()
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        for _ in range(2):
            await chat.ask("hello")
            process = psutil.Process((await chat.info()).cli_pid)
            (address,) = [one.laddr for one in process.net_connections() if one.status == "LISTEN"]
            assert address.ip == "127.0.0.1"
            request = urllib.request.Request(f"http://127.0.0.1:{address.port}/session")
            client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with pytest.raises(HTTPError, match="401"):
                client.open(request)
            passwords.add(password := process.environ()["OPENCODE_SERVER_PASSWORD"])
            login = base64.b64encode(f"opencode:{password}".encode()).decode()
            request.add_header("Authorization", f"Basic {login}")
            with client.open(request) as response:
                assert response.read().count(b'"slug"') == 1  # A resume leaves no second session.
            await chat.suspend()
    assert len(passwords) == 2
