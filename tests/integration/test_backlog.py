"""Waiting work stays on disk, is taken up in order, and holds up no new prompt."""

import asyncio
import gc
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.backlog import leave_backlog
from tests.support.sinks import Recorder
from tests.support.waiting import until
from worker_pool import Demo, NoListener, PoolClosed
from worker_pool._delivery import files
from worker_pool._host import backlog
from worker_pool._host.backlog import SENDS_AT_ONCE, STARTS_AT_ONCE
from worker_pool._host.runtime.runner import Runner
from worker_pool._operations.codec import to_json, to_json_in_steps
from worker_pool._operations.responses import Purged
from worker_pool._tasks import poll_until

MANY = 70
ABSENT_AFTER_S = "worker_pool._delivery.listener.ABSENT_AFTER_S"


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("worker_pool._store.backlog.PAGE_SIZE", 30)
    monkeypatch.setattr("worker_pool._host.api.listing.ROWS_PER_QUERY", 30)


def count_of(kind):
    gc.collect()
    return sum(type(one) is kind for one in gc.get_objects())


def ended(sink):
    return [reply.session_id for reply, _ in sink.ended]


def old(count):
    return [f"old-{index}" for index in range(count)]


class Unheard(Recorder):
    def __init__(self):
        super().__init__()
        self.listening, self.waits = asyncio.Event(), 0

    async def wait_for_listener(self):
        self.waits += 1
        await self.listening.wait()


@pytest.mark.parametrize("not_before", [None, 1])
async def test_a_new_prompt_waits_behind_only_a_few_of_many_and_the_rest_go_on_in_order(
    make_pool, state_dir, not_before
):
    leave_backlog(state_dir, MANY, prompt="hello", not_before=not_before, message="hi")
    before = count_of(Runner)
    async with make_pool(sink=(sink := Recorder()), max_live=1) as pool:
        await until(lambda: sink.ended)
        turn, had_ended = await pool.session("new").submit("hello"), len(sink.ended)
        assert count_of(Runner) - before < 2 * (STARTS_AT_ONCE + SENDS_AT_ONCE)
        await turn.deliveries()
        await until(lambda: "new" in ended(sink)[:-1])
        assert ended(sink).index("new") <= had_ended + STARTS_AT_ONCE + 2
        others = [id for id in ended(sink) if id != "new"]
        assert others == old(len(others))
        await until(lambda: sink.texts.count("hi") == MANY)  # No message waits for a slot.


async def test_prompts_for_later_take_no_memory_and_their_callers_still_get_the_replies(make_pool):
    before, now = count_of(Runner), datetime.now(UTC)
    async with make_pool() as pool:
        never = await pool.session("never").submit("a", not_before=now + timedelta(days=1))
        dropped = await pool.session("dropped").submit("b", not_before=now + timedelta(days=1))
        await until(lambda: count_of(Runner) <= before + 1)  # The store's last query has one.
        soon = await pool.session("soon").submit("c", not_before=now + timedelta(seconds=0.3))
        waiting = asyncio.ensure_future(never)
        assert (await soon).text.endswith("c")
        await pool.session("dropped").turn(dropped.id).cancel()
        assert (await dropped).outcome == "interrupted"
        assert [one.id for one in await pool.sessions(active_only=True)] == ["never", "soon"]
    with pytest.raises(PoolClosed):
        await waiting


async def test_reading_a_session_keeps_its_place_and_a_new_prompt_brings_it_forward(
    make_pool, state_dir
):
    leave_backlog(state_dir, MANY, prompt="hello")
    async with make_pool(sink=(sink := Recorder()), max_live=1) as pool:
        listed = (await pool.sessions(active_only=True, memory=False))[-2]
        assert (listed.id, listed.queued) == (f"old-{MANY - 2}", 1)
        assert "waits for a slot" in listed.delayed_by
        assert await pool.session(listed.id).info() == listed
        last = pool.session(f"old-{MANY - 1}")
        await (await last.submit("again", turn_id="new")).deliveries()
        assert (await last.turn("t")).ended_at <= (await last.turn("new")).started_at
        assert listed.id not in ended(sink)


async def test_messages_stay_on_disk_while_nobody_listens_and_then_all_go_once(
    make_pool, state_dir, monkeypatch
):
    monkeypatch.setattr(ABSENT_AFTER_S, 0)
    leave_backlog(state_dir, MANY, message="hi")
    async with make_pool(sink=(sink := Unheard()), shutdown_grace_s=60) as pool:
        await until(lambda: sink.waits >= SENDS_AT_ONCE)
        assert [one.unsent for one in await pool.sessions()] == [1] * MANY
        await pool.drain()
        assert sink.waits == SENDS_AT_ONCE
        monkeypatch.setattr(ABSENT_AFTER_S, 60)
        sink.listening.set()
        await until(lambda: len(sink.sent) > SENDS_AT_ONCE)
    assert sorted(one.session_id for one in sink.sent) == sorted(old(MANY))


@pytest.mark.parametrize("fault", ["hangs", "has no listener"])
async def test_sessions_whose_sends_are_stuck_starve_no_other(
    make_pool, state_dir, monkeypatch, fault
):
    async def on_send(message):
        if message.session_id in old(SENDS_AT_ONCE):
            if fault == "hangs":
                await asyncio.Future()
            raise NoListener

    monkeypatch.setattr(backlog, "PATIENCE_S", 0.2)
    monkeypatch.setattr(ABSENT_AFTER_S, 0.05)
    leave_backlog(state_dir, SENDS_AT_ONCE + 1, message="hi")
    async with make_pool(sink=(sink := Recorder(on_send)), send_timeout_s=600):
        await until(lambda: sink.sent)


