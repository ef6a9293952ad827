"""The control API's routes, through curl."""

import dataclasses
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.operating import AWKWARD_IDS, FOR_EVER, Curl, path_of
from tests.support.processes import freeze
from tests.support.sinks import Recorder
from tests.support.waiting import in_state
from worker_pool import Demo, SessionInfo, StateChanged, control

OK = (200, {"ok": True})


@pytest.fixture
def curl(state_dir):
    return Curl.of(state_dir)


@pytest.fixture
async def pool(pool):
    async with control.serve(pool):
        yield pool


async def test_a_turn_is_submitted_awaited_and_never_repeated(pool, curl):
    turns = path_of("chat", "turns")
    assert await curl.post(turns, prompt="hi", turn_id="t/1") == (202, {"turn_id": "t/1"})
    status, reply = await curl.post(turns, prompt="other", turn_id="t/1", wait=True)
    assert (status, reply["outcome"], reply["text"]) == (200, "replied", "echo: hi")
    assert await curl.get(path_of("chat", "turns", "t/1")) == (200, reply)
    assert await curl.get(turns) == (200, {"turns": [{"turn_id": "t/1", "open": False}]})
    _, settled = await curl.get(path_of("chat", "turns", "t/1", "deliveries"))
    assert settled == {"deliveries": [{"handle": "m1", "status": "sent", "platform_id": None}]}
    _, found = await curl.get(path_of("chat", "history") + "?limit=1")
    assert [entry["text"] for entry in found["history"]] == ["echo: hi"]


async def test_sessions_are_listed_with_every_field(pool, curl, tmp_path):
    assert await curl.post(path_of("chat", "wake"), cwd=str(tmp_path), route="room") == OK
    [info] = (await curl.get("/api/sessions"))[1]["sessions"]
    assert list(info) == [field.name for field in dataclasses.fields(SessionInfo)]
    assert (info["state"], info["cwd"], info["route"]) == ("idle", str(tmp_path), "room")
    assert info["memory_bytes"] > 0
    assert datetime.fromisoformat(info["last_active"]).tzinfo


async def test_any_text_is_an_id_in_a_route(pool, curl):
    for id in AWKWARD_IDS:
        assert (await curl.post(path_of(id, "send"), text="hello"))[0] == 200
        assert (await curl.get(path_of(id)))[1]["id"] == id
    assert [info.id for info in await pool.sessions()] == AWKWARD_IDS


async def test_suspend_answers_with_the_pools_decision(pool, curl):
    def accepted(outcome):
        return 200, {"ok": True, "suspended": outcome == "suspended", "reason": outcome}

    chat, path = pool.session("chat"), path_of("chat", "suspend")
    assert await curl.post(path, b"") == (404, {"ok": False, "error": "session_not_active"})
    turn = await chat.submit(FOR_EVER)
    await in_state(chat, "working")
    assert await curl.post(path, dry_run=True, force=True) == accepted("suspended")
    assert await curl.post(path) == accepted("deferred")
    async with chat.transfer("elsewhere"):
        assert await curl.post(path) == (409, {"ok": False, "error": "session_transferring"})
    assert await curl.post(path, force=True) == accepted("suspended")
    assert await curl.post(path) == accepted("no_live_worker")
    assert (await turn).outcome == "interrupted"


async def test_a_sweep_takes_only_the_idle(pool, curl):
    await pool.session("idle").wake()
    await pool.session("busy").submit(FOR_EVER)
    [result] = (await curl.post("/api/host-overload/sweep"))[1]["results"]
    assert (result["session_id"], result["retirement"]["reason"]) == ("idle", "sweep")
    _, last = await curl.post(path_of("idle", "wait-dormant"))
    assert last == {"retirement": result["retirement"]}


async def test_an_open_turn_is_streamed_to_its_reply(pool, curl):
    turn = await pool.session("chat").submit("a long answer {{slow:0.3}}")
    async with curl.stream(path_of("chat", "turns", turn.id, "stream")) as events:
        *progress, (name, reply) = [event async for event in events]
    assert (name, reply["text"]) == ("Reply", "echo: a long answer")
    assert "".join(data["text"] for _, data in progress) == reply["text"]


async def test_an_open_turn_is_a_202_until_it_is_interrupted(pool, curl):
    turn = await pool.session("chat").submit(FOR_EVER)
    path = path_of("chat", "turns", turn.id)
    assert await curl.get(path) == (202, {"turn_id": turn.id})
    assert await curl.post(path_of("chat", "interrupt"), queued=True) == OK
    assert (await curl.get(f"{path}?wait=true"))[1]["outcome"] == "interrupted"


async def test_a_session_is_configured_moved_closed_and_deleted(make_pool, curl):
    starts = []
    agent = Demo(args=lambda start: starts.append(start.options) or [])
    async with make_pool(agent) as pool, control.serve(pool):
        assert await curl.post(path_of("chat", "configure"), options={"model": "big"}) == OK
        assert await curl.post(path_of("chat", "transfer"), route="thread") == OK
        await pool.session("chat").ask("hi", turn_id="t")
        assert starts == [{"model": "big"}]
        assert (await curl.get(path_of("chat")))[1]["route"] == "thread"
        assert await curl.post(path_of("chat", "close")) == OK
        assert (await curl.get(path_of("chat")))[0] == 404
        assert (await curl.get(path_of("chat", "turns", "t")))[0] == 200
        assert await curl.post(path_of("chat", "delete")) == OK
        assert (await curl.get(path_of("chat", "turns", "t")))[1]["error"] == "turn_not_found"


