"""What the sink is offered, and what each way of failing costs."""

import asyncio
import time
from dataclasses import replace

import pytest

from tests.support.delivery import delivered, failing, files_with, gated, hang, lines, statuses
from tests.support.host import hosted
from tests.support.sinks import Recorder
from tests.support.waiting import next_event, until
from worker_pool import Delivery, DeliverySettled, PoolClosed, RetryLater


async def test_a_reply_comes_in_parts_with_its_turns_metadata_and_then_its_end(make_pool):
    sink = Recorder()
    sink.max_chars = 10
    async with make_pool(sink=sink) as pool:
        events = pool.events()
        turn = await pool.session("chat", route="room").submit("one two", metadata={"to": 7})
        deliveries = await turn.deliveries()
        await until(lambda: sink.ended)
        event = await next_event(events, DeliverySettled)
    assert [(m.handle, m.part, m.parts, m.text) for m in sink.offered] == [
        ("m1", 1, 2, "echo: one "),
        ("m2", 2, 2, "two"),
    ]
    for m in sink.offered:
        assert (m.session_id, m.turn_id, m.route, m.kind) == ("chat", turn.id, "room", "reply")
        assert (m.metadata, m.redelivered) == ({"to": 7}, False)
    assert sink.offered[0].key != sink.offered[1].key
    assert deliveries[1] == Delivery(handle="m2", status="sent", platform_id="p2")
    assert event == DeliverySettled(session_id="chat", turn_id=turn.id, delivery=deliveries[0])
    assert sink.ended == [(await turn, "room")]


async def test_with_no_sink_a_reply_counts_as_sent(pool):
    chat = pool.session("chat")
    assert await delivered(chat, "hi") == ["sent"]
    assert statuses(await chat.send("note")) == ["sent"]
    assert await lines(chat) == [("user", "hi"), ("agent", "echo: hi"), ("agent", "note")]


async def test_each_message_of_a_batch_fails_alone(make_pool, state_dir, caplog):
    async def on_send(message):
        if message.part == 2:
            raise ConnectionError("token=hunter2")
        if message.part == 3:
            await hang()

    sink = Recorder(on_send)
    sink.max_chars = 2
    async with make_pool(sink=sink, send_timeout_s=0.3) as pool:
        chat = pool.session("chat")
        assert statuses(await chat.send("a b c d")) == ["sent", "failed", "unconfirmed", "sent"]
        assert await lines(chat) == [("agent", "a "), ("agent", "d")]
        assert files_with("hunter2", state_dir) == []
    assert [message.text for message in sink.offered] == ["a ", "b ", "c ", "d"]
    assert "m2 failed with ConnectionError" in caplog.text
    assert "hunter2" not in caplog.text


async def test_retry_later_offers_the_same_message_after_the_delay_and_before_the_next(make_pool):
    times = []

    async def on_send(_):
        times.append(time.monotonic())
        if len(times) == 1:
            raise RetryLater(0.1)

    sink = Recorder(on_send)
    async with make_pool(sink=sink) as pool:
        await asyncio.gather(pool.session("chat").send("a"), pool.session("chat").send("b"))
    assert [message.text for message in sink.offered] == ["a", "a", "b"]
    assert sink.offered[0] == sink.offered[1]
    assert times[1] - times[0] >= 0.1


async def test_a_message_gets_as_many_tries_as_it_needs(make_pool):
    async def on_send(_):
        if len(sink.offered) < 8:
            raise RetryLater(0)

    async with make_pool(sink=(sink := Recorder(on_send))) as pool:
        assert statuses(await pool.session("chat").send("a")) == ["sent"]
    assert sink.offered == [sink.offered[0]] * 8


async def test_each_message_has_its_own_budget_of_time_and_a_last_try_at_its_end(make_pool):
    sink = failing("a", error=RetryLater(600))
    async with make_pool(sink=sink, retry_budget_s=0.1) as pool:
        for _ in range(2):
            assert statuses(await pool.session("chat").send("a")) == ["failed"]
    assert [message.handle for message in sink.offered] == ["m1", "m1", "m2", "m2"]


