"""Faults on the host's side: an exception, a missing agent, and workers of another release."""

import asyncio
import shutil
import sys
from pathlib import Path

import pytest

import worker_pool
from tests.support.waiting import PATIENCE_S
from worker_pool import Agent, Demo, InvalidRequest, Pool, StartFailed, StoreError
from worker_pool._core import turns
from worker_pool._host.runtime import transactions
from worker_pool._host.runtime.requests import SessionRequests
from worker_pool._ipc import frames
from worker_pool._store import sessions


def fail(monkeypatch, owner, name, times=1):
    real, failures = getattr(owner, name), iter(range(times))

    def failing(*args, **kwargs):
        if next(failures, None) is not None:
            raise ZeroDivisionError
        return real(*args, **kwargs)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (turns, "on_finished"),
        (frames, "_unpack"),
        (transactions, "dispatch"),
        (transactions, "record_outcome"),
        (sessions, "record_ready"),
    ],
)
async def test_an_exception_in_the_host_is_logged_and_loses_no_reply(
    pool, monkeypatch, caplog, owner, name
):
    fail(monkeypatch, owner, name)
    chat = pool.session("chat")
    assert (await chat.ask("one")).text == "echo: one"
    assert "ZeroDivisionError" in caplog.text
    assert (await chat.ask("{{recall}}")).text == "one"


async def test_an_exception_that_would_leave_a_turn_hanging_ends_it(make_pool, monkeypatch):
    fail(monkeypatch, SessionRequests, "ask")
    async with make_pool(approver=lambda _: True) as pool:
        chat = pool.session("chat")
        assert (await chat.ask("{{tool:ls}}")).error.code == "crashed"
        assert (await chat.ask("again {{tool:ls}}")).text == "echo: again"


async def test_an_outcome_that_cannot_be_recorded_still_ends_its_turn(pool, monkeypatch):
    chat = pool.session("chat")
    fail(monkeypatch, transactions, "record_outcome", times=2)
    assert "could not be recorded" in (await chat.ask("one")).error.message
    fail(monkeypatch, transactions, "record_outcome", times=3)
    with pytest.raises(StoreError, match="could not be recorded"):
        await chat.ask("two", turn_id="two")
    with pytest.raises(StoreError, match="could not be recorded"):
        await asyncio.wait_for(chat.turn("two").steps(), PATIENCE_S)
    assert (await chat.ask("three")).text == "echo: three"


async def test_prompts_wait_for_a_pool_that_has_their_agent(make_pool, caplog):
    async with make_pool({"mine": Demo()}) as pool:
        await pool.drain()
        await pool.session("chat").submit("hi", turn_id="t")
    async with make_pool({"other": Demo()}) as pool:
        chat = pool.session("chat")
        assert (await chat.ask("new")).error.code == "start_failed"
        with pytest.raises(StartFailed, match="no agent 'mine'"):
            await chat.wake()
        info = await chat.info()
        assert info.queued == 1 and "'mine'" in info.delayed_by and info.delayed_by in caplog.text
    async with make_pool({"mine": Demo()}) as pool:
        assert (await pool.session("chat").turn("t")).text == "echo: hi"


async def test_a_retry_of_the_provider_shows_in_the_stream_the_log_and_the_info(pool, caplog):
    chat = pool.session("chat")
    turn = await chat.submit("{{retry:1000}}")
    progress = await anext(turn.stream())
    assert progress.kind == "retry" and progress.text in caplog.text
    assert progress.text in (await chat.info()).delayed_by
    await turn.cancel()
    assert (await chat.info()).delayed_by is None


async def test_a_worker_is_retired_after_its_login_was_refused(pool):
    chat = pool.session("chat")
    assert (await chat.ask("{{status:401}}")).error.code == "auth"
    assert (await chat.wait_dormant()).reason == "auth"


@pytest.mark.parametrize("agents", [Agent(), {"bare": Agent(command="true")}])
def test_the_base_class_is_no_agent(agents, state_dir):
    with pytest.raises(InvalidRequest, match="must be an agent"):
        Pool(agents, state_dir=state_dir)


UPGRADED_UNDER_THE_HOST = """
import asyncio, sys
from worker_pool import Demo, Pool

async def main():
    pool = Pool(Demo(), state_dir=sys.argv[1])
    with open("worker_pool/_ipc/protocol/from_worker.py", "a") as protocol:
        protocol.write("@record\\nclass NewMessage: pass")
    async with pool:
        print((await pool.session("chat").ask("hi")).error)

asyncio.run(main())
"""


async def test_an_upgrade_under_a_running_host_gives_a_clear_error(state_dir, cwd):
    for package in ("worker_pool", "bridge"):
        shutil.copytree(Path(worker_pool.__file__).parents[1] / package, cwd / package)
    command = [sys.executable, "-c", UPGRADED_UNDER_THE_HOST, state_dir]
    host = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    output, _ = await host.communicate()
    assert b"start_failed" in output and b"another release" in output
    assert host.returncode == 0
