"""What a call has done by the time it returns still holds if the host goes directly afterwards."""

import asyncio
import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from tests.support.faults import (
    DEMO,
    NEVER_ENDS,
    PATIENT,
    gone,
    kill,
    logged_results,
    orphan_found,
    runs,
    submit_unread,
)
from tests.support.host import hosted
from tests.support.processes import freeze, frozen, is_alive, thaw
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Allow, Demo, PoolClosed


async def outcome_in_next_pool(make_pool, **limits):
    async with make_pool(**limits) as pool:
        reply = await pool.session("chat").turn("t")
    return reply.outcome, reply.error and reply.error.code


@pytest.mark.parametrize("how", ["kill", "close"])
@pytest.mark.parametrize("cli", ["obeys", "dies"])
async def test_a_stopped_turn_that_ends_with_no_host_says_so(how, cli, state_dir, make_pool):
    async with hosted(state_dir, on_exit="detach", **PATIENT) as host:
        left = await submit_unread(host.session("chat"), state_dir, NEVER_ENDS)
        await host.session("chat").interrupt()
        await getattr(host, how)()
    if cli == "obeys":
        thaw(left.cli_pid)
    else:
        await kill(left.cli_pid)
    await gone(left.worker_pid)
    assert await outcome_in_next_pool(make_pool) == ("interrupted", "stopped")


async def test_a_prompt_that_was_stopped_before_it_was_written_never_runs(state_dir, make_pool):
    async with hosted(state_dir, **PATIENT) as host:
        await host.session("chat").wake()
        left = await host.session("chat").info()
        with frozen(left.worker_pid):
            await host.session("chat").submit("walnut", turn_id="t")
            await host.session("chat").interrupt()
            await host.kill()
    await gone(left.worker_pid)
    assert await outcome_in_next_pool(make_pool) == ("interrupted", "stopped")
    assert runs(state_dir, "walnut") == 0


async def test_the_next_pool_kills_a_cli_that_ignores_the_interrupt(state_dir, make_pool):
    async with make_pool(on_exit="detach", **PATIENT) as pool:
        left = await submit_unread(pool.session("chat"), state_dir, NEVER_ENDS)
        await pool.session("chat").interrupt()
    assert await outcome_in_next_pool(make_pool, sigkill_after_s=3) == ("interrupted", "stopped")
    assert not is_alive(left.cli_pid)


async def test_an_interrupt_that_never_reached_an_orphan_is_sent_again(state_dir, make_pool):
    async with make_pool(on_exit="detach") as pool:
        left = await submit_unread(pool.session("chat"), state_dir, NEVER_ENDS)
    thaw(left.cli_pid)
    with frozen(left.worker_pid):
        async with hosted(state_dir, **PATIENT) as host:
            await host.session("chat").interrupt()
            await host.kill()
    assert await outcome_in_next_pool(make_pool, **PATIENT) == ("interrupted", "stopped")


async def test_a_cancel_that_the_close_cuts_short_raises_and_still_holds(state_dir, make_pool):
    async with make_pool(on_exit="detach", **PATIENT) as pool:
        left = await submit_unread(pool.session("chat"), state_dir, NEVER_ENDS)
        cancelling = asyncio.create_task(pool.session("chat").turn("t").cancel())
        await until(lambda: pool._registry().find("chat").status.worker.interruption)
    with pytest.raises(PoolClosed):
        await cancelling
    thaw(left.cli_pid)
    await gone(left.worker_pid)
    assert await outcome_in_next_pool(make_pool) == ("interrupted", "stopped")


async def test_a_steer_after_configure_still_waits_for_the_new_cli(state_dir, make_pool):
    async with make_pool(on_exit="detach") as pool:
        chat = pool.session("chat")
        left = await submit_unread(chat, state_dir, "{{work:0.2}}")
        await chat.configure(model="new")
        await chat.submit("{{settings}}", turn_id="steer", when_busy="steer")
    async with make_pool() as pool:
        chat = pool.session("chat")
        await orphan_found(chat, left)
        assert (await chat.info()).queued == 1
        thaw(left.cli_pid)
        assert (await chat.turn("steer")).text.startswith("new")


async def allow_for_good_and_die(session):
    requests = session._registry().find(session.id).requests
    [(_, request)] = requests.still_open()
    assert await requests.answer(request.id, Allow(remember=True))
    os.kill(os.getpid(), signal.SIGKILL)


