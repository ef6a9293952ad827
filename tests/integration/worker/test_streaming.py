"""A worker sends a turn's text only once the turn has a reader, and that reader misses nothing."""

import pytest

from tests.support.contract import said, shown
from tests.support.waiting import until
from worker_pool._host.runtime.live_turn import LiveTurn


@pytest.fixture
def received(monkeypatch):
    """Collect the text of each step that reaches the host."""
    texts, progress = [], LiveTurn.progress
    monkeypatch.setattr(
        LiveTurn, "progress", lambda *step: texts.append(step[2]) or progress(*step)
    )
    return texts


async def taken_in(cli):
    """Return once the worker has handled all events so far, without reading the stream."""
    cli.emit("control_request", request_id="marker", request={"subtype": "unknown"})
    await cli.read()


async def test_a_turn_with_no_reader_sends_no_steps_even_after_one_that_had(chat, cli, received):
    turn = await chat.submit("one")
    key = await cli.begin()
    cli.stream("read")
    assert (await anext(turn.stream())).text == "read"
    cli.answer("read", key)
    await turn
    turn = await chat.submit("two")
    key = await cli.begin()
    cli.stream("unread")
    cli.answer("unread", key)
    assert said(await turn) == ("replied", "unread")
    assert received == ["read"]
    assert shown([step async for step in turn.stream()]) == "unread"


async def test_a_late_reader_begins_with_the_text_so_far_and_the_tool_in_use(chat, cli):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.stream("a false start")
    cli.emit("stream_event", event={"type": "message_start"})
    for piece in ("let me ", "look \ud83d", "\udd0d"):
        cli.stream(piece)
    call = {"type": "tool_use", "id": "call", "name": "Bash", "input": {}}
    cli.emit("assistant", message={"content": [call]})
    await taken_in(cli)
    stream = turn.stream()
    steps = [await anext(stream), await anext(stream)]
    assert [(step.kind, step.text) for step in steps] == [
        ("text", "let me look 🔍"),
        ("tool", "Bash"),
    ]
    cli.stream("more")
    assert (await anext(stream)).text == "more"
    cli.answer("found", key)
    await turn


async def test_a_worker_does_not_keep_a_long_text_that_nobody_reads(chat, cli, received):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.stream("x" * 20_000)
    await until(lambda: received)
    cli.stream("y")
    await taken_in(cli)
    stream = turn.stream()
    assert shown([await anext(stream), await anext(stream)]) == "x" * 20_000 + "y"
    cli.answer("done", key)
    await turn


async def test_the_text_of_a_turn_with_no_reply_can_be_read_after_its_end(chat, cli):
    turn = await chat.submit("question")
    key = await cli.begin()
    cli.stream("half a tho")
    cli.emit("result", terminal_reason="aborted_streaming", user_message_uuids=[key])
    assert (await turn).outcome == "interrupted"
    assert shown([step async for step in turn.stream()]) == "half a tho"


@pytest.mark.parametrize("prompted", [True, False])
async def test_a_retry_shows_until_the_model_speaks_although_nobody_reads(chat, cli, prompted):
    async def delayed_by():
        return (await chat.info()).delayed_by

    async def is_not_delayed():
        return await delayed_by() is None

    if prompted:
        await chat.submit("question")
        await cli.begin()
    else:
        cli.begin_unprompted()
    cli.emit("system", subtype="api_retry", error_status=529, error="overloaded")
    assert "HTTP 529" in await until(delayed_by)
    cli.stream("at last")
    await until(is_not_delayed)
    assert (await chat.info()).state == "working"
