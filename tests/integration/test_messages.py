"""The history, the sent log, and what the host or the agent sends by itself."""

import asyncio
import threading

import pytest

from tests.support.delivery import delivered, failing, lines, statuses
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import HandleNotFound, InvalidRequest


class Editable(Recorder):
    def __init__(self, on_send=None):
        super().__init__(on_send)
        self.changes, self.error = [], None

    async def edit(self, message):
        if self.error:
            raise self.error
        self.changes.append((message.platform_id, message.route, message.text))

    recall = edit


class Pause:
    """An approver that keeps the demo agent's turn open during an `async with` block."""

    def __init__(self):
        self._asked, self._over = asyncio.Event(), asyncio.Event()

    async def __call__(self, _):
        self._asked.set()
        return await self._over.wait()

    async def __aenter__(self):
        await self._asked.wait()

    async def __aexit__(self, *_):
        self._over.set()


async def test_the_history_puts_each_reply_after_its_prompt(make_pool):
    async with make_pool(sink=Recorder()) as pool:
        chat = pool.session("chat")
        await chat.send("welcome")
        turns = [await chat.submit(prompt) for prompt in ("one", "{{status:500}}", "two")]
        await turns[-1].deliveries()
        history = await chat.history()
        assert await chat.history(limit=2) == history[-2:]
        assert await chat.history(limit=0) == await pool.session("unknown").history() == []
    assert [(e.role, e.text, e.turn_id, e.handle) for e in history] == [
        ("agent", "welcome", None, "m1"),
        ("user", "one", turns[0].id, None),
        ("agent", "echo: one", turns[0].id, "m2"),
        ("user", "{{status:500}}", turns[1].id, None),
        ("user", "two", turns[2].id, None),
        ("agent", "echo: two", turns[2].id, "m3"),
    ]


async def test_a_resend_after_a_restart_keeps_its_key_and_place_and_clears_its_notice(make_pool):
    first, second = failing("echo"), Recorder()
    async with make_pool(sink=first) as pool:
        assert await delivered(pool.session("chat"), "hi", metadata=7) == ["failed"]
    async with make_pool(sink=second) as pool:
        chat = pool.session("chat")
        await chat.send("later")
        assert statuses(await chat.resend("m1") + await chat.resend("m1")) == ["sent", "sent"]
        assert second.sent[1:] == first.offered
        assert await lines(chat) == [("user", "hi"), ("agent", "echo: hi"), ("agent", "later")]
        assert (await chat.ask("next")).text == "echo: next"


async def test_edit_and_recall_reach_the_platform_and_then_the_history(make_pool):
    async with make_pool(sink=(sink := Editable())) as pool:
        chat = pool.session("chat", route="old")
        await chat.send("one")
        await chat.send("two")
        async with chat.transfer("new"):
            pass
        await chat.edit("m1", "uno")
        await chat.recall("m2")
        assert await lines(chat) == [("agent", "uno")]
        with pytest.raises(HandleNotFound):
            await chat.recall("m2")
    assert sink.changes == [("p1", "old", "uno"), ("p2", "old", "two")]


async def test_an_edit_or_recall_that_the_sink_refuses_changes_nothing(make_pool):
    async with make_pool(sink=(sink := Editable())) as pool:
        chat = pool.session("chat")
        await chat.send("one")
        sink.error = PermissionError("too old")
        for call in (chat.edit("m1", "uno"), chat.recall("m1")):
            with pytest.raises(PermissionError):
                await call
        await chat.send("two")
        assert await lines(chat) == [("agent", "one"), ("agent", "two")]


async def test_only_a_sent_message_can_be_changed_and_only_by_a_sink_that_can(make_pool):
    async with make_pool(sink=failing("bad")) as pool:
        chat = pool.session("chat")
        await chat.send("bad")
        await chat.send("good")
        for handle in ("m1", "m3", "nonsense"):
            for call in (chat.edit(handle, "x"), chat.recall(handle)):
                with pytest.raises(HandleNotFound):
                    await call
        with pytest.raises(InvalidRequest, match=r"has no edit\(\)"):
            await chat.edit("m2", "x")


@pytest.mark.parametrize(
    ("text", "how", "expected", "history"),
    [
        ("working", "interim", ["sent", "sent"], ["working", "echo: hi"]),
        ("echo: hi", "interim", ["sent", "suppressed"], ["echo: hi"]),
        ("done", "final", ["sent", "suppressed"], ["done"]),
        ("muted", "final", ["failed", "sent"], ["echo: hi"]),
    ],
)
async def test_what_the_agent_says_in_a_turn_hides_the_reply_only_if_it_is_the_answer(
    make_pool, text, how, expected, history
):
    sink, pause = failing("muted"), Pause()
    async with make_pool(sink=sink, approver=pause) as pool:
        chat = pool.session("chat")
        turn = await chat.submit("hi {{tool:x}}", metadata=7)
        async with pause:
            await chat.send(text, **{how: True})
        assert statuses(await turn.deliveries()) == expected
        assert (await turn).text == "echo: hi"
        assert [text for _, text in await lines(chat)][1:] == sink.texts == history
        sink.words.clear()
        assert await delivered(chat, "hi") == ["sent"]
    said = sink.offered[0]
    assert (said.kind, said.turn_id, said.metadata) == ("interim", turn.id, 7)


async def test_a_split_that_rewrites_the_text_still_lets_a_repeat_be_suppressed(make_pool):
    sink, pause = Recorder(), Pause()
    sink.split = lambda text, _: [f"<p>{text}</p>"]
    async with make_pool(sink=sink, approver=pause) as pool:
        turn = await pool.session("chat").submit("hi {{tool:x}}")
        async with pause:
            await pool.session("chat").send("echo: hi", interim=True)
        await turn.deliveries()
    assert sink.texts == ["<p>echo: hi</p>"]


async def test_a_final_message_outside_any_turn_hides_no_later_reply(make_pool):
    async with make_pool(sink=Recorder()) as pool:
        await pool.session("chat").send("stray", final=True)
        assert await delivered(pool.session("chat"), "hi") == ["sent"]


async def test_the_loop_runs_while_a_text_is_split_and_a_later_text_waits_its_turn(make_pool):
    class Slow(Recorder):
        max_chars, markdown = 10, True

        def length(self, text):
            if "long" in text:
                is_splitting.set()
                assert may_go_on.wait(30)
            return len(text)

    is_splitting, may_go_on = threading.Event(), threading.Event()
    async with make_pool(sink=(sink := Slow())) as pool:
        chat = pool.session("chat")
        sends = asyncio.gather(chat.send("**a very long**"), chat.send("short"))
        await until(is_splitting.is_set)
        await pool.session("other").send("meanwhile")
        may_go_on.set()
        await sends
        history = [entry.text for entry in await chat.history()]
    assert sink.texts == ["meanwhile", *history]
    assert history == ["**a very**", "**long**", "short"]


async def test_a_notice_outlasts_a_command_which_may_call_no_model(make_pool):
    async with make_pool(sink=failing("refused")) as pool:
        chat = pool.session("chat")
        await chat.send("refused")
        await (await chat.command("echo", "hi"))
        assert "(m1) was not delivered" in (await chat.ask("And now?")).text
