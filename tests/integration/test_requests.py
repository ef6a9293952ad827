"""A request is stored, posted once through the outbox, and ended by whatever comes first."""

import asyncio
import os
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.delivery import hang
from tests.support.sinks import Buttons, Recorder
from tests.support.waiting import in_state, until
from worker_pool import Allow, AskUser, Deny, InvalidRequest, RetryLater, StoreError

ASKS = "{{question:Which?|tea|milk}}"
"""The demo agent's reply to this says what it was told."""
TEA = Allow({"Which?": "tea"})


def stored(state_dir):
    with closing(sqlite3.connect(f"file:{state_dir}/pool.db?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM requests").fetchone()[0]


async def test_a_sink_posts_a_request_and_the_first_answer_wins(make_pool, state_dir):
    async with make_pool(sink=(sink := Buttons())) as pool:
        turn = await pool.session("chat", route="room").submit(ASKS, metadata=7)
        [request] = await until(lambda: sink.asked)
        assert (request.route, request.turn_id, request.metadata) == ("room", turn.id, 7)
        assert not request.redelivered
        assert abs(request.expires_at - datetime.now(UTC) - timedelta(seconds=300)).seconds < 30
        assert await pool.approvals() == [request]
        for malformed in ("yes", 1, None, AskUser(), Allow({"Which": "tea"})):
            with pytest.raises(InvalidRequest):
                await pool.answer(request.id, malformed)
        assert not await pool.answer("another", True)
        answers = [pool.answer(request.id, one) for one in (TEA, Deny("no"), TEA)]
        assert await asyncio.gather(*answers) == [True, False, False]
        assert await pool.approvals() == []
        await turn.deliveries()
        assert sink.calls == ["approval", "ended True b1", "answer: tea"]
        await until(lambda: not stored(state_dir))


async def test_an_approver_passes_on_only_what_it_leaves_to_the_user(make_pool):
    async def approver(request):
        return AskUser() if request.questions else True

    async with make_pool(sink=(sink := Buttons()), approver=approver) as pool:
        await pool.session("chat").ask("go {{tool:ls}}")
        turn = await pool.session("chat").submit(ASKS)
        [request] = await until(lambda: sink.asked)
        assert await pool.answer(request.id, Deny("Not now."))
        await turn.deliveries()
    assert sink.calls == ["echo: go", "approval", "ended False b1", "denied: Not now."]


async def test_an_answer_overtakes_and_cancels_an_approver(make_pool):
    cancelled = asyncio.Event()

    async def approver(request):
        try:
            await hang()
        finally:
            cancelled.set()

    async with make_pool(sink=(sink := Buttons()), approver=approver) as pool:
        turn = await pool.session("chat").submit(ASKS)
        [request] = await until(pool.approvals)
        assert await pool.answer(request.id, TEA)
        await turn.deliveries()
        assert (cancelled.is_set(), sink.calls) == (True, ["answer: tea"])


async def test_an_approver_or_a_sink_may_itself_call_the_pool(make_pool):
    async def on_approval(request):
        await pool.session("chat").send("One moment.")
        assert await pool.answer(request.id, TEA)

    async def approver(request):
        return AskUser() if request.questions else not await pool.answer(request.id, True)

    async with make_pool(sink=(sink := Buttons(on_approval)), approver=approver) as pool:
        await (await pool.session("chat").submit(ASKS)).deliveries()
        assert sink.calls == ["approval", "ended True b1", "One moment.", "answer: tea"]
        assert (await pool.session("chat").ask("go {{tool:ls}}")).text == "echo: go"


async def refuse(request):
    raise ConnectionError


@pytest.mark.parametrize(
    ("sink", "ended"),
    [(None, []), (Recorder(), []), (Buttons(refuse), []), (Buttons(hang), ["ended False None"])],
    ids=["no sink", "no method", "refused", "no answer"],
)
async def test_a_request_that_cannot_be_shown_is_denied_at_once(make_pool, sink, ended):
    async with make_pool(sink=sink, approver=lambda _: AskUser(), send_timeout_s=0.3) as pool:
        turn = await pool.session("chat").submit(ASKS)
        assert (await turn).text.startswith("denied: Nobody could be asked")
        assert [one.status for one in await turn.deliveries()] == ["sent"]
    assert [call for call in getattr(sink, "calls", ()) if call.startswith("ended")] == ended


async def test_a_request_waits_behind_a_message_and_is_tried_again(make_pool):
    gate, refusals = asyncio.Event(), [RetryLater(0.01)]

    async def on_approval(request):
        if refusals:
            raise refusals.pop()

    sink = Buttons(on_approval, on_send=lambda _: gate.wait())
    async with make_pool(sink=sink) as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        withdrawn = await chat.submit(ASKS)
        await in_state(chat, "waiting")
        await withdrawn.cancel()
        turn = await chat.submit(ASKS)
        [request] = await until(pool.approvals)
        gate.set()
        await until(lambda: sink.asked)
        assert await pool.answer(request.id, TEA)
        await turn.deliveries()
    assert sink.asked == [request]
    assert sink.calls == ["echo: first", "approval", "approval", "ended True b1", "answer: tea"]


async def test_a_request_passes_a_turn_ended_that_waits_for_its_turn(make_pool):
    class FollowsUp(Buttons):
        async def turn_ended(self, reply, route):
            if reply.turn_id == "first":
                self.ended.append(await pool.session("chat").ask(ASKS))

    sink = FollowsUp(lambda request: pool.answer(request.id, TEA))
    async with make_pool(sink=sink, send_timeout_s=600) as pool:
        await pool.session("chat").ask("hello", turn_id="first")
        assert (await until(lambda: sink.ended))[0].text == "answer: tea"


async def test_the_model_is_told_that_nobody_answered(make_pool):
    async with make_pool(sink=(sink := Buttons()), approval_timeout_s=1) as pool:
        turn = await pool.session("chat").submit(ASKS)
        assert (await turn).text.startswith("denied: Nobody answered")
        assert datetime.now(UTC) >= sink.asked[0].expires_at - timedelta(seconds=0.1)
        assert not await pool.answer(sink.asked[0].id, TEA)
        await turn.deliveries()
    assert sink.calls[:2] == ["approval", "ended False b1"]


@pytest.mark.parametrize("end", ["interrupt", "close", "delete", "kill"])
async def test_a_request_ends_with_its_turn(make_pool, state_dir, end):
    async with make_pool(sink=(sink := Buttons())) as pool:
        chat = pool.session("chat")
        await chat.submit(ASKS)
        [request] = await until(lambda: sink.asked)
        if end == "kill":
            os.kill((await chat.info()).worker_pid, signal.SIGKILL)
        else:
            await getattr(chat, end)()
        await until(lambda: "ended False b1" in sink.calls)
        assert not await pool.answer(request.id, TEA)
        assert await pool.approvals() == []
        await until(lambda: not stored(state_dir))


async def test_the_buttons_go_from_the_chat_that_got_them(make_pool):
    async with make_pool(sink=(sink := Buttons())) as pool:
        turn = await pool.session("chat", route="old").submit(ASKS)
        [request] = await until(lambda: sink.asked)
        async with pool.session("chat").transfer("new"):
            assert await pool.answer(request.id, TEA)
        await turn.deliveries()
    assert (sink.over[0].route, sink.sent[0].route) == ("old", "new")


async def test_a_request_that_cannot_be_stored_goes_on_in_memory(make_pool, monkeypatch):
    def no_room(*_):
        raise StoreError("the disk is full")

    async def approver(request):
        return AskUser() if request.metadata else TEA

    for write in ("add", "save_answer", "end"):
        monkeypatch.setattr(f"worker_pool._store.requests.{write}", no_room)
    async with make_pool(sink=Buttons(), approver=approver) as pool:
        assert (await pool.session("chat").ask(ASKS)).text == "answer: tea"
        reply = await pool.session("chat").ask(ASKS, metadata="to be posted")
        assert reply.text.startswith("denied: Nobody could be asked")
