"""max_live, the idle timer, sweep, memory, and agents that can't be suspended."""

import asyncio
import sys
import threading

import pytest

from tests.support.gate import Gate
from tests.support.processes import is_alive
from tests.support.waiting import in_state, next_event, speaking, until
from worker_pool import Demo, Sink, StateChanged, TurnEnded, WorkerRetired
from worker_pool._host import memory_pressure
from worker_pool._system import memory
from worker_pool._system.processes import Process

PATIENT = {"flush_budget_s": 10, "sigterm_after_s": 20, "sigkill_after_s": 25}
"""These limits are long enough that barriers are confirmed on a slow machine too."""
MB = 1024 * 1024


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def open_pool(make_pool, gate):
    return lambda agents=None, **limits: make_pool(
        agents, approver=gate.approve, **PATIENT | limits
    )


async def live(pool):
    return [info.id for info in await pool.sessions(live_only=True, memory=False)]


async def assert_retired(session, reason):
    went = await asyncio.wait_for(session.wait_dormant(), 30)
    assert (went.reason, went.barrier_confirmed, went.exit) == (reason, True, "clean")


async def test_a_list_of_live_sessions_never_has_both_holders_of_one_slot(make_pool):
    class Hanging(Sink):
        """A list waits for the store once for each session that has unsent messages."""

        async def send(self, message):
            await talking

    async def talk(id):
        for _ in range(2):
            await pool.session(id).ask("hello")

    async with make_pool(sink=Hanging(), max_live=1) as pool:
        talking, lengths = asyncio.gather(*map(talk, "abcdef")), set()
        while not talking.done():
            lengths.add(len(await live(pool)))
            await asyncio.sleep(0)
        await talking
    assert max(lengths) == 1


async def test_no_cli_starts_while_max_live_others_are_alive(open_pool, tmp_path):
    # Each CLI notes its pid, and then how many of those noted are alive.
    count = "echo $$ >> pids; n=0; for p in $(cat pids); do kill -0 $p && n=$((n+1)); done"
    wrapper = ["sh", "-c", count + '; echo $n >> counts; exec "$@"', "sh", *Demo._kind.program]
    async with open_pool(Demo(command=wrapper), max_live=3) as pool:
        chats = [pool.session(f"chat {n}", cwd=tmp_path) for n in range(12)]
        await asyncio.gather(*(chat.ask(chat.id) for chat in chats))
        replies = await asyncio.gather(*(chat.ask("{{recall}}") for chat in chats))
    assert [reply.text for reply in replies] == [chat.id for chat in chats]
    assert max(map(int, (tmp_path / "counts").read_text().split())) == 3


async def test_the_session_that_has_been_idle_longest_makes_room(open_pool):
    async with open_pool(max_live=3) as pool:
        for id in "abcad":
            await pool.session(id).ask("hello")
        assert await live(pool) == ["a", "c", "d"]
        await assert_retired(pool.session("b"), "capacity")


async def test_waiters_are_served_in_order_and_no_turn_is_cut_for_them(open_pool, gate):
    async with open_pool(max_live=1) as pool:
        held, events = await gate.hold(pool.session("a")), pool.events()
        for id in "dbc":
            await pool.session(id).submit("hello")
        waiter = await pool.session("d").info()
        assert (waiter.state, waiter.queued) == ("dormant", 1)
        gate.open(pool.session("a"))
        assert (await held).text == "echo: held"
        assert [(await next_event(events, TurnEnded)).session_id for _ in "adbc"] == list("adbc")


async def test_a_chatty_session_gives_up_its_place_between_turns(open_pool, gate):
    async with open_pool(max_live=1) as pool:
        chatty, events = pool.session("chatty"), pool.events()
        await gate.hold(chatty)
        for text in ("one", "two"):
            await chatty.submit(text)
        await pool.session("quiet").submit("mine")
        gate.open(chatty)
        texts = [(await next_event(events, TurnEnded)).reply.text for _ in range(4)]
        assert texts == ["echo: held", "echo: mine", "echo: one", "echo: two"]


