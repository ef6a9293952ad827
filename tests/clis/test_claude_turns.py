"""On the real Claude Code, hooks, limits, MCP servers and tools cost no answer and hide nothing."""

import json
import sys
import time
from pathlib import Path

import pytest

from tests.support import claude_code
from tests.support.abilities import QUESTION, call
from tests.support.claude_code import ONCE, hook, printing
from tests.support.contract import said
from tests.support.contract_bot import asks_the_question
from tests.support.mock_model import Answer
from tests.support.waiting import in_state, speaking, until
from worker_pool import Allow

open_claude = claude_code.open_claude

ONCE_FROZEN = "until [ -e worker-is-frozen ]; do sleep 0.02; done"
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
MCP_SERVER = str(Path(claude_code.__file__).with_name("mcp_form_server.py"))


async def test_both_answers_are_sent_when_a_stop_hook_makes_the_model_go_on(open_claude):
    command = "[ -e again ] || exit 0; mv again script; sh script; echo go on >&2; exit 2"
    async with open_claude(settings=hook("Stop", command)) as claude:
        answers = iter(["first", "second", "third", "fourth"])
        claude.model.respond = lambda _: Answer(next(answers))
        (claude.cwd / "again").touch()
        await (await claude.chat.submit("live")).deliveries()
        assert claude.sink.texts == ["first\n\nsecond"]

        (claude.cwd / "again").write_text(ONCE_FROZEN)
        reply = await claude.recovered("killed", once_written=lambda rows: '"fourth"' in rows)
        assert said(reply) == ("replied", "third\n\nfourth")


@pytest.mark.parametrize(
    "command",
    ["echo not now >&2; exit 2", printing(**{"continue": False, "stopReason": "not now"})],
    ids=["exit 2", "continue false"],
)
async def test_a_prompt_that_a_hook_refuses_is_rejected_and_nothing_is_sent(open_claude, command):
    async with open_claude(settings=hook("UserPromptSubmit", ONCE + command)) as claude:
        turn = await claude.chat.submit("refused")
        assert (said(await turn), await turn.deliveries()) == (("failed", "rejected"), [])
        assert (await turn).error.message == "a hook refused the prompt: not now"
        assert said(await claude.chat.ask("{{say:next}}")) == ("replied", "next")


async def test_a_call_that_a_hook_defers_is_not_run_by_a_resume(open_claude, caplog):
    defer = {"hookEventName": "PreToolUse", "permissionDecision": "defer"}
    settings = hook("PreToolUse", ONCE + printing(hookSpecificOutput=defer))
    async with open_claude(settings=settings) as claude:
        reply = await claude.chat.ask("{{tool:touch late}}")
        assert (said(reply), reply.truncated) == (("replied", "Let me check."), True)
        assert "ReportFindings" not in claude.model.requests[-1].tools
        assert "a hook ended the turn" in caplog.text
        await claude.suspend()
        turn = await claude.chat.submit("no, leave it")
        await turn.deliveries()
        assert claude.sink.texts == ["Let me check.", "echo: no, leave it"]
        assert not (await turn).context_lost and not (claude.cwd / "late").exists()
        assert "never run" in claude.model.requests[-1].body


async def test_usage_has_subagents_and_compactions_and_a_limit_has_its_delay(open_claude):
    async with open_claude() as claude:
        chat = claude.chat
        await chat.ask(call("Agent", description="A", prompt="B", subagent_type="general-purpose"))
        await in_state(chat, "idle")
        assert (await chat.info()).usage.input_tokens == 10 * len(claude.model.requests) >= 30
        first, second = await (await chat.compact()), await (await chat.compact())
        assert (first.usage.input_tokens, said(second)) == (10, ("silent", ""))
        reply = await chat.ask("{{wait:2}}")
        assert 0 < reply.error.retry_at.timestamp() - time.time() < 3


async def test_turns_that_hooks_begin_are_delivered_beside_the_prompts_own(open_claude):
    start = {"hookEventName": "SessionStart", "initialUserMessage": "{{say:greeting}}"}
    settings = hook("SessionStart", printing(hookSpecificOutput=start))
    waking = ONCE + "until [ -e wake ]; do sleep 0.02; done; echo look >&2; exit 2"
    settings["hooks"] |= hook("Stop", waking, asyncRewake=True)["hooks"]
    async with open_claude(settings=settings) as claude:
        await claude.chat.wake()
        await until(lambda: claude.sink.texts)
        assert said(await claude.chat.ask("mine")) == ("replied", "echo: mine")
        (claude.cwd / "wake").touch()
        await until(lambda: len(claude.sink.texts) == 3)
        await claude.suspend()
        assert claude.sink.texts[:2] == ["greeting", "echo: mine"]
        assert len(await claude.chat.turns()) == 3


async def test_a_suspend_waits_for_a_hook_that_outlives_its_turn(open_claude):
    waking = ONCE + "until [ -e wake ]; do sleep 0.02; done; echo look >&2; exit 2"
    settings = hook("Stop", waking, asyncRewake=True)
    settings["hooks"] |= hook("PermissionRequest", "sleep 600")["hooks"]  # This one is moot.
    async with open_claude(settings=settings) as claude:
        turn = await claude.chat.submit("mine {{tool:touch file}}")
        await speaking(turn)
        await claude.chat.suspend()
        await turn
        assert (await in_state(claude.chat, "background", "dormant")).state == "background"
        (claude.cwd / "wake").touch()
        await in_state(claude.chat, "dormant")
        await until(lambda: len(claude.sink.texts) == 2)


