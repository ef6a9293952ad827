"""A CLI's end events and its transcript may come in any order, and for unprompted turns."""

import asyncio
import math
import os
import signal

import pytest

from tests.support.contract import said, shown
from tests.support.processes import frozen, is_alive
from tests.support.puppet import heard
from tests.support.waiting import in_state, until
from worker_pool import Usage


async def test_an_end_event_waits_for_the_row_that_it_promises(chat, cli, all_sent):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.say("first half, ", "max_tokens")
    row = cli.announce("second half")
    cli.end("second half", key)
    await heard(cli, turn)
    cli.write(row)
    cli.write({"type": "system", "subtype": "stop_hook_summary"}, {"type": "system"})
    assert said(await turn) == ("replied", "first half, second half")
    assert await all_sent() == ["first half, second half"]


async def test_a_row_that_is_too_late_gives_way_to_the_event_and_is_no_second_reply(
    chat, cli, all_sent
):
    turn = await chat.submit("question")
    cli.end("the answer", await cli.begin())
    assert said(await turn) == ("replied", "the answer")
    cli.say("the answer")
    assert await all_sent() == ["the answer"]


async def test_a_turn_that_a_dying_cli_calls_interrupted_has_crashed(chat, cli):
    turn = await chat.submit("question")
    key, info = await cli.begin(), await chat.info()
    with frozen(info.worker_pid):
        os.kill(info.cli_pid, signal.SIGKILL)
        await until(lambda: not is_alive(info.cli_pid))
        aborted = {"is_error": True, "terminal_reason": "aborted_streaming"}
        cli.emit("result", user_message_uuids=[key], **aborted)
    assert said(await turn) == ("interrupted", "crashed")


async def test_an_interrupt_that_comes_after_the_end_spares_later_turns(chat, cli, sink, all_sent):
    turn = await chat.submit("question")
    cli.end("the answer", await cli.begin())
    await heard(cli, turn)
    await chat.interrupt()
    cli.say("the answer")
    assert said(await turn) == ("replied", "the answer")
    cli.begin_unprompted()
    cli.answer("report")
    await until(lambda: len(sink.texts) == 2)
    # `all_sent` would fail if the CLI's next line were an interrupt and not its prompt.
    assert await all_sent() == ["the answer", "report"]


async def test_an_interrupt_spares_later_turns_if_the_end_event_names_no_prompt(
    chat, cli, sink, all_sent
):
    turn = await chat.submit("question")
    await cli.begin()
    await heard(cli, turn)
    interrupting = asyncio.create_task(chat.interrupt())
    assert (await cli.read())["request"] == {"subtype": "interrupt"}
    cli.answer("the answer")
    await interrupting
    assert said(await turn) == ("replied", "the answer")
    cli.begin_unprompted()
    cli.answer("report")
    await until(lambda: len(sink.texts) == 2)
    # `all_sent` would fail if the CLI's next line were an interrupt and not its prompt.
    assert await all_sent() == ["the answer", "report"]


@pytest.mark.parametrize("stray", ["", "about something else"])
async def test_an_unprompted_result_is_not_the_prompts(chat, cli, all_sent, stray):
    turn = await chat.submit("question")
    cli.begin_unprompted()
    cli.answer(stray)
    cli.answer("its own", await cli.begin())
    assert said(await turn) == ("replied", "its own")
    assert await all_sent() == [stray, "its own"][not stray :]


async def test_an_empty_result_with_no_rows_does_not_end_the_running_turn(chat, cli, all_sent):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.end("")
    await heard(cli, turn)
    assert (await chat.info()).state == "working"
    cli.answer("its own", key)
    assert await all_sent() == ["its own"]


async def test_two_unprompted_turns_that_say_the_same_are_both_delivered(chat, cli, sink, all_sent):
    with frozen((await chat.info()).worker_pid):
        for _ in range(2):
            cli.begin_unprompted()
            cli.answer("done")
    await until(lambda: len(sink.texts) == 2)
    assert await all_sent() == ["done", "done"]


async def test_an_unprompted_turn_read_with_the_one_before_is_sent_once(chat, cli, all_sent):
    turn = await chat.submit("question")
    key = await cli.begin()
    with frozen((await chat.info()).worker_pid):
        cli.answer("its own", key)
        for report in ("first report", "second report"):
            cli.begin_unprompted()
            cli.answer(report)
    await turn
    assert await all_sent() == ["its own", "first report", "second report"]


async def test_a_prompt_that_is_merged_into_an_unprompted_turn_owns_the_reply(chat, cli, all_sent):
    turn = await chat.submit("question")
    key = (await cli.read())["uuid"]
    cli.begin_unprompted()
    merged = {"type": "queued_command", "prompt": "question", "source_uuid": key}
    cli.write({"type": "attachment", "attachment": merged})
    cli.answer("both at once", key)
    assert said(await turn) == ("replied", "both at once")
    assert await all_sent() == ["both at once"]
    assert len(await chat.turns()) == 2


async def test_a_worker_refuses_a_suspend_that_races_with_an_unprompted_turn(chat, cli, sink):
    with frozen((await chat.info()).worker_pid):
        row_id = cli.begin_unprompted()
        suspending = asyncio.create_task(chat.suspend())
        await in_state(chat, "retiring")
    assert (await suspending).outcome == "deferred"
    assert (await chat.info()).state == "working"
    cli.answer("report")
    assert (await chat.wait_dormant()).exit == "clean"
    assert said(await chat.turn(row_id)) == ("replied", "report")
    await until(lambda: sink.texts == ["report"])


