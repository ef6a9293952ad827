"""Every finished answer is delivered, and the transcript decides when the CLI's events fail."""

import asyncio
import shutil
import sys

import pytest

from tests.support.contract import said
from tests.support.faults import HASTY, kill
from tests.support.processes import freeze, frozen
from tests.support.puppet import TOOL_CALL, heard
from tests.support.waiting import in_state, until
from worker_pool import StartFailed


def two_answers(cli):
    cli.say("first")
    hook = {"isMeta": True, "hookFeedback": {}, "message": {"content": "Stop hook feedback"}}
    cli.write({"type": "user"} | hook)
    cli.say("second")
    return {"result": "second"}, "first\n\nsecond"


def narration_and_an_answer(cli):
    cli.say("let me look", "tool_use", TOOL_CALL)
    cli.say("found it")
    return {"result": "found it"}, "found it"


def an_answer_and_then_a_spent_budget(cli):
    cli.say("the answer")
    return {"is_error": True, "errors": ["Reached maximum budget"]}, "the answer"


@pytest.mark.parametrize("killed", [None, "worker_pid", "cli_pid"])
async def test_finished_answers_arrive_alike_from_a_live_worker_and_after_a_kill(chat, cli, killed):
    for play in (two_answers, narration_and_an_answer, an_answer_and_then_a_spent_budget):
        turn, info = await chat.submit("question"), await chat.info()
        key = await cli.begin()
        event, text = play(cli)
        if killed:
            await kill(getattr(info, killed))
        else:
            cli.emit("result", user_message_uuids=[key], **event)
        assert said(await turn) == ("replied", text)
        if killed:
            await in_state(chat, "dormant")
            await cli.start(chat)


async def test_an_answer_survives_a_kill_while_the_model_goes_on(chat, cli):
    turn = await chat.submit("question")
    await cli.begin()
    cli.say("first")
    cli.say("one more check", "tool_use", TOOL_CALL)
    await kill((await chat.info()).worker_pid)
    assert said(await turn) == ("replied", "first")


@pytest.mark.parametrize("killed", [["cli_pid"], ["worker_pid", "cli_pid"]])
async def test_an_answer_whose_row_has_no_stop_reason_survives_a_kill(chat, cli, killed):
    turn, info = await chat.submit("question"), await chat.info()
    await cli.begin()
    row = cli.announce("finished")
    cli.write(row | {"message": row["message"] | {"stop_reason": None}})
    await heard(cli, turn)
    await kill(*(getattr(info, pid) for pid in killed))
    assert said(await turn) == ("replied", "finished")


async def test_an_answer_survives_a_timeout_while_a_hook_keeps_the_turn_open(make_pool, cli):
    async with make_pool(cli.agent, turn_timeout_s=1, **HASTY) as pool:
        await cli.start(chat := pool.session("chat"))
        turn = await chat.submit("question")
        await cli.begin()
        cli.emit("system", subtype="hook_started", hook_id="stop")
        cli.say("finished")
        assert said(await turn) == ("replied", "finished")


async def test_narration_is_the_reply_only_if_the_turn_ends_with_nothing_else(chat, cli):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.say("all done", "tool_use", TOOL_CALL)
    cli.end("", key)
    assert said(await turn) == ("replied", "all done")

    turn = await chat.submit("question")
    await cli.begin()
    cli.say("let me look", "tool_use", TOOL_CALL)
    await kill((await chat.info()).worker_pid)
    assert said(await turn) == ("interrupted", "crashed")


async def test_a_turn_with_no_end_event_ends_and_a_late_event_changes_nothing(
    chat, cli, caplog, all_sent
):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.say("the answer")
    cli.emit("turn_over", text="the answer")
    assert said(await turn) == ("replied", "the answer")
    assert "gave no end event, so its transcript decided" in caplog.text
    cli.end("the answer", key)
    assert await all_sent() == ["the answer"]
    assert (await chat.info()).generation == 1


async def test_the_transcript_decides_an_event_that_is_odd_or_disagrees(chat, cli, caplog):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.say("as recorded")
    cli.end({"text": "not a string"}, key)
    assert said(await turn) == ("replied", "as recorded")
    assert "not understood, so its transcript decided" in caplog.text

    turn = await chat.submit("question")
    key = await cli.begin()
    error = {"isApiErrorMessage": True, "apiErrorStatus": 429, "message": {"content": "Slow down"}}
    cli.write({"type": "assistant"} | error)
    cli.end("", key)
    assert said(await turn) == ("limited", "rate_limit")
    assert "reported a success, but its transcript says limited" in caplog.text


WITH_A_HASTY_WATCHDOG = """#!/bin/sh
while [ "$1" != -m ]; do shift; done; shift
exec {python} -PSc '
import runpy, sys
from worker_pool._worker.headless import watchdog
watchdog.CHECK_EVERY_S = watchdog.SILENCE_S = 0.1
runpy.run_module(sys.argv.pop(1), run_name="__main__")' "$@"
"""


async def test_a_silent_turn_is_logged_and_holds_prompts_up_only_if_the_transcript_has_it(
    make_pool, cli, caplog, monkeypatch, tmp_path
):
    (python := tmp_path / "python").write_text(WITH_A_HASTY_WATCHDOG.format(python=sys.executable))
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    async with make_pool(cli.agent) as pool:
        await cli.start(chat := pool.session("chat"))
        with frozen((await chat.info()).worker_pid):
            cli.begin_unprompted()
        await until(lambda: "written nothing for 0.1 s during a turn" in caplog.text)
        assert (await chat.info()).state == "working"
        cli.answer("report")
        await in_state(chat, "idle")

        cli.emit("system", subtype="init")
        turn = await chat.submit("question")
        cli.answer("its own", await cli.begin())
        assert said(await turn) == ("replied", "its own")
        assert "began a turn that its transcript lacks" in caplog.text


@pytest.mark.parametrize("move", [shutil.move, shutil.copy])
async def test_a_transcript_is_followed_when_it_moves_in_mid_turn(chat, cli, caplog, move):
    turn = await chat.submit("one")
    cli.answer("first", await cli.begin())
    await turn
    turn = await chat.submit("two")
    key = await cli.begin()
    cli.say("first half, ", "max_tokens")
    await heard(cli, turn)
    folder = cli.path.parent.with_name("worktree")
    folder.mkdir()
    cli.path = type(folder)(move(cli.path, folder))
    cli.answer("second half", key)
    assert said(await turn) == ("replied", "first half, second half")
    assert (await chat.info()).transcript_path == str(cli.path)
    assert not caplog.text


async def test_recovery_finds_a_transcript_that_moved_after_the_last_bookmark(chat, cli):
    turn = await chat.submit("one")
    cli.answer("first", await cli.begin())
    await turn
    turn = await chat.submit("two")
    await cli.begin()
    freeze(worker := (await chat.info()).worker_pid)
    cli.path = cli.path.parent.rename(cli.path.parent.with_name("moved")) / cli.path.name
    cli.say("second")
    await kill(worker)
    assert said(await turn) == ("replied", "second")


async def test_an_old_version_is_refused_at_once_by_name_and_a_newer_one_runs(make_pool, cli):
    async with make_pool(cli.agent) as pool:
        with pytest.raises(StartFailed, match=r"2\.0\.99 is too old: install 2\.\d+\.\d+ or newer"):
            async with asyncio.timeout(20):  # A second try would wait for the puppet for ever.
                await cli.start(pool.session("old"), claude_code_version="2.0.99")
        await cli.start(pool.session("new"), claude_code_version="10.0.0")
        assert [info.id for info in await pool.sessions(live_only=True)] == ["new"]
