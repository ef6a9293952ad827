"""What `Pool.events()` tells its readers."""

from worker_pool import (
    DeliverySettled,
    EventsMissed,
    StateChanged,
    TurnEnded,
    WorkerRetired,
    _broadcast,
)


def word_for(event):
    match event:
        case StateChanged():
            return event.state
        case TurnEnded():
            return event.reply.text
        case DeliverySettled():
            return event.delivery.status
        case WorkerRetired():
            return event.retirement.reason


async def test_a_claim_fires_after_the_turn_has_been_announced(make_pool):
    async with make_pool() as pool:
        events = pool.events()
        chat = pool.session("chat")
        await chat.submit("hi {{slow:0.1}}")
        await chat.suspend(reason="rotation")
        await chat.wait_dormant()
        late = pool.events()
    words = [word_for(event) async for event in events]
    assert words == ["starting", "working", "echo: hi", "sent", "retiring", "rotation", "dormant"]
    assert [event async for event in late] == []


async def test_a_slow_reader_is_told_how_much_it_missed(make_pool, monkeypatch):
    monkeypatch.setattr(_broadcast, "MAX_UNREAD", 3)
    async with make_pool() as pool:
        events = pool.events()
        for _ in range(10):
            await pool.session("chat").send("hello")
    missed, *kept = [event async for event in events]
    assert missed == EventsMissed(count=7)
    assert [event.delivery.handle for event in kept] == ["m8", "m9", "m10"]
