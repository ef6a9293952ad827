"""Sinks and approvers as people write them."""

import asyncio
from datetime import timedelta

from tests.support.delivery import delivered, statuses
from tests.support.sinks import Recorder
from worker_pool import RetryLater, Sink


class Inbox(Sink):
    """A sink that is falsy while it is empty, and whose `send` is a plain function."""

    def __init__(self):
        self.texts = []

    def __len__(self):
        return len(self.texts)

    def send(self, message):
        self.texts.append(message.text)


async def test_plain_functions_and_an_empty_sink_work(make_pool):
    async with make_pool(sink=(inbox := Inbox()), approver=lambda request: True) as pool:
        chat = pool.session("chat")
        assert await delivered(chat, "hi {{tool:ls}}") == ["sent"]
        with open((await chat.info()).transcript_path) as transcript:
            assert '"allow"' in transcript.read()
    assert inbox.texts == ["echo: hi"]


async def test_a_delay_may_be_a_timedelta(make_pool):
    async def throttle_once(_):
        if len(sink.offered) == 1:
            raise RetryLater(timedelta(milliseconds=1))

    async with make_pool(sink=(sink := Recorder(throttle_once))) as pool:
        assert statuses(await pool.session("chat").send("hi")) == ["sent"]


async def test_many_sends_at_once_each_get_their_own_result(make_pool):
    async with make_pool(sink=(sink := Recorder())) as pool:
        results = await asyncio.gather(*(pool.session("chat").send(f"{n}") for n in range(100)))
    text_of = {message.handle: message.text for message in sink.sent}
    assert [text_of[delivery.handle] for (delivery,) in results] == [f"{n}" for n in range(100)]


async def test_a_reply_that_cannot_be_split_is_sent_whole(make_pool):
    async with make_pool(sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        sink.max_chars = 0
        assert statuses(await (await chat.submit("one")).deliveries()) == ["sent"]
        assert sink.texts == ["echo: one"]
        sink.max_chars = 100
        assert (await chat.ask("two")).text == "echo: two"


async def test_the_log_calls_a_timeout_by_its_public_name(make_pool, caplog):
    async def hang(_):
        await asyncio.Event().wait()

    limits = {"send_timeout_s": 0.05, "approval_timeout_s": 0.05}
    async with make_pool(sink=Recorder(hang), approver=hang, **limits) as pool:
        assert await delivered(pool.session("chat"), "{{tool:ls}}") == ["unconfirmed"]
    assert "sending m1 failed with TimeoutError" in caplog.text
    assert "the approver gave TimeoutError" in caplog.text
