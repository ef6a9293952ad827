"""Files, merging, delays, cancels and paging over HTTP and from the command line."""

import asyncio
import base64
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api_client import served
from tests.support.operating import FOR_EVER, run
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Demo, RetryLater, control

MAX_FILE_BYTES = 3_000_000
"""A file of this size needs a larger body than any prompt does, and comes down in several parts."""


@pytest.fixture
def outbox():
    return control.Outbox()


@pytest.fixture
async def pool(make_pool, outbox):
    async with make_pool(sink=outbox, max_file_bytes=MAX_FILE_BYTES, max_prompt_chars=100) as pool:
        yield pool


@pytest.fixture
async def api(pool, outbox):
    async with served(pool, outbox=outbox) as api:
        yield api


@pytest.fixture
def here(state_dir):
    return "--state-dir", state_dir


def upload(name, data):
    return {"name": name, "data": base64.b64encode(data).decode()}


async def test_files_go_up_with_a_prompt_and_bad_ones_are_refused_by_name(api, cwd, here):
    (cwd / "near.txt").write_text("abc")
    files = [upload("../big.bin", bytes(MAX_FILE_BYTES)), str(cwd / "near.txt")]
    reply = await api("submit", id="chat", prompt="{{files}}", files=files, wait=True)
    assert all(word in reply["text"] for word in ("big.bin", str(MAX_FILE_BYTES), "near.txt"))
    assert "near.txt" in (await run("ask", "other", "--file", "near.txt", *here)).out
    for file, status, cause in [
        (upload("a", bytes(MAX_FILE_BYTES + 1)), 413, "max_file_bytes"),
        ({"name": "a", "data": "not base64!"}, 400, "files[0].data"),
        ({"name": "a"}, 400, "files[0].data is required"),
        (str(cwd / "missing"), 400, "missing"),
    ]:
        assert cause in (await api("submit", id="chat", files=[file], status=status))["message"]
    assert len((await api("list_turns", id="chat"))["turns"]) == 1


async def test_a_file_comes_down_whole_or_from_an_offset_while_its_lease_lasts(api):
    data = random.Random(1).randbytes(MAX_FILE_BYTES)
    sending = asyncio.create_task(api("send", id="chat", files=[upload("猫.png", data)]))
    item = await api.take_one("send_file")
    file = item["message"]["file"]
    assert (file["name"], file["media_type"], file["size"]) == ("猫.png", "image/png", len(data))
    assert await api("read_file", receipt=item["receipt"]) == data
    assert await api("read_file", receipt=item["receipt"], offset=len(data) - 5) == data[-5:]
    await api.ack(item, platform_id="p1")
    assert [one["status"] for one in (await sending)["deliveries"]] == ["sent"]
    await api("read_file", receipt=item["receipt"], status=404)


async def test_a_client_sees_typing_and_a_preview_that_the_reply_then_replaces(pool, api, outbox):
    outbox.preview_every_s = 0.01
    await api("take", wait_s=0)  # From now on the pool knows that a client wants both.
    await pool.session("chat").submit("one two three {{slow:1}}", turn_id="t")
    items = []
    while not any(item["call"] == "turn_ended" for item in items):
        for item in (await api("take"))["items"]:
            items.append(item)
            if item["call"] != "typing":
                await api.ack(item, platform_id="p1")
    [message] = [item["message"] for item in items if item["call"] == "send"]
    previews = [item["preview"] for item in items if item["call"] == "preview"]
    assert [one["platform_id"] for one in previews[:2]] == [None, "p1"]
    assert all(message["text"].startswith(one["text"]) for one in previews)
    assert message["replaces"] == "p1"
    assert {item["activity"]["turn_id"] for item in items if item["call"] == "typing"} == {"t"}


async def test_a_question_is_answered_and_an_approval_remembered(make_pool):
    approvals = control.ApprovalQueue()
    async with make_pool(approver=approvals) as pool, served(pool, approvals=approvals) as api:
        turn = await pool.session("chat").submit("{{question:Which?|red|blue}}")
        [request] = (await api("list_approvals", wait_s=60))["approvals"]
        assert request["questions"][0]["options"] == ["red", "blue"]
        answer = {"id": request["id"], "allow": True}
        refusal = await api("answer_approval", **answer, answers={"Which?": 2}, status=400)
        assert refusal["message"] == "answers has a value that must be a string, or a list"
        await api("answer_approval", **answer, answers={"Which?": "blue"})
        assert (await turn).text == "answer: blue"
        await pool.session("chat").submit("{{tool:ls}}")
        [request] = (await api("list_approvals", wait_s=60))["approvals"]
        await api("answer_approval", id=request["id"], allow=True, remember=True)
        assert (await pool.session("chat").ask("again {{tool:ls}}")).text == "echo: again"


async def test_prompts_are_delayed_merged_cancelled_and_paged(make_pool, here):
    async with make_pool() as pool, served(pool) as api:
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        for turn_id, fields in [
            ("later", {"prompt": "later", "not_before": tomorrow}),
            ("long", {"prompt": FOR_EVER}),
            ("a", {"prompt": "a", "when_busy": "merge"}),
            ("b", {"prompt": "b", "when_busy": "merge"}),
        ]:
            await api("submit", id="chat", turn_id=turn_id, **fields, status=202)
        await in_state(pool.session("chat"), "working")
        assert (await run("cancel", "chat", "long", *here)).out == "long is interrupted\n"
        assert (await api("get_reply", id="chat", turn_id="a", wait=True))["merged_into"] == "b"
        await api("get_reply", id="chat", turn_id="later", status=202)
        await api("cancel", id="chat", turn_id="unknown", status=404)
        naive = await api("submit", id="chat", prompt="x", not_before=tomorrow[:19], status=400)
        assert naive["field"] == "not_before"
        short = await api("submit", id="chat", prompt="x", not_before=tomorrow[:16], status=400)
        assert short["message"] == "not_before must be a time such as 2030-01-31T09:00:00Z"

        page = await api("list_turns", id="chat", before="b", limit=1)
        assert page == {"turns": [{"turn_id": "a", "open": False}]}
        await api("get_deliveries", id="chat", turn_id="b")
        *older, newest = (await api("get_history", id="chat"))["history"]
        assert (await api("get_history", id="chat", before=newest["cursor"]))["history"] == older
        assert "merged: turn b carried" in (await run("why", "chat", *here)).out
        assert (await run("compact", "chat", *here)).out == "Compacted chat\n"


async def test_why_names_a_provider_retry_a_missing_agent_and_a_missing_sink(make_pool, here):
    async def refuse(_message):
        raise RetryLater(600)

    sink = Recorder(refuse)
    async with make_pool({"mine": Demo()}, sink=sink) as pool, control.serve(pool):
        chat = pool.session("chat")
        await chat.ask("unsent")
        await chat.submit("{{retry:600}}")
        await chat.submit("queued")

        async def is_delayed():
            return (await chat.info()).delayed_by

        await until(is_delayed)
        assert "retrying its provider" in (await run("why", "chat", *here)).out
    async with make_pool() as pool, control.serve(pool):
        told = (await run("why", "chat", *here)).out
    assert "agent 'mine'" in told and "1 message waits for a sink" in told
    assert "answered but not sent yet" in told
