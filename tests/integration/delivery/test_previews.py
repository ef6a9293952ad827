"""The live preview and the typing indicator, also when a worker or the host is killed."""

import asyncio
import itertools
import os
import signal
import time

import pytest

from tests.support.chat import Chat
from tests.support.delivery import delivered, hang
from tests.support.host import hosted
from tests.support.waiting import until
from worker_pool import RetryLater, Sink

ENDLESS = "a text that is long enough to come in many pieces {{work:600}}"


class RemoteChat(Sink):
    """Reports its calls from another process. It never returns from the call that it `hangs_in`."""

    preview_every_s = 0.01
    hangs_in = None

    def __init__(self, report):
        self._report = report

    async def _call(self, name, argument):
        self._report((name, argument))
        if name == self.hangs_in:
            await hang()

    async def send(self, message):
        await self._call("send", message)

    async def preview(self, preview):
        await self._call("preview", preview)
        return "the preview"

    async def discard_preview(self, preview):
        await self._call("discard_preview", preview)

    async def approve(self, request):
        return True


def called(host, name):
    return [argument for method, argument in host.calls if method == name]


async def test_previews_are_throttled_never_overlap_and_become_the_reply(make_pool):
    spans = []

    async def slow_platform(_):
        began = time.monotonic()
        await asyncio.sleep(0.05)
        assert not chat.offered
        spans.append((began, time.monotonic()))

    chat = Chat(on_preview=slow_platform)
    chat.preview_every_s, chat.max_chars = 0.1, 30
    async with make_pool(sink=chat) as pool:
        session = pool.session("chat", route="room")
        await delivered(session, "word " * 9 + "{{slow:1.5}}", turn_id="t", metadata=7)
        await until(lambda: chat.ended)
    assert len(spans) == len(chat.previews) > 1
    assert all(later[0] - earlier[1] > 0.09 for earlier, later in itertools.pairwise(spans))
    first, *others = chat.previews
    assert (first.turn_id, first.route, first.metadata, first.platform_id) == ("t", "room", 7, None)
    assert {preview.platform_id for preview in others} == {"preview-t"}
    assert all(chat.sent[0].text.startswith(one.text.strip()[:20]) for one in chat.previews)
    assert all(len(preview.text) <= 30 for preview in chat.previews)
    assert [message.replaces for message in chat.sent] == ["preview-t", None]
    assert chat.discarded == []


@pytest.mark.parametrize("fault", ["raises", "hangs", "floods"])
async def test_a_bad_preview_costs_the_reply_nothing(make_pool, fault):
    async def platform(_):
        if fault == "hangs":
            await hang()
        raise RetryLater(600) if fault == "floods" else ConnectionError()

    chat = Chat(on_preview=platform)
    async with make_pool(sink=chat, send_timeout_s=1) as pool:
        assert await delivered(pool.session("chat"), "hello {{slow:0.5}}") == ["sent"]
    assert chat.previews and (fault == "raises" or len(chat.previews) == 1)
    assert [(message.text, message.replaces) for message in chat.sent] == [("echo: hello", None)]


async def test_a_first_preview_that_returns_after_the_turn_is_still_replaced(make_pool):
    chat = Chat(on_preview=lambda _: turn)
    async with make_pool(sink=chat) as pool:
        turn = await pool.session("chat").submit("hello {{slow:0.5}}", turn_id="t")
        await turn.deliveries()
    assert (len(chat.previews), chat.sent[0].replaces) == (1, "preview-t")


@pytest.mark.parametrize("ending", ["cancel", "worker killed", "final message", "close", "delete"])
async def test_a_preview_that_no_message_replaces_is_discarded(make_pool, ending):
    chat = Chat()
    async with make_pool(sink=chat) as pool:
        session = pool.session("chat")
        prompt = "hello {{work:1}}" if ending == "final message" else ENDLESS
        turn = await session.submit(prompt, turn_id="t")
        await until(lambda: chat.previews and chat.previews[-1].tool == "Bash")
        match ending:
            case "cancel":
                await turn.cancel()
            case "worker killed":
                os.kill((await session.info()).worker_pid, signal.SIGKILL)
            case "final message":
                await session.send("The answer.", final=True)
            case _:
                await getattr(session, ending)()
        await until(lambda: chat.ended)
    assert chat.discarded == [("chat", "preview-t")]
    assert not any(message.replaces for message in chat.offered)


