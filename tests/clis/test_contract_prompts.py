"""The contract for models, instructions, typed answers and commands. Each start serves several."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import real_clis
from tests.support.abilities import ABILITIES, call
from tests.support.contract import said
from tests.support.waiting import in_state
from worker_pool import InvalidRequest

OTHER_MODEL = {"pi": "mock/other-model", "opencode": "mock/other-model", "grok": "other"}
OTHER_MODEL |= {"qwen": "other-model(openai)"}
OWN_RULE = {name: ["--append-system-prompt", "RULE-O"] for name in ("claude", "pi")}
OWN_RULE["codex"] = ["-c", 'developer_instructions="RULE-O"']
SKILLS = {
    "claude": ".claude/skills",
    "codex": ".codex/skills",
    "pi": ".pi/agent/skills",
    "grok": ".grok/skills",
    "opencode": ".config/opencode/skills",
}
pytestmark = pytest.mark.parametrize("name", real_clis.AGENTS)


@dataclass
class Triage:
    urgent: bool


def list_another_model(home):
    grok = (file := home / ".grok/config.toml").read_text()
    table = grok.partition("[model.mock]")[2].replace("mock-model", "other-model")
    file.write_text(f"{grok}\n[model.other]{table}")
    opencode = json.loads((file := home / ".config/opencode/opencode.json").read_text())
    models = opencode["provider"]["mock"]["models"]
    models["other-model"] = models["mock-model"]
    file.write_text(json.dumps(opencode))
    qwen = json.loads((file := home / ".qwen/settings.json").read_text())
    listed = qwen["modelProviders"]["openai"]
    listed.append(listed[0] | {"id": "other-model"})
    file.write_text(json.dumps(qwen))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_the_model_and_the_instructions(name, make_pool, make_agent, model, home):
    own_rule = OWN_RULE.get(name, [])
    agent = make_agent(name, args=own_rule, instructions="The agent's RULE-A ${MOCK_KEY}.")
    list_another_model(home)
    operators = files_of(home)

    async def last_request(chat, prompt):
        assert (await chat.ask(prompt)).outcome == "replied"
        return model.requests[-1].model, json.dumps(model.requests[-1].payload)

    async with make_pool(agent) as pool:
        other = OTHER_MODEL.get(name, "other-model")
        chat = pool.session("chat", model=other, instructions="The session's RULE-S.")
        used, sent = await last_request(chat, "First")
        assert (used, "RULE-S" in sent, "RULE-A" in sent) == ("other-model", True, False)
        await chat.configure(instructions=None)
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        used, sent = await last_request(chat, "Second")
        assert (used, "RULE-A $" in sent, "First" in sent) == ("other-model", True, True)
        if ABILITIES[name].compaction_mark:
            assert (await (await chat.compact())).outcome == "silent"
            used, sent = await last_request(chat, "Third")
            assert (used, "RULE-A" in sent, "RULE-S" in sent) == ("other-model", True, False)
        await chat.configure(model=None)
        used, sent = await last_request(chat, "Fourth")
        assert ("RULE-A" in sent, "RULE-O" in sent) == (True, bool(own_rule))
        assert used != "other-model" or name == "qwen"
    assert files_of(home) == operators


async def test_typed_answers_authors_and_commands(name, make_pool, make_agent, model, home, cwd):
    agent = make_agent(name)
    (skill := home / SKILLS.get(name, "unused") / "greet/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Greets.\n---\nSKILL-BODY\n")
    (cwd / "secret.txt").write_text("FILE-BODY")
    answer = '{{say:{\\"urgent\\": true} }}'
    if name == "claude":
        answer = call("StructuredOutput", urgent=True)

    async with make_pool(agent, on_exit="detach") as pool:
        chat = pool.session("chat")
        reply = await chat.ask(answer, schema=Triage, author="ann")
        assert (reply.data, reply.author) == ({"urgent": True}, "ann")
        assert '[Message from \\"ann\\"]' in model.requests[-1].body
        is_enforced = '"urgent": {"type": "boolean"}' in json.dumps(model.requests[-1].payload)
        assert is_enforced == (name in ("claude", "codex", "grok"))
        await chat.submit("Prose {{slow:1}}", schema=Triage, turn_id="late")
        await in_state(chat, "working")
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        assert said(await chat.turn("late")) == ("failed", "invalid_output")
        listed = {one.name: one.description for one in await chat.commands()}
        assert listed.get("greet") == ("Greets." if name in SKILLS else None)
        for unsafe in ("clear", "model", "always-approve", "reset"):
            with pytest.raises(InvalidRequest, match="not one of"):
                await chat.command(unsafe)
        assert (await chat.ask("/greet plain")).text.endswith("/greet plain")
        sent = json.dumps(model.requests[-1].payload)
        assert "SKILL-BODY" not in sent and '"urgent": {"type": "boolean"}' not in sent
        if name in SKILLS:
            args = "Zoe @secret.txt !`cat secret.txt`"
            later = datetime.now(UTC) + timedelta(seconds=0.5)
            turn = await chat.command("greet", args, author="bob", not_before=later)
            await chat.suspend()  # The next CLI gets the command as soon as it is ready.
            assert (await turn).outcome == "replied"
            sent = model.requests[-1].body
            assert "SKILL-BODY" in sent and "Zoe" in sent and "FILE-BODY" not in sent
            assert '[Message from \\"bob\\"]' in sent
        for builtin in listed.keys() & {"context", "session-info"}:
            assert (await (await chat.command(builtin))).outcome == "replied"
            assert said(await chat.ask("After")) == ("replied", "echo: After")
