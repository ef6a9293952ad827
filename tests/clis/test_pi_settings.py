"""pi obeys today's flags and settings in a resumed conversation, and a delete leaves nothing."""

import json

import pytest

from tests.support.contract import said

pytestmark = pytest.mark.parametrize("name", ["pi"])


def update_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def with_reasoning(models):
    for model in models["providers"]["mock"]["models"]:
        model["reasoning"] = True
    return models


def settings_seen(model):
    payload = model.requests[-1].payload
    tools = sorted(tool["name"] for tool in payload["tools"])
    return payload["model"], payload["reasoning"]["effort"], tools


async def test_a_changed_or_removed_setting_holds_after_a_resume(
    name, make_agent, make_pool, model, home
):
    agent = make_agent(name, args=lambda start: start.options)
    settings = home / ".pi/agent/settings.json"
    update_json(home / ".pi/agent/models.json", with_reasoning)
    update_json(settings, lambda old: old | {"defaultThinkingLevel": "low"})
    first = ["--model", "mock/other-model", "--thinking", "high", "--append-system-prompt", "Old."]
    async with make_pool(agent) as pool:
        chat = pool.session("chat", options=first)
        await chat.ask("one")
        assert settings_seen(model) == ("other-model", "high", ["bash", "edit", "read", "write"])
        await chat.configure(["--tools", "read", "--append-system-prompt", "New."])
        assert (await chat.ask("{{recall}}")).text == "one"
        assert settings_seen(model) == ("mock-model", "low", ["read"])
        assert "New." in model.requests[-1].body
        await chat.configure([])
        update_json(settings, lambda old: old | {"enabledModels": ["mock/other-model"]})
        written = settings.read_text()
        reply = await chat.ask("three")
        assert (*said(reply), reply.context_lost) == ("replied", "echo: three", False)
        assert settings_seen(model) == ("other-model", "low", ["bash", "edit", "read", "write"])
        assert len(model.requests[-1].prompts) == 3
    assert settings.read_text() == written


async def test_a_resumed_conversation_has_the_tools_of_a_new_one(
    name, make_agent, make_pool, model, home
):
    agent = make_agent(name)
    async with make_pool(agent) as pool:
        await pool.session("old").ask("one")
        await pool.session("old").suspend()
        update_json(home / ".pi/agent/settings.json", lambda old: old | {"defaultTools": ["ls"]})
        await pool.session("old").ask("two")
        await pool.session("new").ask("one")
    resumed, new = (request.payload["tools"] for request in model.requests[1:])
    assert resumed == new


@pytest.mark.parametrize("flag", ["--continue", "-r", "--session=other"])
async def test_a_flag_that_can_not_be_obeyed_is_refused_by_name(name, make_agent, make_pool, flag):
    async with make_pool(make_agent(name, args=[flag])) as pool:
        reply = await pool.session("chat").ask("hello")
    assert said(reply) == ("failed", "start_failed")
    assert flag.partition("=")[0] in reply.error.message


async def test_without_a_session_file_the_loss_of_context_is_reported(name, make_agent, make_pool):
    async with make_pool(make_agent(name, args=["--no-session"])) as pool:
        chat = pool.session("chat")
        assert said(await chat.ask("one")) == ("replied", "echo: one")
        await chat.suspend()
        reply = await chat.ask("{{recall}}")
    assert (reply.text, reply.context_lost) == ("one", True)  # The pool has told it.


async def test_no_prompt_goes_to_another_model_than_the_default(
    name, make_agent, make_pool, model, home
):
    agent = make_agent(name)
    update_json(home / ".pi/agent/settings.json", lambda old: old | {"defaultModel": "retired"})
    async with make_pool(agent) as pool:
        reply = await pool.session("chat").ask("hello")
    assert said(reply) == ("failed", "start_failed") and not model.requests
    assert "its default model mock/retired" in reply.error.message


async def test_delete_erases_a_long_output_that_pi_saved_elsewhere(
    name, make_agent, make_pool, tmp_path
):
    async with make_pool(make_agent(name)) as pool:
        chat = pool.session("chat")
        await chat.ask("{{tool:seq 20000}}")
        (saved,) = tmp_path.rglob("pi-bash-*")
        await chat.delete()
    assert not saved.exists()