async def test_an_earlier_hosts_worker_keeps_its_place_from_an_older_waiter(open_pool):
    async with open_pool(max_live=1, on_exit="detach", shutdown_grace_s=10) as pool:
        await speaking(await pool.session("busy").submit("long {{slow:20}}"))
        await pool.session("waiter").submit("hello", turn_id="waiting")
        await pool.session("busy").submit("later")
    async with open_pool(max_live=1) as pool:
        assert await live(pool) == ["busy"]
        await pool.session("busy").suspend(force=True)
        assert (await pool.session("waiter").turn("waiting")).text == "echo: hello"


async def test_a_task_that_never_ends_holds_a_place_only_for_its_grace(open_pool):
    async with open_pool(max_live=1, background_grace_s=0.2) as pool:
        await pool.session("server").ask("{{background:3600}}")
        assert (await pool.session("next").ask("hello")).text == "echo: hello"
        await assert_retired(pool.session("server"), "capacity")


async def test_the_idle_timer_retires_an_idle_session_and_touches_no_turn(open_pool, gate):
    async with open_pool(idle_timeout_s=0.1) as pool:
        busy, idle = pool.session("busy"), pool.session("idle")
        held = await gate.hold(busy)
        await idle.ask("hello")
        await assert_retired(idle, "idle")
        gate.open(busy)
        assert (await held).text == "echo: held"
        await assert_retired(busy, "idle")


async def test_the_idle_timer_leaves_a_background_task_to_report(open_pool):
    async with open_pool(idle_timeout_s=0.05) as pool:
        chat = pool.session("chat")
        await chat.ask("{{background:0.4}}")
        await assert_retired(chat, "idle")
        assert (await chat.history())[-1].text == "echo: The background task has ended."


async def test_a_sweep_takes_the_idle_and_leaves_no_claim_on_the_rest(open_pool, gate):
    async with open_pool() as pool:
        await gate.hold(pool.session("busy"))
        await pool.session("tasks").ask("{{background:3600}}")
        await pool.session("idle").ask("hello")
        idle = await in_state(pool.session("idle"), "idle")
        assert [(one.session_id, one.outcome) for one in await pool.sweep()] == [
            ("idle", "suspended")
        ]
        assert not (is_alive(idle.worker_pid) or is_alive(idle.cli_pid))
        await assert_retired(pool.session("idle"), "sweep")
        left = await pool.sessions(live_only=True)
        assert {one.id: one.suspend_pending_since for one in left} == {"busy": None, "tasks": None}


class Gauge:
    """Stands in for the system's reading of how full the memory is."""

    def __init__(self):
        self._fractions, self._taken = [0.5], 0

    def __call__(self):
        self._taken += 1
        return self._fractions.pop(0) if len(self._fractions) > 1 else self._fractions[0]

    async def show(self, *fractions):
        """Report each fraction until the pool has acted on it. The last one stays in force."""
        self._fractions, enough = list(fractions), self._taken + len(fractions) + 2
        await until(lambda: self._taken >= enough)


@pytest.fixture
def gauge(monkeypatch):
    monkeypatch.setattr(memory_pressure, "MEMORY_CHECK_S", 0.01)
    monkeypatch.setattr(memory, "used_fraction", Gauge())
    return memory.used_fraction


async def test_above_memory_high_the_longest_idle_retire_until_memory_low(open_pool, gauge):
    async with open_pool() as pool:
        for id in "abcd":
            await pool.session(id).ask("hello")
        await gauge.show(0.92)
        assert await live(pool) == list("abcd")
        await gauge.show(0.93, 0.86, 0.85, 0.9)
        assert await live(pool) == list("cd")
        await assert_retired(pool.session("a"), "memory")


