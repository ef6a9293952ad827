"""HTTP clients as a pool's sink and approver."""

import asyncio
import os
import shutil
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from tests.support.api_client import served
from tests.support.operating import serving, started
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import control

BOT = Path(__file__).parents[2] / "examples" / "http_bot.mjs"


@pytest.fixture
def outbox():
    return control.Outbox()


@pytest.fixture
def approvals():
    return control.ApprovalQueue()


@pytest.fixture
async def pool(make_pool, outbox, approvals):
    async with make_pool(sink=outbox, approver=approvals) as pool:
        yield pool


@pytest.fixture
async def api(pool, outbox, approvals):
    async with served(pool, outbox=outbox, approvals=approvals) as api:
        yield api


async def test_a_reply_waits_for_a_client_through_a_restart_and_nothing_times_out(make_pool):
    async with make_pool(sink=control.Outbox(), send_timeout_s=0.001) as pool:
        await pool.session("chat").ask("hi", turn_id="t", metadata={"n": 1})
    outbox = control.Outbox()
    pool = make_pool(sink=outbox, send_timeout_s=0.001)
    async with pool, served(pool, outbox=outbox) as api:
        message = (await api.settle("send", platform_id=77))["message"]
        assert (message["text"], message["metadata"]) == ("echo: hi", {"n": 1})
        assert not message["redelivered"]
        assert (await api.settle("turn_ended"))["reply"]["turn_id"] == "t"
        [delivery] = await pool.session("chat").turn("t").deliveries()
        assert (delivery.status, delivery.platform_id) == ("sent", "77")


async def test_an_expired_lease_is_offered_again_however_often_and_a_stale_ack_is_ignored(
    pool, api
):
    turn = await pool.session("chat").submit("hi")
    offers = [await api.take_one("send", lease_s=0.01) for _ in range(7)]
    last = await api.take_one("send")
    assert len({item["message"]["key"] for item in [*offers, last]}) == 1
    assert [item["message"]["redelivered"] for item in offers] == [False] + [True] * 6
    await api.ack(offers[0], "failed")
    await api.ack(last)
    await api.ack(last, "failed")
    assert [one.status for one in await turn.deliveries()] == ["sent"]
    assert not (await api.take_one("turn_ended", lease_s=0.01))["redelivered"]
    assert (await api.take_one("turn_ended"))["redelivered"]


async def test_a_turn_end_that_a_client_took_before_a_restart_comes_again_marked(make_pool):
    marks = []
    for _ in range(2):
        pool = make_pool(sink=(outbox := control.Outbox()), shutdown_grace_s=0)
        async with pool, served(pool, outbox=outbox) as api:
            await pool.session("chat").ask("{{empty}}", turn_id="t")
            item = await api.take_one("turn_ended")
            marks.append((item["redelivered"], item["reply"].get("redelivered")))
    assert marks == [(False, False), (True, True)]


async def test_a_held_item_blocks_its_own_session_and_no_other(pool, api):
    await api("configure_outbox", max_chars=8, length="utf16")
    await pool.session("stuck").ask("🐈🐈🐈🐈")
    held = await api.take_one("send")
    await pool.session("other").ask("x")
    for call in ("send", "turn_ended"):
        item = await api.settle(call)
        assert item.get("message", item.get("reply"))["session_id"] == "other"
    assert await api("take", wait_s=0) == {"items": []}
    await api.ack(held)
    following = await api.take_one("send")
    assert held["message"]["text"] + following["message"]["text"] == "echo: 🐈🐈🐈🐈"


async def test_retry_and_failed_reach_the_pool_and_so_do_edits_and_recalls(pool, api):
    chat = pool.session("chat")
    sending = asyncio.create_task(chat.send("hello"))
    await api.settle("send", "retry", after_s=0.01)
    await api.settle("send", "failed")
    assert [one.status for one in await sending] == ["failed"]
    await asyncio.gather(chat.resend("m1"), api.settle("send", platform_id="p1"))
    editing = asyncio.create_task(chat.edit("m1", "new"))
    await api.take_one("edit", lease_s=0.01)
    message = (await api.settle("edit"))["message"]
    assert (message["platform_id"], message["text"], message["redelivered"]) == ("p1", "new", True)
    await editing
    refused, _ = await asyncio.gather(
        api("recall", id="chat", handle="m1", status=502), api.settle("recall", "failed")
    )
    assert refused["error"] == "sink_failed"


async def test_a_client_that_holds_an_item_may_send_to_that_session(pool, api):
    await pool.session("chat").submit("hi")
    held = await api.take_one("send")
    await api("send", id="chat", text="by the way", headers={"Outbox-Receipt": held["receipt"]})
    await api.ack(held)
    await api.settle("turn_ended")
    assert (await api.settle("send"))["message"]["text"] == "by the way"


async def test_a_change_that_is_repeated_with_its_key_runs_once(pool, api):
    request = {"id": "chat", "text": "once"}
    impatient = {"Idempotency-Key": "k", "Prefer": "wait=0"}
    for _ in range(2):
        assert await api("send", **request, headers=impatient, status=202) == {"pending": True}
    await api.settle("send")
    for _ in range(2):
        answer = await api("send", **request, headers={"Idempotency-Key": "k"})
        assert [one["handle"] for one in answer["deliveries"]] == ["m1"]
    refused = await api("send", id="chat", text="other", headers=impatient, status=400)
    assert "different request" in refused["message"]
    assert len(await pool.session("chat").history()) == 1


