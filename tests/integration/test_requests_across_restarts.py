"""A request outlives its host, which is a real process that is killed or detaches."""

import asyncio
import os
import signal

import pytest

from tests.support.delivery import hang
from tests.support.host import hosted
from tests.support.operating import Curl, path_of, serving
from tests.support.processes import frozen, is_alive
from tests.support.sinks import Buttons
from tests.support.waiting import in_state, until
from worker_pool import Allow, AskUser, Deny

ASKS = "{{question:Which?|tea|milk}}"
TEA = Allow({"Which?": "tea"})


class Posts(Buttons):
    """The bot of a host in another process. It never finishes a post for the route "stuck"."""

    def __init__(self, record):
        async def on_approval(request):
            record(request)
            if request.route == "stuck":
                await hang()

        super().__init__(on_approval)

    async def approve(self, request):
        return AskUser()


async def left_open(state_dir, id="chat", *, how="kill", **limits):
    """Return a request that a host posted before it went, and the pid of its worker."""
    async with hosted(state_dir, bot=Posts, on_exit="detach", **limits) as host:
        await host.session(id).submit(ASKS, turn_id="t")
        [request] = await until(lambda: host.calls)
        if id != "stuck":
            await host.session(id).send("This is in the chat once the post is on record.")
        pid = (await in_state(host.session(id), "waiting")).worker_pid
        await getattr(host, how)()
    return request, pid


@pytest.mark.parametrize("how", ["kill", "close"])
async def test_a_button_works_at_once_in_the_next_run(make_pool, state_dir, how):
    request, _ = await left_open(state_dir, how=how)
    async with make_pool(sink=(sink := Buttons())) as pool:
        assert [await pool.answer(request.id, one) for one in (TEA, False)] == [True, False]
        await pool.session("chat").turn("t").deliveries()
    assert sink.calls == ["ended True b1", "answer: tea"]


async def test_the_next_approver_gets_the_same_request(make_pool, state_dir):
    first, asked = (await left_open(state_dir))[0], []

    async def approver(request):
        asked.append(request)
        return AskUser()

    async with make_pool(sink=(sink := Buttons()), approver=approver) as pool:
        [listed] = await pool.approvals()
        assert await until(lambda: asked) == [listed]
        assert vars(listed) == vars(first) | {"redelivered": True}
        await pool.session("chat").send("Still there?")
        assert await pool.answer(first.id, Deny("No."))
        await pool.session("chat").turn("t").deliveries()
    assert sink.calls == ["Still there?", "ended False b1", "denied: No."]


async def test_a_post_that_was_cut_off_is_made_again(make_pool, state_dir):
    first, _ = await left_open(state_dir, "stuck")
    async with make_pool(sink=(sink := Buttons())) as pool:
        [again] = await until(lambda: sink.asked)
        assert (again.id, first.redelivered, again.redelivered) == (first.id, False, True)
        assert await pool.answer(first.id, TEA)
        assert (await pool.session("stuck").turn("t")).text == "answer: tea"


async def test_an_answer_waits_on_disk_for_a_worker_that_is_frozen(
    make_pool, state_dir, monkeypatch
):
    monkeypatch.setattr("worker_pool._host.runtime.requests.DOUBT_S", 0.1)
    (request, pid), sink = await left_open(state_dir), Buttons()
    with frozen(pid):
        async with make_pool(sink=sink, on_exit="detach") as pool:
            assert await pool.answer(request.id, TEA)
            await until(lambda: sink.over)
    async with make_pool(sink=sink) as pool:
        assert not await pool.answer(request.id, False)
        await pool.session("chat").turn("t").deliveries()
    assert ("approval" in sink.calls, sink.texts) == (False, ["answer: tea"])


@pytest.mark.parametrize("fate", ["died", "expired"])
async def test_a_request_that_ended_between_two_hosts_takes_no_answer(make_pool, state_dir, fate):
    limits = {"approval_timeout_s": 2} if fate == "expired" else {}
    request, pid = await left_open(state_dir, **limits)
    if fate == "died":
        os.kill(pid, signal.SIGKILL)
    await until(lambda: not is_alive(pid))
    async with make_pool(sink=(sink := Buttons())) as pool:
        assert await asyncio.gather(pool.answer(request.id, TEA), pool.approvals()) == [False, []]
        await (turn := pool.session("chat").turn("t")).deliveries()
        assert (await turn).text.startswith("denied: Nobody answered") == (fate == "expired")
        assert await until(lambda: sink.over) and sink.calls[0] == "ended False b1"


async def test_a_client_answers_through_the_next_serve(state_dir, cwd):
    flags, curl = ("--state-dir", state_dir, "--outbox", "--approvals"), Curl.of(state_dir)

    async def take():
        [item] = (
            await curl.post("/api/outbox/take", approvals=True, previews=False, typing=False)
        )[1]["items"]
        await curl.post("/api/outbox/ack", receipt=item["receipt"], status="sent", platform_id=5)
        return item

    async with serving(*flags):
        await curl.post(path_of("chat", "turns"), prompt=ASKS)
        id = (await take())["request"]["id"]
        await asyncio.gather(curl.post(path_of("chat", "send"), text="on record"), take())
    async with serving(*flags):
        assert [one["id"] for one in (await curl.get("/api/approvals"))[1]["approvals"]] == [id]
        taking = asyncio.create_task(take())
        answer = {"allow": True, "answers": {"Which?": "tea"}}
        assert [(await curl.post(f"/api/approvals/{id}", **answer))[0] for _ in "12"] == [200, 404]
        ended = await taking
        assert (ended["call"], ended["allowed"], ended["platform_id"]) == (
            "approval_ended",
            True,
            "5",
        )
        assert (await take())["message"]["text"] == "answer: tea"
