"""A turn with no sign of life ends, and one that is at work does not."""

import asyncio
import sys

import pytest

from tests.support.contract import said
from tests.support.processes import freeze
from tests.support.waiting import in_state, speaking
from worker_pool import ClaudeCode

STALL_S = 0.5
CLI = r"""
import json, subprocess, sys, time

SPIN = "import time\nend = time.time() + {}\nwhile time.time() < end: pass"
TICK = "import time\nwhile True: time.sleep(0.02), sum(range(20_000))"

def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)

def call_tool():
    emit("assistant", message={"content": [{"type": "tool_use", "id": "call"}]})

for message in map(json.loads, sys.stdin):
    if message["type"] == "control_request":
        emit("control_response", response={"request_id": message["request_id"]})
        continue
    emit("system", subtype="init")
    match message["message"]["content"]:
        case "output":
            for _ in range(15):
                time.sleep(0.1)
                emit("tool_progress")
        case "a tool's process":
            subprocess.run([sys.executable, "-ISc", SPIN.format(1.5)])
        case "a tool inside the CLI":
            call_tool()
            exec(SPIN.format(1.5))
        case "an announced retry":
            emit("system", subtype="api_retry", retry_delay_ms=1500)
            time.sleep(1.5)
        case "start a server":
            subprocess.Popen([sys.executable, "-ISc", TICK])
            time.sleep(0.05)
        case "spin":
            exec(SPIN.format(60))
        case "a sleeping tool":
            call_tool()
            subprocess.run(["sleep", "60"])
    emit("result", result="", user_message_uuids=[message["uuid"]])
"""


@pytest.fixture
async def chat(make_pool, home):
    agent = ClaudeCode(command=[sys.executable, "-ISc", CLI], env={"CLAUDE_CONFIG_DIR": home})
    limits = {"flush_budget_s": 0.1, "sigterm_after_s": 0.4, "sigkill_after_s": 0.5}
    async with make_pool(agent, stall_timeout_s=STALL_S, **limits) as pool:
        yield pool.session("chat")


@pytest.mark.parametrize(
    "sign", ["output", "a tool's process", "a tool inside the CLI", "an announced retry"]
)
async def test_a_turn_at_work_outlasts_the_timeout(chat, sign):
    assert said(await chat.ask(sign)) == ("silent", "")


@pytest.mark.parametrize("hang", ["spin", "a sleeping tool"])
async def test_a_hung_turn_ends_although_an_old_server_ticks_over(chat, hang):
    await chat.ask("start a server")
    reply = await chat.ask(hang)
    assert said(reply) == ("interrupted", "timeout")
    assert "stall_timeout_s" in reply.error.message


async def test_a_wait_for_a_person_is_no_stall(make_pool):
    async def slow_person(request):
        await asyncio.sleep(3 * STALL_S)
        return True

    async with make_pool(approver=slow_person, stall_timeout_s=STALL_S) as pool:
        assert said(await pool.session("chat").ask("go {{tool:ls}}")) == ("replied", "echo: go")


async def test_a_session_says_that_it_waits_for_a_slot_until_a_stall_frees_one(make_pool):
    limits = {"flush_budget_s": 0.1, "sigterm_after_s": 0.4, "sigkill_after_s": 0.5}
    async with make_pool(max_live=1, stall_timeout_s=1, **limits) as pool:
        hung, waiting = pool.session("hung"), pool.session("waiting")
        await speaking(turn := await hung.submit("a long answer " * 20 + "{{slow:3}}"))
        freeze((await hung.info()).worker_pid)
        behind = await waiting.submit("hello")
        assert "max_live" in (await waiting.info()).delayed_by
        assert said(await turn) == ("interrupted", "timeout")
        assert said(await behind) == ("replied", "echo: hello")
        await in_state(waiting, "idle")
        assert (await waiting.info()).delayed_by is None
