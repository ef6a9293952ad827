"""However a pool closes, it leaves no process, and the next pool can account for every turn."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support import faults
from tests.support.faults import NEVER_ENDS, submit_unread, wrapped
from tests.support.host import hosted
from tests.support.processes import is_alive, started_for, thaw
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Demo, PoolClosed


async def keep_busy(pool, state_dir):
    """Wake one idle session, and give `chat` the endless turn `t` with another queued behind it."""
    chat = pool.session("chat")
    await chat.submit(NEVER_ENDS + "endless", turn_id="t")
    await chat.submit("behind it", turn_id="queued")
    await pool.session("idle").wake()
    await until(lambda: faults.runs(state_dir, "endless"))


async def error_code_at_next_open(make_pool, state_dir):
    """Open the pool again, and return the error code with which the turn `t` was interrupted."""
    assert not started_for(state_dir)
    async with make_pool() as pool:
        chat = pool.session("chat")
        reply = await chat.turn("t")
        assert (await chat.turn("queued")).text == "echo: behind it"
    assert (reply.outcome, faults.runs(state_dir, "endless")) == ("interrupted", 1)
    return reply.error.code


async def test_a_turn_that_ends_within_the_grace_is_answered_and_sent(make_pool, state_dir):
    sink = Recorder()
    async with make_pool(sink=sink, shutdown_grace_s=60) as pool:
        info = await submit_unread(pool.session("chat"), state_dir, "hello")
        queued = await pool.session("chat").submit("behind it")
        asyncio.get_running_loop().call_later(0.05, thaw, info.cli_pid)
    assert sink.texts == ["echo: hello"]
    assert not (is_alive(info.worker_pid) or is_alive(info.cli_pid))
    with pytest.raises(PoolClosed):
        await queued


async def test_a_turn_that_outlasts_the_grace_is_interrupted(make_pool, state_dir):
    async with make_pool(shutdown_grace_s=0.05) as pool:
        await keep_busy(pool, state_dir)
    assert await error_code_at_next_open(make_pool, state_dir) == "shutdown"


async def test_a_prompt_whose_worker_is_starting_stays_queued(make_pool, cwd):
    async with make_pool(Demo(command=wrapped("echo $$ >pid; exec sleep 600"))) as pool:
        await pool.session("chat").submit("hello", turn_id="t")
        (cli,) = await faults.pids_in(cwd / "pid")
    assert not is_alive(cli)
    async with make_pool() as pool:
        assert (await pool.session("chat").turn("t")).text == "echo: hello"


@pytest.mark.parametrize("when", ["in the block", "in the grace", "over and over"])
async def test_cancelling_the_host_skips_the_grace_and_nothing_else(when, make_pool, state_dir):
    pool, busy = make_pool(shutdown_grace_s=600), asyncio.Event()

    async def host():
        async with pool:
            await keep_busy(pool, state_dir)
            busy.set()
            if when != "in the grace":
                await asyncio.Event().wait()

    task = asyncio.create_task(host())
    await busy.wait()
    if when == "in the grace":
        await in_state(pool.session("idle"), "dormant")
    while task.cancel() and when == "over and over":
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await error_code_at_next_open(make_pool, state_dir) == "shutdown"


@pytest.mark.parametrize("steps", [0, 1, 2, 3, 4, 6])
async def test_a_cancelled_opening_leaves_the_folder_free(steps, make_pool):
    async def host():
        async with make_pool():
            await asyncio.Event().wait()

    task = asyncio.create_task(host())
    for _ in range(steps):
        await asyncio.sleep(0.001)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    async with make_pool() as pool:
        assert await pool.sessions() == []


@pytest.mark.parametrize(
    "when", ["in the block", "in the exit", "as workers exit", "at the very end"]
)
async def test_a_loop_that_ends_with_the_pool_open_leaves_nothing(when, make_pool, state_dir):
    """When its coroutine returns, `asyncio.run` cancels every task, the pool's own included."""
    pool = make_pool()

    async def host(busy):
        async with pool:
            await keep_busy(pool, state_dir)
            busy.set_result([info.worker_pid for info in await pool.sessions()])
            if when == "in the block":
                await asyncio.Event().wait()

    async def main():
        busy = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(host(busy))
        workers = await busy
        if when == "as workers exit":
            await asyncio.sleep(0.001)
        if when == "at the very end":
            while not task.done() and not has_ended_its_tasks():
                await asyncio.sleep(0)
        return workers

    def has_ended_its_tasks():
        return not any("watch_memory" in repr(task) for task in asyncio.all_tasks())

    with ThreadPoolExecutor() as thread:
        workers = thread.submit(asyncio.run, main()).result()
    assert not any(map(is_alive, workers))
    assert await error_code_at_next_open(make_pool, state_dir) in ("shutdown", "crashed")


async def test_ctrl_c_interrupts_at_once_and_leaves_nothing(make_pool, state_dir):
    async with hosted(state_dir, shutdown_grace_s=600) as host:
        await keep_busy(host, state_dir)
        assert await host.kill(signal.SIGINT) == -signal.SIGINT
    assert not started_for(state_dir.parent)
    assert await error_code_at_next_open(make_pool, state_dir) == "shutdown"


async def test_ctrl_c_again_and_again_loses_nothing(make_pool, state_dir):
    async with hosted(state_dir, orphan_grace_s=0) as host:
        await keep_busy(host, state_dir)
        while is_alive(host.pid):
            os.kill(host.pid, signal.SIGINT)
            await asyncio.sleep(0.002)
        await host.kill()
    await until(lambda: not started_for(state_dir.parent))
    assert await error_code_at_next_open(make_pool, state_dir) in ("shutdown", "crashed", "timeout")