async def test_the_turn_that_crosses_the_budget_is_answered_and_the_next_is_limited(open_claude):
    async with open_claude("--max-budget-usd", "0.00001") as claude:
        assert said(await claude.chat.ask("dear")) == ("replied", "echo: dear")
        assert said(await claude.chat.ask("more")) == ("limited", "budget")


async def test_a_structured_answer_is_the_same_live_and_recovered(open_claude):
    settings = hook("PreToolUse", f"if ! mkdir ran-once; then {ONCE_FROZEN}; fi")
    async with open_claude("--json-schema", json.dumps(SCHEMA), settings=settings) as claude:
        live = await claude.chat.ask(call("StructuredOutput", name="Zoë"))
        recovered = await claude.recovered(
            call("StructuredOutput", name="Noé"),
            once_written=lambda rows: rows.count('"type":"structured_output"') == 2,
        )
        assert said(live) == ("replied", '{"name":"Zoë"}')
        assert said(recovered) == ("replied", '{"name":"Noé"}')


async def test_what_needs_no_special_settings(open_claude):
    """These cases share one start of the CLI."""
    async with open_claude() as claude:
        chat = claude.chat
        assert said(await chat.ask("done {{lastword:echo hi}}")) == ("replied", "echo: done")

        await chat.ask(call("CronCreate", cron="* * * * *", prompt="remind"))
        assert "CronCreate is disabled" in await claude.context()
        await chat.ask(call("ScheduleWakeup", delaySeconds=60, reason="later", prompt="remind"))
        assert "ScheduleWakeup is disabled" in await claude.context()

        options = [{"label": label, "description": ""} for label in ("ham", "egg", "jam")]
        question = {"question": "With?", "header": "With", "options": options, "multiSelect": True}
        claude.verdicts.append(Allow(answers={"With?": ["ham", "jam"]}))
        await chat.ask(call("AskUserQuestion", questions=[question]))
        assert claude.asked[-1].questions[0].multiple
        assert "ham, jam" in await claude.context()

        turn = await chat.submit("again {{flaky:529}}")
        retries = [step.text async for step in turn.stream() if step.kind == "retry"]
        assert ("529" in retries[0], (await turn).text) == (True, "echo: again")

        answer = claude.model.respond
        claude.model.respond = lambda r: Answer(status=400) if "taboo" in r.body else answer(r)
        for prompt in ("a taboo word", "something else"):
            assert said(await chat.ask(prompt)) == ("failed", "rejected")


async def test_a_monitor_holds_off_a_suspend(open_claude):
    async with open_claude() as claude:
        monitor = {"description": "Waits.", "timeout_ms": 600_000, "persistent": False}
        await claude.chat.ask(call("Monitor", command="sleep 600", **monitor))
        if "No such tool available: Monitor" in await claude.context():
            pytest.skip("this version does not offer the tool")
        await in_state(claude.chat, "background")
        assert (await claude.chat.suspend()).outcome == "deferred"


async def test_an_mcp_form_reaches_the_approver_and_what_is_broken_is_logged(open_claude, caplog):
    servers = {"bot": {"command": sys.executable, "args": [MCP_SERVER]}}
    servers["dead"] = {"command": "false"}
    async with open_claude("--mcp-config", json.dumps({"mcpServers": servers})) as claude:
        (claude.cwd / ".claude").mkdir(parents=True)
        (claude.cwd / ".claude/settings.json").write_text('{"permissions": {"deny": ["Bash"]},')
        claude.verdicts += [True, Allow(answers={QUESTION: "blue"}), True, False]
        await claude.chat.ask(call("mcp__bot__pick"))
        assert [request.tool for request in claude.asked] == ["mcp__bot__pick", "mcp__bot"]
        assert asks_the_question(claude.asked[1])
        assert "picked blue" in await claude.context()
        await claude.chat.ask("again " + call("mcp__bot__pick"))
        assert "picked nothing" in await claude.context()
    assert caplog.text.count("MCP server 'dead'") == 1
    assert "settings.json, which is not valid" in caplog.text


async def test_no_prompt_runs_without_the_operators_rules(open_claude):
    async with open_claude(settings={"permissions": {"deny": ["Bash"]}, "model": 5}) as claude:
        error = (await claude.chat.ask("go {{tool:touch file}}")).error
        assert error.code == "start_failed" and "settings.json" in error.message
        assert "model: Expected string" in error.message and not claude.model.requests


async def test_a_permission_tool_in_the_args_is_not_replaced_by_the_approver(open_claude):
    servers = json.dumps({"mcpServers": {"bot": {"command": sys.executable, "args": [MCP_SERVER]}}})
    flags = ["--mcp-config", servers, "--permission-prompt-tool", "mcp__bot__judge"]
    async with open_claude(*flags) as claude:
        assert said(await claude.chat.ask("go {{tool:touch file}}")) == ("replied", "echo: go")
        assert "the judge says no" in await claude.context()
        assert (claude.asked, (claude.cwd / "file").exists()) == ([], False)
