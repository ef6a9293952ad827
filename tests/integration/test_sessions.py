"""A session's calls, as a host uses them."""

import asyncio
import logging
import os
from datetime import UTC

import psutil
import pytest

from tests.support.delivery import files_with
from tests.support.processes import frozen, is_alive
from tests.support.waiting import in_state
from worker_pool import Demo, InvalidRequest, PoolClosed, StartFailed

FOR_EVER = "{{slow:600}}"


async def test_a_handle_alone_creates_nothing(pool):
    chat = pool.session("chat")
    assert await chat.info() is None
    assert await chat.wait_dormant() is None
    assert (await chat.turns(), await chat.history(), await pool.sessions()) == ([], [], [])
    assert (await chat.suspend()).outcome == "session_not_active"


async def test_prompts_run_in_the_order_of_the_calls(pool):
    chat = pool.session("chat")
    replies = await asyncio.gather(*(chat.ask(f"p{n}") for n in range(8)))
    assert [reply.text for reply in replies] == [f"echo: p{n}" for n in range(8)]
    assert (await chat.ask("{{recall}}")).text.split() == [f"p{n}" for n in range(8)]


async def test_a_turn_id_that_was_seen_runs_nothing(make_pool):
    async with make_pool() as pool:
        chat = pool.session("chat")
        together = await asyncio.gather(*(chat.ask(text, turn_id="t") for text in "ab"))
    async with make_pool() as pool:
        chat = pool.session("chat")
        assert together == [await chat.ask("c", turn_id="t"), await chat.turn("t")]
        assert (await chat.info()).state == "dormant"
        assert (await chat.ask("{{recall}}")).text == "a"


async def test_a_reply_carries_its_ids_and_metadata(pool):
    reply = await pool.session("chat").ask("hi", turn_id="t", metadata={"to": [7, "é"]})
    assert (reply.session_id, reply.turn_id, reply.metadata) == ("chat", "t", {"to": [7, "é"]})
    assert (reply.outcome, reply.error, reply.context_lost) == ("replied", None, False)


async def test_turns_are_listed_oldest_first(pool):
    chat = pool.session("chat")
    await chat.ask("done", turn_id="a")
    await chat.submit(FOR_EVER, turn_id="b")
    await chat.submit("queued", turn_id="c")

    async def ids(**which):
        return "".join(turn.id for turn in await chat.turns(**which))

    assert [await ids(), await ids(limit=2), await ids(limit=0)] == ["abc", "bc", ""]
    assert [await ids(open_only=True), await ids(open_only=True, limit=1)] == ["bc", "c"]


async def test_cancelling_a_wait_leaves_the_turn_running(pool):
    chat = pool.session("chat")
    await chat.wake()
    with frozen((await chat.info()).cli_pid):
        asking = asyncio.create_task(chat.ask("hi", turn_id="t"))
        await in_state(chat, "working")
        asking.cancel()
    assert (await chat.turn("t")).text == "echo: hi"


async def test_a_cancelled_submit_is_whole_or_nothing(pool):
    chat = pool.session("chat")
    for steps in range(6):
        submitting = asyncio.create_task(chat.submit(f"p{steps}"))
        for _ in range(steps):
            await asyncio.sleep(0)
        submitting.cancel()
    await chat.ask("last")
    outcomes = [(await turn).outcome for turn in await chat.turns()]
    assert len(outcomes) > 1 and set(outcomes) == {"replied"}


async def test_info_follows_the_session(pool, cwd):
    chat = pool.session("chat", route="room")
    await chat.wake()
    info = await chat.info()
    assert (info.id, info.agent, info.cwd, info.route) == ("chat", "demo", str(cwd), "room")
    assert (info.state, info.generation, info.queued) == ("idle", 1, 0)
    assert psutil.Process(info.cli_pid).ppid() == info.worker_pid
    assert psutil.Process(info.cli_pid).cwd() == str(cwd)

    await chat.ask("hi")
    await chat.suspend()
    later = await chat.info()
    assert (later.state, later.worker_pid, later.cli_pid) == ("dormant", None, None)
    assert later.last_active > info.last_active and later.last_active.tzinfo is UTC
    assert os.path.isfile(later.transcript_path)
    assert await pool.sessions() == [later]
    assert await pool.sessions(live_only=True) == []


async def test_a_dry_run_changes_nothing(pool):
    chat = pool.session("chat")
    await chat.wake()
    result = await chat.suspend(dry_run=True)
    assert (result.outcome, result.retirement) == ("suspended", None)
    await chat.submit(FOR_EVER)
    assert (await chat.suspend(dry_run=True)).outcome == "deferred"
    assert (await chat.suspend(dry_run=True, force=True)).outcome == "suspended"
    info = await chat.info()
    assert (info.state, info.generation, info.suspend_pending_since) == ("working", 1, None)