@pytest.mark.parametrize("fate", ["are deleted", "hang"])
async def test_sessions_that_waited_for_a_listener_starve_no_other(
    make_pool, state_dir, monkeypatch, fate
):
    async def on_send(message):
        if fate == "hang" and message.session_id in old(SENDS_AT_ONCE):
            await asyncio.Future()

    monkeypatch.setattr(ABSENT_AFTER_S, 0)
    leave_backlog(state_dir, SENDS_AT_ONCE + 1, message="hi")
    async with make_pool(sink=(sink := Unheard()), send_timeout_s=600) as pool:
        sink.on_send = on_send
        await until(lambda: sink.waits >= SENDS_AT_ONCE)
        await pool.sessions()  # By its end, each of them has found that nobody listens.
        if fate == "are deleted":
            await asyncio.gather(*(pool.session(id).delete() for id in old(SENDS_AT_ONCE)))
        sink.listening.set()
        await until(lambda: sink.sent)


async def test_a_look_at_a_waiting_session_removes_no_file_that_is_sent_next(
    make_pool, tmp_path, monkeypatch
):
    async def remove_late(*args):
        if not late:
            late.append(asyncio.current_task())
            await poll_until(lambda: len(sink.offered) == 2, 0.3)
        await remove_all_but(*args)

    async def send_file(message):
        sink.offered.append(message)
        await asyncio.gather(*late)
        sink.sent.append(Path(message.file.path).read_text())

    late, sink, remove_all_but = [], Recorder(), files.remove_all_but
    sink.send_file = send_file
    (report := tmp_path / "report.txt").write_text("figures")
    async with make_pool(sink=sink) as pool:
        chat = pool.session("chat")
        await chat.submit("later", not_before=datetime.now(UTC) + timedelta(days=1))
        await chat.send(files=[report])
        await until(lambda: not pool._registry().find("chat"))
        monkeypatch.setattr(files, "remove_all_but", remove_late)
        await chat.info()
        await until(lambda: late)
        await asyncio.sleep(0.02)
        await chat.send(files=[report])
    assert sink.sent == ["figures"] * 2


async def test_a_session_that_was_read_often_takes_only_one_place_when_it_falls_due(
    make_pool, monkeypatch
):
    async def env(start):
        starting.append(start.session_id)
        await asyncio.Future()

    monkeypatch.setattr(backlog, "PATIENCE_S", 600)
    monkeypatch.setattr(backlog.schedule, "CHECK_CLOCK_EVERY_S", 0.05)
    starting, soon = [], datetime.now(UTC) + timedelta(hours=1)
    async with make_pool(Demo(env=env), start_timeout_s=600) as pool:
        for id in "first", "read", "other":
            await pool.session(id).submit("hello", not_before=soon)
        for _ in range(STARTS_AT_ONCE):
            await until(lambda: not pool._registry().find("read"))
            await pool.session("read").info()
        await until(lambda: not pool._registry().runners)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: soon.timestamp() + 1)
            await until(lambda: "other" in starting)


async def test_starts_that_hang_and_turns_that_last_starve_no_other(
    make_pool, state_dir, monkeypatch
):
    async def env(start):
        if start.session_id in old(STARTS_AT_ONCE):
            await asyncio.Future()
        return {}

    async def all_others_work():
        states = [one.state for one in await pool.sessions(memory=False)]
        return states.count("working") == STARTS_AT_ONCE + 1

    monkeypatch.setattr(backlog, "PATIENCE_S", 0.2)
    leave_backlog(state_dir, 2 * STARTS_AT_ONCE + 1, prompt="{{work:600}}", not_before=time.time())
    async with make_pool(Demo(env=env), start_timeout_s=600) as pool:
        await until(all_others_work)


async def test_waiting_for_a_text_of_many_pieces_takes_no_object_for_each(make_pool):
    async def on_send(message):
        if message.part == 10:
            counts.append(count_of(asyncio.Event))

    counts, sink = [count_of(asyncio.Event)], Recorder(on_send)
    sink.max_chars = 100
    async with make_pool(sink=sink) as pool:
        sent = await pool.session("chat").send("word " * 20 * MANY)
    assert len(sent) >= MANY and counts[1] - counts[0] < MANY / 2


async def test_other_tasks_run_while_a_long_result_is_encoded():
    result, ran = Purged(old(MANY)), []
    asyncio.get_running_loop().call_soon(ran.append, True)
    assert await to_json_in_steps(result) == to_json(result) and ran


async def test_other_tasks_run_while_a_close_stops_many_sessions(make_pool, state_dir, monkeypatch):
    def abandon(runner):
        asyncio.get_running_loop().call_soon(stopped_at_once.clear)
        stopped_at_once.append(runner.id)
        counts.append(len(stopped_at_once))
        really_abandon(runner)

    stopped_at_once, counts, really_abandon = [], [], Runner.abandon
    monkeypatch.setattr(Runner, "abandon", abandon)
    leave_backlog(state_dir, MANY, message="hi")
    async with make_pool(sink=Unheard()) as pool:
        for id in old(MANY):
            await pool.session(id).info()
    assert len(counts) == MANY and max(counts) < MANY / 2