async def test_every_call_of_the_sink_obeys_its_own_timeout(make_pool):
    class Slow(Recorder):
        call_timeout_s = 60

        async def edit(self, message):
            await asyncio.sleep(0.05)

        recall = edit

    async with make_pool(sink=Slow(), send_timeout_s=0.001) as pool:
        chat = pool.session("chat")
        await chat.send("a")
        await chat.edit("m1", "b")
        assert [entry.text for entry in await chat.history()] == ["b"]
        await chat.recall("m1")
        assert await chat.history() == []


@pytest.mark.parametrize(
    ("result", "status", "platform_id"),
    [
        (None, "sent", None),
        (42, "sent", "42"),
        ("\ud800", "sent", None),
        (object(), "sent", None),
        (TimeoutError(), "failed", None),
        (asyncio.CancelledError(), "unconfirmed", None),
        (BaseExceptionGroup("", [asyncio.CancelledError()]), "unconfirmed", None),
    ],
)
async def test_whatever_send_gives_it_is_called_once(make_pool, result, status, platform_id):
    class Odd(Recorder):
        async def send(self, message):
            await super().send(message)
            if isinstance(result, BaseException):
                raise result
            return result

    async with make_pool(sink=(sink := Odd())) as pool:
        (delivery,) = await pool.session("chat").send("a")
    assert (delivery.status, delivery.platform_id, sink.texts) == (status, platform_id, ["a"])


async def test_a_stuck_sink_holds_up_no_turn_suspend_or_other_session(make_pool):
    gate = asyncio.Event()
    sink = Recorder(lambda message: gate.wait() if message.route == "a" else asyncio.sleep(0))
    async with make_pool(sink=sink) as pool:
        stuck = pool.session("a")
        await stuck.ask("one")
        await stuck.ask("two")
        assert (await stuck.suspend()).outcome == "suspended"
        await pool.session("b").send("free")
        assert sink.texts == ["free"]
        assert await lines(stuck) == [("user", "one"), ("user", "two")]
        gate.set()
        await until(lambda: len(sink.ended) == 2)
    assert sink.texts == ["free", "echo: one", "echo: two"]


async def test_a_sink_that_fails_while_the_session_is_suspended_is_tried_again(make_pool):
    dormant = asyncio.Event()

    async def on_send(_):
        await dormant.wait()
        if len(sink.offered) < 3:
            raise RetryLater(0)

    async with make_pool(sink=(sink := Recorder(on_send))) as pool:
        turn = await pool.session("chat").submit("hi")
        await turn
        assert (await pool.session("chat").suspend()).outcome == "suspended"
        dormant.set()
        assert statuses(await turn.deliveries()) == ["sent"]
    assert [message.text for message in sink.offered] == ["echo: hi"] * 3


async def test_a_send_that_the_pools_end_cuts_short_is_offered_again_and_did_not_fail(make_pool):
    first, second = gated(), Recorder()
    first.max_chars = 6
    async with make_pool(sink=first) as pool:
        turn = await pool.session("chat").submit("hi", turn_id="t")
        waiter = asyncio.create_task(turn.deliveries())
        await until(lambda: first.offered)
    with pytest.raises(PoolClosed):
        await waiter
    async with make_pool(sink=second) as pool:
        await until(lambda: second.ended)
        assert statuses(await pool.session("chat").turn("t").deliveries()) == ["sent", "sent"]
        assert (await pool.session("chat").ask("next")).text == "echo: next"
    assert [(m.text, m.redelivered) for m in second.offered[:2]] == [
        ("echo: ", True),
        ("hi", False),
    ]
    assert second.offered[0].key == first.offered[0].key


async def test_a_send_that_a_killed_host_began_is_offered_again_with_its_key(make_pool, state_dir):
    async with hosted(state_dir, sink="blocks") as host:
        await host.session("chat").ask("one", metadata=1)
        await host.session("chat").ask("two")
        (begun,) = await until(lambda: host.offered)
        await host.kill()
    async with make_pool(sink=(sink := Recorder())) as pool:
        await until(lambda: len(sink.ended) == 2)
        history = [text for _, text in await lines(pool.session("chat"))]
    assert sink.offered[0] == replace(begun, redelivered=True)
    assert [(m.text, m.redelivered) for m in sink.offered[1:]] == [("echo: two", False)]
    assert history == ["one", "echo: one", "two", "echo: two"]


