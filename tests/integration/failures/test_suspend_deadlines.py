"""A suspend loses no reply when the worker or the host misses one of its deadlines."""

import asyncio
import os
import signal
import time

import psutil

from tests.support import faults
from tests.support.faults import HASTY, PATIENT, kill, submit_unheard, submit_unread, template_of
from tests.support.processes import freeze, frozen, is_alive, thaw
from tests.support.sinks import Recorder
from tests.support.waiting import block_until, in_state, until
from worker_pool._host.processes.template import Template

FIVE_MB = "{{big:5120}}"
FIVE_MB_ANSWER = "0123456789abcde\n" * 64 * 5120 + "echo: large"


def has_sigterm_pending(pid):
    with open(f"/proc/{pid}/status") as status:
        pending = next(line for line in status if line.startswith("ShdPnd"))
    return int(pending.split()[1], 16) >> (signal.SIGTERM - 1) & 1


async def test_a_reply_that_is_unread_at_a_suspend_comes_before_the_barrier(make_pool, state_dir):
    async with make_pool(**PATIENT) as pool:
        chat = pool.session("chat")
        info = await submit_unheard(chat, state_dir, "hello")
        suspending = asyncio.create_task(chat.suspend(force=True))
        await in_state(chat, "retiring")
        thaw(info.worker_pid)
        retirement = (await suspending).retirement
        assert (retirement.barrier_confirmed, retirement.exit) == (True, "clean")
        assert (await chat.turn("t")).text == "echo: hello"


async def test_a_missed_barrier_costs_no_reply(make_pool, state_dir):
    sink = Recorder()
    async with make_pool(sink=sink, **PATIENT | {"flush_budget_s": 1e-6}) as pool:
        chat = pool.session("chat")
        info = await submit_unheard(chat, state_dir, "hello")
        suspending = asyncio.create_task(chat.suspend(force=True))
        await in_state(chat, "retiring")
        thaw(info.worker_pid)
        retirement = (await suspending).retirement
        assert (retirement.barrier_confirmed, retirement.exit) == (False, "clean")
        await chat.turn("t").deliveries()
    assert sink.texts == ["echo: hello"]


async def test_a_worker_that_wakes_after_sigterm_is_not_killed(make_pool, state_dir):
    async with make_pool(**HASTY | {"sigkill_after_s": 60}) as pool:
        chat = pool.session("chat")
        info = await submit_unheard(chat, state_dir, "hello")
        suspending = asyncio.create_task(chat.suspend(force=True))
        if psutil.LINUX:
            await until(lambda: has_sigterm_pending(info.worker_pid))
        else:
            await asyncio.sleep(10 * HASTY["sigterm_after_s"])
        thaw(info.worker_pid)
        assert (await suspending).retirement.exit == "terminated"
        assert (await chat.turn("t")).text == "echo: hello"


async def test_a_worker_that_never_wakes_is_killed_and_its_reply_recovered(make_pool, state_dir):
    async with make_pool(**HASTY) as pool:
        chat = pool.session("chat")
        info = await submit_unheard(chat, state_dir, "hello")
        retirement = (await chat.suspend(force=True)).retirement
        assert (retirement.barrier_confirmed, retirement.exit) == (False, "killed")
        assert not (is_alive(info.worker_pid) or is_alive(info.cli_pid))
        assert (await chat.turn("t")).text == "echo: hello"
        assert (await chat.ask("{{recall}}")).text == "hello"


async def test_a_host_that_was_blocked_past_the_deadlines_still_sees_a_clean_exit(
    make_pool, state_dir
):
    async with make_pool(flush_budget_s=1.8, sigterm_after_s=1.9, sigkill_after_s=2) as pool:
        chat = pool.session("chat")
        info = await submit_unheard(chat, state_dir, "hello")
        suspending = asyncio.create_task(chat.suspend(force=True))
        await in_state(chat, "retiring")
        thaw(info.worker_pid)
        time.sleep(2.1)
        block_until(lambda: not is_alive(info.worker_pid))
        assert (await suspending).retirement.exit == "clean"
        assert (await chat.turn("t")).text == "echo: hello"


async def test_five_megabytes_that_are_unread_at_a_suspend_arrive_whole(make_pool, state_dir):
    async with make_pool() as pool:
        chat = pool.session("chat")
        info = await submit_unread(chat, state_dir, FIVE_MB + "large")
        thaw(info.cli_pid)
        block_until(lambda: faults.logged_results(state_dir))
        await chat.suspend(force=True)
        assert (await chat.turn("t")).text == FIVE_MB_ANSWER


async def test_a_frame_that_is_never_finished_stalls_no_session_and_loses_nothing(pool, state_dir):
    chat = pool.session("chat")
    info = await submit_unread(chat, state_dir, FIVE_MB + "large")
    thaw(info.cli_pid)
    block_until(lambda: faults.logged_results(state_dir))
    freeze(info.worker_pid)  # No pipe holds 5 MB, so the worker is in the middle of a frame.
    assert (await pool.session("other").ask("hello")).text == "echo: hello"
    assert await chat.turns(open_only=True)
    await kill(info.worker_pid)
    assert (await chat.turn("t")).text == FIVE_MB_ANSWER


async def test_a_frozen_template_delays_no_suspend_and_is_replaced(make_pool, monkeypatch):
    def hasty_once(template, timeout_s):
        """A short `start_timeout_s` would also leave the next template too little time to start."""
        monkeypatch.setattr(Template, "fork", fork)
        return fork(template, timeout_s / 100)

    fork = Template.fork
    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        template = template_of((await chat.info()).worker_pid)
        with frozen(template):
            assert (await chat.suspend()).outcome == "suspended"
            monkeypatch.setattr(Template, "fork", hasty_once)
            assert (await chat.ask("{{recall}}")).text == "first"
            assert not is_alive(template)


async def test_a_sigterm_from_outside_ends_the_worker_and_not_the_session(pool, state_dir):
    chat = pool.session("chat")
    info = await submit_unheard(chat, state_dir, "hello")
    os.kill(info.worker_pid, signal.SIGTERM)
    thaw(info.worker_pid)
    await chat.wait_dormant()
    assert (await chat.turn("t")).text == "echo: hello"
    assert (await chat.ask("{{recall}}")).text == "hello"