async def test_events_in_unknown_shapes_are_passed_over(chat, cli, all_sent):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.emit("from_the_future")
    cli.emit("stream_event")
    cli.emit("system", subtype="background_tasks_changed", tasks=None)
    cli.stream(None)
    cli.answer("fine", key)
    assert said(await turn) == ("replied", "fine")
    assert await all_sent() == ["fine"]
    assert (await chat.info()).generation == 1


async def test_a_line_that_is_no_event_is_logged_without_its_text(chat, cli, caplog):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.print("a private remark")
    cli.answer("fine", key)
    assert said(await turn) == ("replied", "fine")
    assert "not a JSON object" in caplog.text and "private" not in caplog.text


async def test_an_end_event_that_comes_twice_is_one_reply(chat, cli, caplog, all_sent):
    turn = await chat.submit("question")
    cli.answer("once", key := await cli.begin())
    await turn
    cli.end("once", key)
    await until(lambda: "repeated an end event" in caplog.text)
    assert await all_sent() == ["once"]


async def test_usage_that_can_not_be_stored_does_not_cost_the_reply(chat, cli):
    for count, cost in [(2**63, math.nan), (10**30, math.inf)]:
        turn = await chat.submit("question")
        key = await cli.begin()
        cli.say("fine")
        figures = {
            "usage": {"input_tokens": count, "output_tokens": 5},
            "model_usage_since_last_result": {"any": {"costUSD": cost}},
        }
        cli.emit("result", result="fine", user_message_uuids=[key], **figures)
        assert ((await turn).text, (await turn).usage) == ("fine", Usage(output_tokens=5))


async def test_a_20_mb_tool_result_and_a_torn_row_do_not_hide_the_answer(chat, cli, caplog):
    turn = await chat.submit("question")
    key = await cli.begin()
    result = {"type": "tool_result", "content": "x" * 20_000_000}
    cli.write({"type": "user", "message": {"content": [result]}})
    with cli.path.open("a") as file:
        file.write('{"type":"assistant","mess\n')
    cli.say("from the ", "max_tokens")
    cli.answer("transcript", key)
    assert said(await turn) == ("replied", "from the transcript")
    await until(lambda: "skipped 1 damaged" in caplog.text)


async def test_a_transcript_that_is_cut_short_repeats_no_old_turn(chat, cli, sink, all_sent):
    cli.begin_unprompted()
    cli.answer("report")
    await until(lambda: sink.texts)
    kept = cli.path.read_text()
    assert await all_sent() == ["report"]
    cli.path.write_text(kept)
    assert await all_sent() == ["report", "last"]


async def test_a_stream_that_strays_from_the_reply_is_mended_at_its_end(chat, cli):
    turn = await chat.submit("question")
    key, stream = await cli.begin(), turn.stream()
    cli.stream("something else")
    first = await anext(stream)
    cli.answer("the reply", key)
    assert shown([first, *[step async for step in stream]]) == "the reply"


async def test_a_flood_of_text_that_nobody_reads_holds_nothing_up(chat, cli):
    turn = await chat.submit("question")
    key, stream = await cli.begin(), turn.stream()
    cli.stream("x")
    first = await anext(stream)
    # These writes block the host's loop, so they end only if the worker never waits for the host.
    for _ in range(5000):
        cli.stream("x" * 1000)
    cli.answer("x" * 5_000_001, key)
    assert len((await turn).text) == 5_000_001
    rest = [step async for step in stream]
    assert len(rest) <= 1000
    assert len(shown([first, *rest])) == 5_000_001


async def test_an_unprompted_turn_taken_at_the_barrier_is_not_repeated_by_its_event(chat, cli):
    cli.begin_unprompted()
    cli.say("report")
    # The CLI is frozen so that it outlasts its SIGTERM.
    with frozen((await in_state(chat, "working")).cli_pid):
        suspending = asyncio.create_task(chat.suspend(force=True))
        assert (await cli.read())["request"] == {"subtype": "interrupt"}
        cli.end("report")
    await suspending
    assert [(await turn).text for turn in await chat.turns()] == ["report"]


@pytest.mark.parametrize("names_its_prompt", [True, False])
async def test_an_end_event_in_an_unknown_shape_ends_its_turn(
    chat, cli, all_sent, names_its_prompt
):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.say("the answer")
    ids = {"user_message_uuids": [key]} if names_its_prompt else {}
    cli.emit("result", result="the answer", model_usage_since_last_result=["odd"], **ids)
    assert said(await turn) == ("replied", "the answer")
    assert await all_sent() == ["the answer"]


@pytest.mark.parametrize(("resets_at", "year"), [(2e9, 2033), (2e12, None), ("soon", None)])
async def test_a_limit_keeps_its_time_only_if_that_is_one(chat, cli, resets_at, year):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.emit("rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": resets_at})
    cli.emit("result", is_error=True, api_error_status=429, user_message_uuids=[key])
    error = (await turn).error
    assert (error.code, error.retry_at and error.retry_at.year) == ("usage_limit", year)