async def test_a_key_outlasts_the_pool_for_a_prompt_a_send_and_a_compact(make_pool):
    calls = [("submit", {"prompt": "hi", "wait": True}), ("send", {"text": "once"})]
    calls.append(("compact", {"wait": True}))
    answers = []
    for _ in range(2):
        async with make_pool() as pool, served(pool) as api:
            for name, fields in calls:
                key = {"Idempotency-Key": name}
                answers.append(await api(name, id="chat", headers=key, **fields))
            history = await pool.session("chat").history()
    assert answers[:3] == answers[3:]
    assert [entry.text for entry in history] == ["hi", "echo: hi", "once"]


async def test_sends_with_one_id_post_once_even_at_the_same_time_or_after_a_close(make_pool):
    async with make_pool(sink=(sink := Recorder())) as pool:
        chat = pool.session("chat")
        await chat.send("first")
        one, other = await asyncio.gather(*(chat.send("once", send_id="s") for _ in range(2)))
        await chat.close()
        assert one == other == await chat.send("once", send_id="s")
        assert (sink.texts, await chat.info()) == (["first", "once"], None)


async def test_an_approval_is_listed_until_it_is_answered_or_withdrawn(pool, api):
    turn = await pool.session("chat").submit("go {{tool:ls}}")
    [first] = (await api("list_approvals", wait_s=60))["approvals"]
    assert (first["tool"], first["turn_id"]) == ("Bash", turn.id)
    assert first["details"].startswith("Bash\ncommand: ")
    assert await api("list_approvals", after=first["id"]) == {"approvals": []}
    await api("answer_approval", id=first["id"], allow=False, remember=True, status=400)
    await api("answer_approval", id=first["id"], allow=True)
    await api("answer_approval", id=first["id"], allow=True, status=404)
    assert (await turn).text == "echo: go"

    await pool.session("chat").submit("{{tool:rm}}")
    [second] = (await api("list_approvals", wait_s=60, after=first["id"]))["approvals"]
    await pool.session("chat").interrupt()

    async def is_withdrawn():
        return not (await api("list_approvals"))["approvals"]

    await until(is_withdrawn)
    await api("answer_approval", id=second["id"], allow=True, status=404)


async def test_an_answer_that_fits_no_question_leaves_the_request_waiting(pool, api):
    turn = await pool.session("chat").submit("{{question:Which?|tea|milk}}")
    [request] = (await api("list_approvals", wait_s=60))["approvals"]
    yes = {"id": request["id"], "allow": True}
    refusal = await api("answer_approval", **yes, answers={"Which": "tea"}, status=400)
    assert refusal["field"] == "answers" and "'Which?'" in refusal["message"]
    await api("answer_approval", **yes, answers={"Which?": "tea"})
    assert (await turn).text == "answer: tea"


async def test_only_a_client_that_takes_approvals_is_given_them(pool, api):
    await pool.session("old").submit("{{question:Which?|tea}}")
    [listed] = (await api("list_approvals", wait_s=60))["approvals"]
    sending = asyncio.create_task(pool.session("old").send("behind the request"))
    await api.settle("send")
    await sending

    await pool.session("new").submit("{{question:Which?|tea}}")
    item = await api.take_one("approval", approvals=True)
    assert item["request"]["session_id"] == "new"
    await api.ack(item, "failed")
    assert (await api.settle("send"))["message"]["text"].startswith("denied: Nobody could be asked")
    assert (await api("list_approvals"))["approvals"] == [listed]


async def test_an_outbox_with_no_approver_asks_nobody(make_pool, outbox):
    async with make_pool(sink=outbox) as pool:
        assert (await pool.session("chat").ask("{{question:Which?|tea}}")).text.startswith("denied")


async def test_without_the_flags_the_routes_say_how_to_get_them(make_pool):
    async with make_pool() as pool, served(pool) as api:
        assert "--outbox" in (await api("take", status=404))["message"]
        assert "--approvals" in (await api("list_approvals", status=404))["message"]


async def test_the_node_example_chats_approves_and_outlives_serve(state_dir, cwd):
    if not shutil.which("node"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("node is not installed")
    flags = ("--state-dir", state_dir, "--outbox", "--approvals")
    async with started("node", BOT, state_dir, stdin=PIPE) as bot:

        async def say(text):
            bot.stdin.write(f"{text}\n".encode())
            while (line := (await bot.stdout.readline()).decode()) in heard:
                assert line, await bot.stderr.read()
            heard.add(line)
            return line.strip()

        heard = {""}
        async with serving(*flags):
            assert await say("hello") == "agent: echo: hello"
            assert (await say("tidy {{tool:ls}}")).startswith("agent asks: ")
            assert await say("yes") == "agent: echo: tidy"
        async with serving(*flags):
            assert (await say("{{status:429}}")).startswith("error: ")
