"""What readers of a turn's stream get, however late or slow they are."""

import pytest

from tests.support.contract import shown
from worker_pool import Outcome, PoolClosed, ProgressKind, Reply
from worker_pool._core.prompts import OpenPrompt
from worker_pool._host.runtime.live_turn import MAX_STREAMED_CHARS, MAX_UNREAD, LiveTurn
from worker_pool._store.turns import OpenTurn

TEXT, RESET, TOOL = ProgressKind.TEXT, ProgressKind.RESET, ProgressKind.TOOL


@pytest.fixture
def turn():
    return LiveTurn(OpenTurn(1, "t", OpenPrompt("k"), "null"))


async def rest(turn, stream, text):
    turn.end(Reply(session_id="s", turn_id="t", outcome=Outcome.REPLIED, text=text))
    return [(step.kind, step.text) async for step in stream]


async def test_a_late_reader_begins_with_the_text_so_far(turn):
    for kind, text in [(TEXT, "narration"), (TOOL, "Bash"), (RESET, ""), (TEXT, "a"), (TEXT, "b")]:
        turn.progress(kind, text)
    stream = turn.stream()
    assert (await anext(stream)).text == "ab"
    assert await rest(turn, stream, "abc") == [("text", "c")]


async def test_a_reader_that_falls_far_behind_catches_up_in_one_step(turn):
    turn.progress(TEXT, "x")
    slow, quick = turn.stream(), turn.stream()
    await anext(slow)
    steps = [await anext(quick)]
    for _ in range(MAX_UNREAD + 1):
        turn.progress(TEXT, "x")
        steps.append(await anext(quick))
    whole = "x" * (MAX_UNREAD + 2)
    assert shown(steps) == whole
    assert await rest(turn, slow, whole) == [("reset", ""), ("text", whole)]


async def test_text_beyond_the_bound_comes_only_with_the_end(turn):
    first = "x" * MAX_STREAMED_CHARS
    turn.progress(TEXT, first)
    turn.progress(TEXT, "y")
    stream = turn.stream()
    assert len((await anext(stream)).text) == MAX_STREAMED_CHARS
    assert await rest(turn, stream, first + "yz") == [("text", "yz")]


async def test_a_reader_is_told_when_the_pool_closes_first(turn):
    turn.abandon(PoolClosed("closed"))
    with pytest.raises(PoolClosed):
        await anext(turn.stream())
