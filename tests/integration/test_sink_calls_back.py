"""A sink that calls its own session is never left waiting for itself."""

import asyncio

import pytest

from tests.support.delivery import files_with, lines, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import PATIENCE_S, speaking, until
from worker_pool import RetryLater

from_either_hook = pytest.mark.parametrize("hook", ["send", "turn_ended"])


class Caller(Recorder):
    """A sink whose method `hook` runs `action` on the session once, and keeps its `result`."""

    def __init__(self, hook, action):
        super().__init__(lambda _: self._act("send"))
        self._hook, self._action = hook, action
        self.result = asyncio.get_running_loop().create_future()

    async def turn_ended(self, reply, route):
        await self._act("turn_ended")
        await super().turn_ended(reply, route)

    async def _act(self, hook):
        if hook == self._hook:
            self._hook = None
            # The action runs in a task of its own, as it would with `gather` or a TaskGroup.
            self.result.set_result(await asyncio.create_task(self._action(self.chat)))


@pytest.fixture
async def calling(make_pool):
    """`await calling(hook, action)` returns the sink, the session and the action's result."""
    sink = Caller(None, None)
    async with make_pool(sink=sink, send_timeout_s=600) as pool:
        sink.chat = pool.session("chat", route="room")

        async def call(hook, action):
            sink._hook, sink._action = hook, action
            await sink.chat.submit("hello", turn_id="t")
            return sink, sink.chat, await asyncio.wait_for(sink.result, PATIENCE_S)

        yield call


@pytest.mark.parametrize(("hook", "given"), [("send", []), ("turn_ended", ["sent"])])
async def test_it_may_send(calling, hook, given):
    sink, _, result = await calling(hook, lambda chat: chat.send("and more"))
    await until(lambda: len(sink.sent) == 2)
    assert (statuses(result), sink.texts) == (given, ["echo: hello", "and more"])


@from_either_hook
async def test_it_may_ask(calling, hook):
    sink, _, reply = await calling(hook, lambda chat: chat.ask("again", proactive=True))
    await until(lambda: len(sink.ended) == 2)
    assert (reply.text, sink.texts) == ("echo: again", ["echo: hello", "echo: again"])


@pytest.mark.parametrize(("hook", "sent"), [("send", 0), ("turn_ended", 1)])
async def test_it_sees_what_has_been_sent_so_far(calling, hook, sent):
    async def look(chat):
        return await lines(chat), statuses(await chat.turn("t").deliveries())

    *_, seen = await calling(hook, look)
    assert seen == ([("user", "hello")] + [("agent", "echo: hello")] * sent, ["sent"] * sent)


@from_either_hook
async def test_it_may_close(calling, hook):
    sink, chat, _ = await calling(hook, lambda chat: chat.close())
    await until(lambda: sink.ended)
    assert await chat.info() is None
    assert statuses(await chat.turn("t").deliveries()) == ["sent"]


@from_either_hook
async def test_it_may_delete(calling, hook, state_dir):
    sink, chat, _ = await calling(hook, lambda chat: chat.delete())
    assert statuses(await chat.send("afresh")) == ["sent"]
    assert await lines(chat) == [("agent", "afresh")]
    assert sink.texts == ["echo: hello", "afresh"]
    assert files_with("hello", state_dir) == []


async def test_send_may_follow_a_chat_that_has_moved(make_pool):
    async def on_send(message):
        if message.route == "old":
            async with pool.session("chat").transfer("new"):
                pass
            raise RetryLater(0)

    async with make_pool(sink=(sink := Recorder(on_send))) as pool:
        assert statuses(await pool.session("chat", route="old").send("hi")) == ["sent"]
    assert [message.route for message in sink.offered] == ["old", "new"]


async def test_a_task_that_outlives_its_send_waits_like_any_other(make_pool):
    later, tasks = asyncio.Event(), []

    async def follow_up():
        await later.wait()
        return await pool.session("chat").send("two")

    async def on_send(message):
        if message.text == "one":
            tasks.append(asyncio.create_task(follow_up()))

    async with make_pool(sink=Recorder(on_send)) as pool:
        await pool.session("chat").send("one")
        later.set()
        assert statuses(await tasks[0]) == ["sent"]


async def test_a_word_on_a_closed_sessions_last_turn_does_not_start_it_afresh(make_pool):
    class Telling(Recorder):
        async def turn_ended(self, reply, route):
            chat = pool.session(reply.session_id)
            await until(is_closed)
            await chat.send(f"That was {reply.outcome}.")

    async def is_closed():
        return await pool.session("chat").info() is None

    async with make_pool(sink=(sink := Telling())) as pool:
        await speaking(await pool.session("chat", route="room").submit("{{slow:5}}" + "x" * 50))
        await pool.session("chat").close()
        assert await is_closed()
    assert [(m.route, m.text) for m in sink.sent] == [("room", "That was interrupted.")]