async def test_a_failed_reply_or_a_transfer_discards_the_preview_where_it_is(make_pool):
    async def platform(message):
        if message.turn_id == "a":
            raise ConnectionError

    chat = Chat(platform)
    async with make_pool(sink=chat) as pool:
        session = pool.session("chat")
        assert await delivered(session, "refuse {{slow:0.5}}", turn_id="a") == ["failed"]
        await session.submit("move {{work:1}}", turn_id="b")
        await until(lambda: chat.previews[-1].turn_id == "b")
        async with session.transfer("elsewhere"):
            pass
        await until(lambda: len(chat.ended) == 2)
    assert chat.discarded == [("chat", "preview-a"), ("chat", "preview-b")]
    assert [(message.route, message.replaces) for message in chat.sent] == [("elsewhere", None)]


async def test_a_turn_that_survives_its_host_keeps_its_preview_and_its_id(make_pool, state_dir):
    async with hosted(state_dir, bot=RemoteChat) as host:
        await host.session("chat").submit("word " * 9 + "{{slow:4}}", turn_id="t", metadata=7)
        # A second call shows that the first one's id is stored.
        await until(lambda: len(called(host, "preview")) > 1)
        await host.kill()
    chat = Chat()
    async with make_pool(sink=chat) as pool:
        await until(lambda: chat.ended)
        await pool.session("chat").wait_dormant()
    assert [message.replaces for message in chat.sent] == ["the preview"]
    assert {one.platform_id for one in chat.previews} == {"the preview"}
    assert {(one.turn_id, one.metadata) for one in chat.activities} == {("t", 7)}
    assert chat.discarded == []


async def test_a_pool_that_detaches_during_the_first_preview_stores_its_id(make_pool):
    posting = asyncio.Event()

    async def slow_platform(_):
        posting.set()
        await asyncio.sleep(0.5)

    chat = Chat(on_preview=slow_platform)
    async with make_pool(sink=chat, on_exit="detach", shutdown_grace_s=30) as pool:
        await pool.session("chat").submit(ENDLESS, turn_id="t")
        await posting.wait()
    chat = Chat()
    async with make_pool(sink=chat) as pool:
        await pool.session("chat").turn("t").cancel()
        await until(lambda: chat.ended)
    assert chat.discarded == [("chat", "preview-t")]


class HangsInSend(RemoteChat):
    hangs_in = "send"


class HangsInDiscard(RemoteChat):
    hangs_in = "discard_preview"


async def test_a_host_killed_in_the_last_call_makes_it_again(make_pool, state_dir):
    async with hosted(state_dir, bot=HangsInSend) as host:
        await host.session("replied").submit("hello {{slow:0.5}}")
        await until(lambda: called(host, "send"))
        await host.kill()
    async with hosted(state_dir, bot=HangsInDiscard) as host:
        (again,) = await until(lambda: called(host, "send"))
        assert (again.replaces, again.redelivered) == ("the preview", True)
        await host.session("stopped").submit(ENDLESS)
        await until(lambda: called(host, "preview"))
        await host.session("stopped").interrupt()
        await until(lambda: called(host, "discard_preview"))
        await host.kill()
    chat = Chat()
    async with make_pool(sink=chat):
        await until(lambda: any(route == "stopped" for _, route in chat.ended))
    assert chat.discarded == [("stopped", "the preview")]


async def test_a_preview_that_comes_as_its_turn_ends_still_names_that_turn(make_pool):
    named = set()

    class AlwaysBusy(Sink):
        preview_every_s = 0

        async def send(self, message):
            pass

        async def preview(self, preview):
            named.add((preview.turn_id, preview.metadata))
            if preview.platform_id is None:
                return "the preview"
            raise RetryLater(0)

    async with make_pool(sink=AlwaysBusy()) as pool:
        for id in map(str, range(40)):
            turn = await pool.session("chat").submit("hi {{slow:0.02}}", turn_id=id, metadata=id)
            await turn.deliveries()
    assert named and all(id is not None and id == metadata for id, metadata in named)
