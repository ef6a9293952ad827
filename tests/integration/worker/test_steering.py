"""A steer reaches the CLI only while a tool runs, and is never lost or run twice."""

import pytest

from tests.support.contract import said
from tests.support.faults import gone, kill
from tests.support.pictures import noise
from tests.support.puppet import TOOL_CALL, heard


def start_tool(cli):
    cli.say("", "tool_use", TOOL_CALL)
    cli.emit("assistant", message={"content": [TOOL_CALL]})


def take(cli, steer):
    text, key = steer["message"]["content"], steer["uuid"]
    row = {"type": "queued_command", "prompt": text, "source_uuid": key}
    cli.write({"type": "attachment", "attachment": row})


async def steer_at_worker(chat, cli, text):
    """Submit a steer, and return once the worker has it: a later answer took the same pipe."""
    steer = await chat.submit(text, turn_id=text, when_busy="steer")
    await sync(cli)
    return steer


async def sync(cli):
    request = {"subtype": "can_use_tool", "tool_name": "Read", "input": {}}
    cli.emit("control_request", request_id="sync", request=request)
    assert (await cli.read())["type"] == "control_response"


async def runs_next(cli, steer):
    prompt = await cli.read()
    cli.write(prompt)
    cli.answer(f"about {prompt['message']['content']}", prompt["uuid"])
    assert said(await steer) == ("replied", f"about {steer.id}")


async def test_steers_wait_for_a_tool_and_a_cancelled_one_is_never_written(chat, cli, all_sent):
    turn = await chat.submit("question")
    key = await cli.begin()
    cancelled, steer = [await steer_at_worker(chat, cli, text) for text in ("no", "yes")]
    await cancelled.cancel()
    await sync(cli)
    start_tool(cli)
    take(cli, written := await cli.read())
    assert written["message"]["content"] == "yes"
    cli.answer("both", key, written["uuid"])
    assert ((await steer).outcome, (await steer).merged_into) == ("merged", turn.id)
    assert said(await cancelled) == ("interrupted", "stopped")
    assert await all_sent() == ["both"]


async def test_a_steer_runs_next_if_the_turn_calls_no_tool(chat, cli, all_sent):
    await chat.submit("question")
    key = await cli.begin()
    steer = await steer_at_worker(chat, cli, "steer")
    cli.answer("first", key)
    await runs_next(cli, steer)
    assert await all_sent() == ["first", "about steer"]


async def test_a_steer_that_the_cli_runs_after_the_answer_keeps_both_answers(chat, cli, all_sent):
    await chat.submit("question")
    key = await cli.begin()
    start_tool(cli)
    steer = await chat.submit("steer", when_busy="steer")
    written = await cli.read()
    cli.answer("first", key)
    cli.emit("system", subtype="init")
    cli.write(written)
    cli.answer("second", written["uuid"])
    assert (await steer).outcome == "merged"
    assert await all_sent() == ["first\n\nsecond"]


@pytest.mark.parametrize("victim", ["worker_pid", "cli_pid"])
@pytest.mark.parametrize("answered", [False, True])
async def test_after_a_kill_each_steer_ends_by_how_far_it_got(chat, cli, victim, answered):
    turn = await chat.submit("question")
    await cli.begin()
    start_tool(cli)
    taken = await chat.submit("taken", when_busy="steer")
    take(cli, await cli.read())
    written = await chat.submit("written", when_busy="steer")
    await cli.read()
    cli.emit("user", message={"content": [{"tool_use_id": TOOL_CALL["id"]}]})
    await heard(cli, turn)
    held = await steer_at_worker(chat, cli, "held")
    if answered:
        cli.say("the answer")
    await kill(getattr(await chat.info(), victim))
    crashed = ("interrupted", "crashed")
    assert said(await turn) == (("replied", "the answer") if answered else crashed)
    assert said(await taken) == (("merged", "") if answered else crashed)
    assert said(await written) == crashed
    await cli.start(chat)
    await runs_next(cli, held)


async def test_an_orphan_keeps_a_joined_steer_and_writes_no_other(make_pool, cli):
    async with make_pool(cli.agent, on_exit="detach") as pool:
        await cli.start(chat := pool.session("chat"))
        turn, info = await chat.submit("question", turn_id="t"), await chat.info()
        key = await cli.begin()
        start_tool(cli)
        await chat.submit("joined", turn_id="joined", when_busy="steer")
        take(cli, written := await cli.read())
        cli.emit("user", message={"content": [{"tool_use_id": TOOL_CALL["id"]}]})
        await heard(cli, turn)
        await steer_at_worker(chat, cli, "held")
    await sync(cli)
    start_tool(cli)
    await sync(cli)
    cli.answer("both", key, written["uuid"])
    await gone(info.worker_pid)
    async with make_pool(cli.agent) as pool:
        chat = pool.session("chat")
        assert said(await chat.turn("t")) == ("replied", "both")
        assert (await chat.turn("joined")).merged_into == "t"
        await cli.start(chat)
        await runs_next(cli, chat.turn("held"))


async def test_a_compaction_ends_silent_and_is_not_repeated_after_a_kill(chat, cli, all_sent):
    turn = await chat.compact("the plan")
    command = await cli.read()
    assert command["message"]["content"] == "/compact the plan"
    cli.emit("result", result="", local_command="compact", user_message_uuids=[command["uuid"]])
    assert said(await turn) == ("silent", "")

    turn = await chat.compact()
    await cli.read()
    await kill((await chat.info()).worker_pid)
    assert said(await turn) == ("interrupted", "crashed")
    await cli.start(chat)
    assert await all_sent() == []


async def test_a_steers_picture_is_dropped_if_the_provider_refuses_the_turn(chat, cli, cwd):
    (cwd / "photo.png").write_bytes(noise(8, 8, "PNG"))
    turn = await chat.submit("question")
    key = await cli.begin()
    await chat.submit("look", files=[cwd / "photo.png"], when_busy="steer")
    start_tool(cli)
    take(cli, steer := await cli.read())
    assert '"image"' in cli.path.read_text()
    refusal = {"is_error": True, "api_error_status": 400, "result": "Bad request"}
    cli.emit("result", user_message_uuids=[key, steer["uuid"]], **refusal)
    assert (await turn).error.code == "rejected"
    assert '"image"' not in cli.path.read_text()