async def test_memory_pressure_waits_for_a_turn_and_lasts_until_memory_low(open_pool, gauge, gate):
    async with open_pool() as pool:
        busy = pool.session("busy")
        held = await gate.hold(busy)
        await pool.session("idle").ask("hello")
        await gauge.show(0.99, 0.9)
        assert await live(pool) == ["busy"]
        gate.open(busy)
        assert (await held).text == "echo: held"
        await assert_retired(busy, "memory")


async def test_a_reading_that_fails_does_not_end_the_watch(open_pool, gauge, monkeypatch, caplog):
    def unreadable():
        monkeypatch.setattr(memory, "used_fraction", lambda: 0.99)
        raise OSError("too many open files")

    async with open_pool() as pool:
        await pool.session("chat").ask("hello")
        monkeypatch.setattr(memory, "used_fraction", unreadable)
        await assert_retired(pool.session("chat"), "memory")
    assert "too many open files" in caplog.text


async def test_memory_bytes_counts_a_child_that_left_the_clis_session(open_pool, cwd):
    hog = f"import os, time; os.setsid(); x = b'x' * {60 * MB}; open('fed', 'w'); time.sleep(600)"
    script = '("$0" -c "$1" </dev/null >/dev/null 2>&1 &); shift; exec "$@"'
    heavy = Demo(command=["sh", "-c", script, sys.executable, hog, *Demo._kind.program])
    async with open_pool({"light": Demo(), "heavy": heavy}) as pool:
        for name in ("light", "heavy"):
            await pool.session(name, agent=name).wake()
        await until((cwd / "fed").exists)
        light, heavy = await pool.sessions()
        assert MB < light.memory_bytes < 60 * MB < heavy.memory_bytes
        await pool.session("heavy").suspend()
        assert (await pool.session("heavy").info()).memory_bytes is None


async def test_processes_are_weighed_only_when_asked_and_off_the_loop(open_pool, monkeypatch):
    threads = set()
    monkeypatch.setattr(Process, "memory_bytes", lambda _: threads.add(threading.get_ident()) or 1)
    async with open_pool() as pool:
        await pool.session("chat").ask("hello")
        assert (await pool.sessions(memory=False))[0].memory_bytes is None
        assert not threads
        await pool.session("chat").info()
        assert threads and threading.get_ident() not in threads


async def test_an_agent_that_is_not_resumable_is_never_suspended_and_takes_no_place(
    open_pool, gate
):
    agents = {"usual": Demo(), "pinned": Demo(resumable=False)}
    async with open_pool(agents, max_live=1, idle_timeout_s=0.05) as pool:
        pinned, usual = pool.session("pinned", agent="pinned"), pool.session("usual")

        async def outcomes():
            ways = ({}, {"force": True}, {"dry_run": True})
            return {(await pinned.suspend(**way)).outcome for way in ways}

        held = await gate.hold(pinned)
        assert await outcomes() == {"backend_not_suspendable"}
        gate.open(pinned)
        await held
        await usual.ask("hello")
        await assert_retired(usual, "idle")
        assert await outcomes() == {"backend_not_suspendable"}
        assert await pool.sweep() == []
        info = await pinned.info()
        assert (info.state, info.generation) == ("idle", 1)


async def test_a_dry_run_changes_nothing_and_foretells_the_real_call(open_pool, gate):
    async with open_pool() as pool:
        chat, events = pool.session("chat"), pool.events()

        async def outcome():
            before = await pool.sessions(memory=False)
            foretold = (await chat.suspend(dry_run=True)).outcome
            assert await pool.sessions(memory=False) == before
            assert (await chat.suspend()).outcome == foretold
            return foretold

        assert await outcome() == "session_not_active"
        await chat.wake()
        assert await outcome() == "suspended"
        assert await outcome() == "no_live_worker"
        states = [(await next_event(events, StateChanged)).state for _ in range(3)]
        assert states == ["starting", "idle", "retiring"]
        assert (await next_event(events, WorkerRetired)).barrier_seconds > 0
        await gate.hold(chat)
        assert await outcome() == "deferred"
        assert (await chat.info()).suspend_pending_since