async def test_asking_again_changes_nothing_and_force_cuts_the_turn(pool):
    chat = pool.session("chat")
    turn = await chat.submit(FOR_EVER)
    await in_state(chat, "working")
    await chat.suspend()
    info = await chat.info()
    assert (await chat.suspend(reason="again")).outcome == "deferred"
    assert (await chat.info()).suspend_pending_since == info.suspend_pending_since

    assert (await chat.suspend(force=True)).outcome == "suspended"
    assert ((await turn).outcome, (await turn).error.code) == ("interrupted", "stopped")
    assert not is_alive(info.worker_pid) and not is_alive(info.cli_pid)


async def test_requests_during_a_retirement_join_it(pool):
    chat = pool.session("chat")
    await chat.wake()
    first, second = await asyncio.gather(chat.suspend(reason="a"), chat.suspend(reason="b"))
    assert first == second and first.retirement.reason == "a"
    assert (await chat.suspend()).outcome == "no_live_worker"
    assert await chat.wait_dormant() == first.retirement


async def test_suspend_all_answers_for_each_session(pool):
    dormant, idle, busy, closed = map(pool.session, ["dormant", "idle", "busy", "closed"])
    await dormant.send("hello")
    await idle.wake()
    await busy.submit(FOR_EVER)
    await closed.send("hello")
    await closed.close()
    expected = {"dormant": "no_live_worker", "idle": "suspended", "busy": "deferred"}
    for dry_run in (True, False):
        results = await pool.suspend_all(dry_run=dry_run)
        assert {result.session_id: result.outcome for result in results} == expected
    assert [info.id for info in await pool.sessions(live_only=True)] == ["busy"]


async def test_configure_gives_the_next_prompt_a_new_generation(make_pool):
    starts = []

    async def args(start):
        starts.append(start)
        return ["--model", start.options["model"]]

    async with make_pool(Demo(args=args)) as pool:
        chat = pool.session("chat", options={"model": "small"})
        await chat.ask("one")
        await chat.configure({"model": "large"})
        assert (await chat.ask("{{recall}}")).text == "one"
        assert "large" in psutil.Process((await chat.info()).cli_pid).cmdline()
    assert [(start.session_id, start.generation, start.options) for start in starts] == [
        ("chat", 1, {"model": "small"}),
        ("chat", 2, {"model": "large"}),
    ]


async def test_env_is_laid_over_the_hosts_at_each_start(make_pool, monkeypatch):
    async with make_pool(
        Demo(env={"ADDED": "1", "REMOVED": None}, pass_env=["SET_*", "REMOVED"])
    ) as pool:
        monkeypatch.setenv("SET_LATE", "1")
        monkeypatch.setenv("REMOVED", "1")
        chat = pool.session("chat")
        await chat.wake()
        env = psutil.Process((await chat.info()).cli_pid).environ()
    assert {"ADDED", "SET_LATE", "REMOVED"} & env.keys() == {"ADDED", "SET_LATE"}


async def test_no_secret_is_stored_and_no_prompt_is_logged(make_pool, state_dir, caplog):
    def broken(start):
        raise RuntimeError("hunter2")

    caplog.set_level(logging.DEBUG, "worker_pool")
    async with make_pool({"good": Demo(env={"KEY": "hunter2"}), "bad": Demo(env=broken)}) as pool:
        await pool.session("good").ask("my private words")
        reply = await pool.session("bad", agent="bad").ask("my private words")
    assert (reply.outcome, reply.error.code) == ("failed", "start_failed")
    assert reply.error.message == "the agent's env function raised RuntimeError"
    assert caplog.text and "hunter2" not in caplog.text and "private" not in caplog.text
    assert ", in broken" in caplog.text
    assert not files_with("hunter2", state_dir)
    assert state_dir.stat().st_mode & 0o777 == 0o700


async def test_a_missing_cli_fails_the_turn_and_the_wake(make_pool):
    async with make_pool(Demo(command="no-such-cli")) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("hi")
        assert (reply.outcome, reply.error.code) == ("failed", "start_failed")
        assert "no-such-cli was not found" in reply.error.message
        with pytest.raises(StartFailed, match="no-such-cli was not found"):
            await chat.wake()


async def test_a_session_outlasts_the_absence_of_its_agent(make_pool):
    async with make_pool({"old": Demo()}) as pool:
        await pool.session("chat").ask("one")
    async with make_pool({"new": Demo()}) as pool:
        assert "no agent 'old'" in (await pool.session("chat").ask("two")).error.message
        with pytest.raises(InvalidRequest, match="has the agent 'old'"):
            await pool.session("chat", agent="new").ask("three")
    async with make_pool({"new": Demo(), "old": Demo()}) as pool:
        assert (await pool.session("chat").ask("{{recall}}")).text == "one"


async def test_handles_work_again_when_their_pool_opens_again(make_pool):
    pool = make_pool()
    chat = pool.session("chat")
    async with pool:
        await chat.submit(FOR_EVER)
        await in_state(chat, "working")
        queued = await chat.submit("queued")
    for call in (queued, chat.info(), chat.submit("late")):
        with pytest.raises(PoolClosed):
            await call
    async with pool:
        assert (await queued).text == "echo: queued"