async def test_a_failed_message_is_resent_and_a_sinks_error_keeps_its_secret(make_pool, curl):
    class Flaky(Recorder):
        async def send(self, message):
            if not self.offered:
                self.offered.append(message)
                raise OSError
            return await super().send(message)

        async def edit(self, message):
            raise OSError("https://platform/token-123")

    async with make_pool(sink=Flaky()) as pool, control.serve(pool):
        _, first = await curl.post(path_of("chat", "send"), text="hello")
        _, second = await curl.post(path_of("chat", "resend"), handle="m1")
        assert [one["deliveries"][0]["status"] for one in (first, second)] == ["failed", "sent"]
        status, refusal = await curl.post(path_of("chat", "edit"), handle="m1", text="new")
        assert (status, refusal["message"]) == (502, "the sink failed with OSError")
        status, refusal = await curl.post(path_of("chat", "recall"), handle="m9")
        assert (status, refusal["error"]) == (404, "handle_not_found")


async def test_bad_input_is_a_400_that_names_the_field_and_changes_nothing(pool, curl):
    for call, data, field in [
        ("turns", b"{", "body"),
        ("turns", b"\xff", "body"),
        ("turns", b"[]", "body"),
        ("turns", b"[" * 100_000, "body"),
        ("turns", b"{}", "prompt"),
        ("turns", b'{"prompt": 7}', "prompt"),
        ("turns", b'{"prompt": " "}', "prompt"),
        ("turns", b'{"prompt": "\\ud800"}', "prompt"),
        ("turns", b'{"prompt": "x", "wait": "no"}', "wait"),
        ("turns", b'{"prompt": "x", "agent": "other"}', "agent"),
        ("turns", b'{"prompt": "x", "metadata": NaN}', "metadata"),
        ("suspend", b'{"force": 1}', "force"),
        ("suspend", b'{"dryrun": true}', "dryrun"),
        ("suspend?dry_run=true", b"", "dry_run"),
    ]:
        status, refusal = await curl.post(f"/api/sessions/chat/{call}", data)
        assert (status, refusal["error"]) == (400, "invalid_request"), data[:50]
        assert field in refusal["message"]
    assert (await curl.get(path_of("chat", "history") + "?limit=-1"))[1]["field"] == "limit"
    assert (await curl.get(path_of("chat", "suspend")))[1]["error"] == "method_not_allowed"
    assert (await curl.get("/nowhere"))[1]["error"] == "not_found"
    assert await pool.sessions() == []


async def test_too_much_is_a_413_and_a_full_queue_a_429(make_pool, curl):
    path = path_of("chat", "turns")
    async with make_pool(max_queued=1, max_prompt_chars=100) as pool, control.serve(pool):
        for prompt in ("x" * 101, "x" * 2_000_000):
            status, refusal = await curl.post(path, prompt=prompt)
            assert (status, refusal["error"]) == (413, "too_large")
        await pool.session("chat").submit(FOR_EVER)
        await in_state(pool.session("chat"), "working")
        assert (await curl.post(path, prompt="🐈" * 100))[0] == 202
        status, refusal = await curl.post(path, prompt="one too many")
        assert (status, refusal["error"]) == (429, "queue_full")


async def test_events_are_streamed_under_their_names(pool, curl):
    async with curl.stream("/api/events") as events:
        await pool.session("chat").ask("hi")
        await pool.session("chat").suspend()
        seen = {}
        while len(seen) < 4:
            name, data = await anext(events)
            seen[name] = data
    assert seen["TurnEnded"]["reply"]["text"] == "echo: hi"
    assert seen["DeliverySettled"]["delivery"]["status"] == "sent"
    assert seen["WorkerRetired"]["retirement"]["barrier_confirmed"]
    assert seen["StateChanged"]["session_id"] == "chat"


async def test_metrics_count_what_happened_and_name_no_session(make_pool, curl):
    async def scrape():
        _, text = await curl.get("/metrics")
        assert "private" not in text
        return {
            (sample.name.removeprefix("worker_pool_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    async with make_pool(sigkill_after_s=2.1) as pool, control.serve(pool):
        chat = pool.session("private")
        await chat.ask("hi")
        await chat.suspend(reason="private")
        await chat.ask("{{empty}}")
        freeze((await chat.info()).worker_pid)
        await chat.suspend()
        events = pool.events()
        await chat.submit(FOR_EVER)
        # The metrics count events, and `info` shows a state before its event is published.
        async for event in events:
            if isinstance(event, StateChanged) and event.state == "working":
                break
        await chat.suspend()
        metrics = await scrape()
    expected = {
        ("sessions", "working"): 1,
        ("sessions", "idle"): 0,
        ("turns_total", "replied"): 1,
        ("turns_total", "silent"): 1,
        ("turns_total", "failed"): 0,
        ("deliveries_total", "sent"): 1,
        ("barrier_seconds_count",): 1,
        ("barrier_misses_total",): 1,
        ("backstops_total", "sigterm"): 1,
        ("resume_seconds_count",): 2,
    }
    assert {key: metrics[key] for key in expected} == expected
    assert metrics["oldest_pending_suspend_seconds",] > 0