async def test_a_message_that_waits_for_its_retry_outlasts_the_pool(make_pool):
    first, second = failing("a", error=RetryLater(600)), Recorder()
    async with make_pool(sink=first) as pool:
        sending = asyncio.create_task(pool.session("chat").send("a"))
        await until(lambda: first.offered)
        sending.cancel()
    async with make_pool(sink=second):
        await until(lambda: second.sent)
    assert [m.key for m in second.sent] == [m.key for m in first.offered]


async def test_leaving_the_pool_waits_for_a_send_within_the_grace(make_pool):
    sink = gated()
    async with make_pool(sink=sink, shutdown_grace_s=60) as pool:
        await pool.session("chat").ask("hi")
        asyncio.get_running_loop().call_later(0.2, sink.gate.set)
    assert (sink.texts, len(sink.ended)) == (["echo: hi"], 1)


async def broken(*_):
    raise RuntimeError("broken")


@pytest.mark.parametrize("hook", ["typing", "turn_ended"])
@pytest.mark.parametrize("fault", [broken, hang])
async def test_a_broken_hook_costs_no_reply(make_pool, hook, fault):
    sink, calls = Recorder(), []
    setattr(sink, hook, lambda about, *_: calls.append(about.metadata) or fault())
    async with make_pool(sink=sink) as pool:
        for prompt in ("one", "two"):
            turn = f"{prompt} {{{{slow:0.05}}}}"
            assert await delivered(pool.session("chat"), turn, metadata=prompt) == ["sent"]
    assert sink.texts == ["echo: one", "echo: two"]
    assert calls[0] == "one"


@pytest.mark.parametrize(
    ("split", "pieces"),
    [
        (lambda text, route: [route, "", " \u3000", text], ["chat", "a b"]),
        (lambda *_: 1 / 0, ["a ", "b"]),
        *((lambda *_, odd=odd: odd, ["a ", "b"]) for odd in (None, [], "ab", [1], ["\ud800"])),
    ],
)
async def test_a_split_that_gives_no_pieces_is_replaced_by_the_default(make_pool, split, pieces):
    sink = Recorder()
    sink.split, sink.max_chars = split, 2
    async with make_pool(sink=sink) as pool:
        await pool.session("chat").send("a b")
    assert sink.texts == pieces


async def test_turn_ended_tells_failed_sends_from_silence_and_from_a_limit(make_pool):
    async with make_pool(sink=(sink := failing("echo"))) as pool:
        chat = pool.session("chat")
        results = [await delivered(chat, p) for p in ("hi", "{{empty}}", "{{status:429}}")]
        await until(lambda: len(sink.ended) == 3)
        assert [role for role, _ in await lines(chat)] == ["user"] * 3
    assert results == [["failed"], [], []]
    assert [(reply.outcome, reply.text) for reply, _ in sink.ended] == [
        ("replied", "echo: hi"),
        ("silent", ""),
        ("limited", ""),
    ]


async def test_turn_ended_may_ask_for_another_try(make_pool):
    class Throttled(Recorder):
        async def turn_ended(self, reply, route):
            await super().turn_ended(reply, route)
            if len(self.ended) < 7:
                raise RetryLater(0)

    async with make_pool(sink=(sink := Throttled())) as pool:
        reply = await pool.session("chat").ask("{{status:500}}")
        await pool.session("chat").close()
    assert sink.ended == [(reply, "chat")] * 7


async def test_a_turn_ended_that_was_cut_short_comes_again_without_its_messages(make_pool):
    first, second, calls = Recorder(), Recorder(), []
    first.turn_ended = lambda reply, _: calls.append(reply) or hang()
    async with make_pool(sink=first) as pool:
        await pool.session("chat").submit("hi")
        await until(lambda: calls)
    async with make_pool(sink=second):
        await until(lambda: second.ended)
    assert (second.ended, second.offered) == ([(replace(calls[0], redelivered=True), "chat")], [])
