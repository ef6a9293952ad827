"""Drivers, on events and installations that the mock model can't bring about."""

import sqlite3
from contextlib import closing

import pytest

from bridge.turns import TurnFailure
from worker_pool._ipc.protocol import Log, RunCli, WorkerLimits
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.drivers.acp.grok import GrokRecorder
from worker_pool._worker.drivers.acp.hermes_history import HermesHistory
from worker_pool._worker.drivers.acp.hermes_tasks import HermesTasks
from worker_pool._worker.drivers.acp.permissions import is_host_tool
from worker_pool._worker.drivers.base import SUMMARY_CHARS
from worker_pool._worker.drivers.codex import native_binary
from worker_pool._worker.drivers.codex.turn import CodexTurn
from worker_pool._worker.drivers.decisions import approval


def driver(name):
    env = {"PI_CODING_AGENT_DIR": "/data"}
    job = RunCli(
        "lock",
        WorkerLimits(1, 2, 3, 4, 5, 6, 7),
        None,
        name,
        [name],
        [],
        env,
        "/",
        "/data",
        True,
        "id",
    )
    return driver_class(name)(job, None)


def parse(driver, *events):
    return [news for event in events for news in driver.parse(event)]


def test_a_usage_limit_of_claude_says_when_it_resets():
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 99}}
    result = {"type": "result", "is_error": True, "api_error_status": 429, "result": "No more."}
    ready = {"type": "control_response", "response": {"request_id": "ready"}}
    *_, end = parse(driver("claude"), ready, limit, result)
    assert (end.outcome, end.failure) == ("limited", TurnFailure("usage_limit", "No more.", 99))


@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("claude", {"type": "control_request", "request_id": "q7", "request": {"subtype": "new"}}),
        ("codex", {"id": "q7", "method": "item/tool/requestUserInput"}),
        ("pi", {"type": "extension_ui_request", "id": "q7", "method": "confirm"}),
    ],
)
def test_a_question_that_no_one_can_answer_is_refused_and_not_left_waiting(name, question):
    asked = driver(name)
    assert [event for event in parse(asked, question) if not isinstance(event, Log)] == []
    (refusal,) = map(str, asked.outgoing)
    assert "q7" in refusal
    assert "error" in refusal or "cancelled" in refusal


def test_a_summary_is_one_short_line_that_hides_nothing():
    assert (
        approval("1", "Bash", {}, subject="a\n\x1b[2K\u202eb").summary == "Bash: a \ufffd[2K\ufffdb"
    )
    assert approval("1", "Ask", {"q": "你好"}, subject=None).summary == 'Ask: {"q": "你好"}'
    long = approval("1", "Bash", {}, subject="x" * 1000).summary
    assert (len(long), long[-1]) == (SUMMARY_CHARS, "…")


@pytest.mark.parametrize("home", ["codex-linux-x64", "codex/node_modules/@openai/codex-linux-x64"])
def test_the_native_codex_is_found_in_a_local_or_a_global_install(tmp_path, home):
    wrapper = tmp_path / "[odd]/@openai/codex/bin/codex.js"
    native = tmp_path / "[odd]/@openai" / home / "vendor/x86_64/bin/codex"
    link = tmp_path / "codex"
    link.symlink_to(wrapper)
    assert native_binary(str(link)) == str(link)
    native.parent.mkdir(parents=True)
    native.touch()
    assert native_binary(str(link)) == str(native)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"kind": "other", "title": "host__add"}, True),
        ({"kind": "other", "title": "host__other"}, False),
        ({"kind": "execute", "title": "host__add"}, False),
        ({"title": "host__add"}, False),
    ],
)
def test_a_command_can_not_pass_for_a_host_tool_by_its_title(call, expected):
    assert is_host_tool(call, ["add"]) == expected


def test_codex_is_waited_for_from_the_notice_of_a_retry_until_its_model_begins_again():
    turn, retry = CodexTurn("t1"), {"willRetry": True, "error": {"message": "disconnected"}}
    events = [("error", retry), ("thread/tokenUsage/updated", {})]
    events += [("item/started", {"item": {"type": "agentMessage"}})]
    waits = [(list(turn.read(*event)), turn.is_retrying)[1] for event in events]
    assert waits == [True, True, False]


def test_a_task_of_hermes_is_reported_once_even_if_its_database_takes_no_write(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "state.db")) as db:
        db.executescript("""
            CREATE TABLE async_delegations AS SELECT 'task' delegation_id, 'done' state,
                0 dispatched_at, '' task_json, 'result' result_json, 'id' origin_session,
                'pending' delivery_state, NULL delivered_at;
            CREATE TRIGGER full BEFORE UPDATE ON async_delegations
                BEGIN SELECT raise(FAIL, 'the disk is full'); END;
        """)
    tasks = HermesTasks(HermesHistory("id", str(path)))
    assert (tasks.refresh(), list(tasks.reports)) == (1, ["task"])
    tasks.mark_reported()
    assert (tasks.refresh(), tasks.reports) == (0, {})


def test_a_hook_of_claude_that_crashes_is_logged():
    event = {"type": "system", "subtype": "hook_response", "hook_id": "1", "hook_event": "Stop"}
    blocked, crashed = ({"outcome": "error", "exit_code": code} for code in (2, 1))
    assert parse(driver("claude"), event | blocked, event | crashed) == [
        Log("a Stop hook failed with exit code 1, and so blocked nothing")
    ]


def test_a_retry_of_grok_is_logged_without_the_providers_words():
    retry = {"sessionUpdate": "retry_state", "type": "retrying", "reason": "HTTP 429: key sk-1"}
    (step,) = GrokRecorder("id", print).take_notification("_x.ai/update", {"update": retry})
    assert (step.kind, step.text) == ("retry", "the provider answered 429")