async def test_a_call_that_was_allowed_for_good_is_not_asked_about_again(state_dir, make_pool):
    async with hosted(state_dir) as host:
        await host.session("chat").submit("{{tool:ls}}", turn_id="t")
        await in_state(host.session("chat"), "waiting")
        host.session("chat").begin(allow_for_good_and_die)
        await gone(host.pid)
    asked = []
    async with make_pool(approver=lambda request: asked.append(request) or True) as pool:
        assert (await pool.session("chat").ask("{{tool:ls}}")).outcome == "replied"
    assert asked == []


async def test_an_interrupt_during_a_forced_suspend_holds_too(state_dir, make_pool):
    async with hosted(state_dir, **PATIENT) as host:
        await (chat := host.session("chat")).wake()
        left = await chat.info()
        with frozen(left.worker_pid):
            await chat.submit("walnut", turn_id="t")
            chat.begin("suspend", force=True)
            await in_state(chat, "retiring")
            await chat.interrupt()
            await host.kill()
    await gone(left.worker_pid)
    assert await outcome_in_next_pool(make_pool) == ("interrupted", "stopped")


async def test_a_prompt_that_had_fallen_due_keeps_its_place(state_dir, make_pool):
    async with make_pool(on_exit="detach") as pool:
        chat = pool.session("chat")
        left = await submit_unread(chat, state_dir, "first")
        await chat.submit("due", not_before=datetime.now(UTC) + timedelta(seconds=0.5))

        async def is_queued():
            return (await chat.info()).queued

        await until(is_queued)
        await chat.submit("{{recall}}", turn_id="last")
    thaw(left.cli_pid)
    async with make_pool() as pool:
        assert (await pool.session("chat").turn("last")).text == "first\ndue"


@pytest.fixture
def report_after_turn(state_dir, tmp_path):
    """Leave a worker whose turn `t` has ended with no host, and whose CLI is now in a report."""

    async def leave(report, *, stops_turn=False):
        source, began = Path(DEMO[-1]).with_name("agent.py").read_text(), tmp_path / "began"
        usual = '"The background task has ended."'
        assert usual in source
        source = source.replace(usual, f"open({str(began)!r}, 'w').close() or {report!r}")
        (tmp_path / "agent.py").write_text(f"{source}\nmain()\n")
        agent = Demo(command=[*DEMO[:-1], tmp_path / "agent.py"])
        async with hosted(state_dir, agent, **PATIENT) as host:
            chat = host.session("chat")
            await chat.ask("{{background:3}}", author="guest")
            left = await submit_unread(chat, state_dir, "{{slow:0.2}}", author="admin")
            if stops_turn:
                await chat.interrupt()
            await host.kill()
        thaw(left.cli_pid)
        await until(lambda: began.exists() and logged_results(state_dir))
        await until(lambda: psutil.Process(left.cli_pid).status() == psutil.STATUS_SLEEPING)
        return agent, left

    return leave


async def test_a_report_does_not_ask_as_the_author_of_the_turn_before(report_after_turn, make_pool):
    (agent, _), asked = await report_after_turn("{{tool:rm x}}"), []
    async with make_pool(agent, approver=lambda request: asked.append(request) or False):
        await until(lambda: asked)
    assert (asked[0].author, asked[0].turn_id) == (None, None)


async def test_a_stored_interrupt_spares_the_report_after_its_turn(report_after_turn, make_pool):
    (agent, _), sink = await report_after_turn("done {{tool:ls}}", stops_turn=True), Recorder()
    async with make_pool(agent, sink=sink, approver=lambda _: True) as pool:
        assert (await pool.session("chat").turn("t")).error.code == "stopped"
        await until(lambda: "echo: done" in sink.texts)


async def test_a_reports_final_send_does_not_replace_the_reply_before(report_after_turn, make_pool):
    (agent, left), sink = await report_after_turn(NEVER_ENDS), Recorder()
    freeze(left.worker_pid)
    async with make_pool(agent, sink=sink) as pool:
        env = psutil.Process(left.cli_pid).environ()
        send = await asyncio.create_subprocess_exec("worker-pool", "send", "--final", "hi", env=env)
        waiters = pool._registry().find("chat").requests._changes._waiters
        await until(lambda: waiters or send.returncode is not None)
        thaw(left.worker_pid)
        assert await send.wait() == 0
        assert [one.status for one in await pool.session("chat").turn("t").deliveries()] == ["sent"]
