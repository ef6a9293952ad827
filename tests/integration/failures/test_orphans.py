"""A busy worker outlives a host that is killed or detaches, and the next pool finds it."""

import time

import pytest

from tests.support import faults
from tests.support.faults import (
    HASTY,
    NEVER_ENDS,
    gone,
    kill,
    orphan_found,
    submit_unread,
    template_of,
)
from tests.support.host import hosted
from tests.support.processes import freeze, is_alive, thaw
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Demo, PoolClosed


@pytest.fixture
def orphan(make_pool, state_dir):
    """`await orphan(prompt)` leaves the turn `t` of `chat` to a worker whose pool has detached.

    With `frozen`, the CLI stays stopped before it has read the prompt.
    """

    async def leave(prompt, *, frozen=False, **limits):
        async with make_pool(on_exit="detach", **limits) as pool:
            info = await submit_unread(pool.session("chat"), state_dir, prompt)
            if not frozen:
                thaw(info.cli_pid)
        return info

    return leave


@pytest.mark.parametrize("how", ["kill", "close"])
async def test_the_next_pool_collects_the_reply_and_goes_on(how, state_dir, make_pool, system):
    async with hosted(state_dir, on_exit="detach") as host:
        left = await submit_unread(host.session("chat"), state_dir, "first")
        await host.session("chat").submit("{{recall}}", turn_id="queued")
        template = template_of(left.worker_pid)
        await getattr(host, how)()
    sink = Recorder()
    async with make_pool(sink=sink) as pool:
        chat = pool.session("chat")
        info = await orphan_found(chat, left)
        assert (info.state, info.cli_pid, info.queued) == ("working", left.cli_pid, 1)
        assert [live.id for live in await pool.sessions(live_only=True)] == ["chat"]
        assert (await chat.suspend(dry_run=True)).outcome == "deferred"
        thaw(left.cli_pid)
        await until(lambda: len(sink.ended) == 2)
        await gone(template, left.worker_pid, left.cli_pid)
    assert sink.texts == ["echo: first", "first"]


async def test_a_reply_given_with_no_pool_is_collected_and_its_id_runs_nothing(
    orphan, make_pool, state_dir
):
    left = await orphan("hello", frozen=True)
    thaw(left.cli_pid)
    await gone(left.worker_pid)
    for _ in range(2):
        async with make_pool() as pool:
            assert (await pool.session("chat").ask("hello", turn_id="t")).text == "echo: hello"
    assert faults.runs(state_dir, "hello") == 1


@pytest.mark.parametrize("exit", ["clean", "crashed"])
async def test_an_orphan_that_has_gone_counts_as_crashed_only_if_it_did(exit, orphan, make_pool):
    left = await orphan("hello", frozen=True)
    if exit == "crashed":
        await kill(left.worker_pid)
    else:
        thaw(left.cli_pid)
    await gone(left.worker_pid)
    async with make_pool() as pool:
        retirement = await pool.session("chat").wait_dormant()
    assert (retirement.reason, retirement.exit) == ("host_gone", exit)


@pytest.mark.parametrize(
    ("prompt", "outcome"), [("{{empty}}", "silent"), ("{{status:429}}", "limited")]
)
async def test_an_outcome_with_no_answer_is_collected_too(prompt, outcome, orphan, make_pool):
    thaw((await orphan(prompt, frozen=True)).cli_pid)
    async with make_pool() as pool:
        assert (await pool.session("chat").turn("t")).outcome == outcome


async def test_detaching_ends_idle_workers_and_tells_waiters(make_pool):
    async with make_pool(on_exit="detach") as pool:
        await pool.session("idle").wake()
        idle = await pool.session("idle").info()
        turn = await pool.session("busy").submit(NEVER_ENDS)
        busy = await in_state(pool.session("busy"), "working")
    assert (is_alive(idle.worker_pid), is_alive(busy.worker_pid)) == (False, True)
    with pytest.raises(PoolClosed):
        await turn
    async with make_pool() as pool:
        await orphan_found(pool.session("busy"), busy)
    assert not is_alive(busy.worker_pid)


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("call", ["interrupt", "force", "close"])
async def test_an_orphan_can_be_stopped(call, at_once, orphan, make_pool):
    left = await orphan(NEVER_ENDS)
    async with make_pool(**faults.PATIENT) as pool:
        chat = pool.session("chat")
        if not at_once:
            await orphan_found(chat, left)
        await (chat.suspend(force=True) if call == "force" else getattr(chat, call)())
        reply = await chat.turn("t")
        assert (reply.outcome, reply.error.code) == ("interrupted", "stopped")
        if call == "interrupt":
            await chat.wait_dormant()
        assert not is_alive(left.cli_pid)


async def test_a_frozen_orphan_is_killed_by_force(orphan, make_pool):
    left = await orphan(NEVER_ENDS)
    freeze(left.worker_pid)
    async with make_pool(**HASTY) as pool:
        await pool.session("chat").suspend(force=True)
        assert not (is_alive(left.worker_pid) or is_alive(left.cli_pid))


async def test_a_frozen_orphan_is_killed_once_its_grace_is_over(orphan, make_pool):
    freeze((await orphan(NEVER_ENDS)).worker_pid)
    async with make_pool(orphan_grace_s=0, **HASTY) as pool:
        assert (await pool.session("chat").ask("next")).text == "echo: next"


async def test_an_orphan_gives_up_after_orphan_grace_s(make_pool):
    async with make_pool(on_exit="detach", orphan_grace_s=0.1) as pool:
        await pool.session("chat").submit(NEVER_ENDS, turn_id="t")
        await until(lambda: faults.runs(pool.state_dir, NEVER_ENDS))
        left = await pool.session("chat").info()
    await gone(left.worker_pid, left.cli_pid)
    async with make_pool() as pool:
        reply = await pool.session("chat").turn("t")
    assert (reply.outcome, reply.error.code) == ("interrupted", "timeout")
    assert "orphan_grace_s" in reply.error.message


async def test_an_orphan_obeys_turn_timeout_s(orphan, make_pool):
    await orphan(NEVER_ENDS)
    async with make_pool(turn_timeout_s=0.1) as pool:
        assert (await pool.session("chat").turn("t")).error.code == "timeout"


async def test_waiting_for_an_orphan_is_no_start_timeout(orphan, make_pool):
    left = await orphan("hello", frozen=True)
    async with make_pool(start_timeout_s=1.5, **HASTY) as pool:
        chat, began = pool.session("chat"), time.monotonic()
        await orphan_found(chat, left)
        await until(lambda: time.monotonic() > began + 2.1)
        thaw(left.cli_pid)
        assert (await chat.turn("t")).text == "echo: hello"


async def test_an_orphan_takes_a_slot(orphan, make_pool):
    left = await orphan("hello", frozen=True)
    async with make_pool(max_live=1) as pool:
        waiting = await pool.session("other").submit("next")
        await orphan_found(pool.session("chat"), left)
        assert (await pool.session("other").info()).state == "dormant"
        thaw(left.cli_pid)
        assert (await waiting).text == "echo: next"


async def test_an_orphan_outlives_several_pools_and_a_killed_template(orphan, make_pool, state_dir):
    left = await orphan("hello", frozen=True)
    await kill(template_of(left.worker_pid))
    async with make_pool(on_exit="detach") as pool:
        await orphan_found(pool.session("chat"), left)
    async with make_pool() as pool:
        await orphan_found(pool.session("chat"), left)
        thaw(left.cli_pid)
        assert (await pool.session("chat").turn("t")).text == "echo: hello"


async def test_a_pool_with_nobody_to_ask_denies_an_orphans_request(state_dir, make_pool):
    async with hosted(state_dir, Demo()) as host:
        await host.session("chat").submit("{{tool:rm -r}}hello", turn_id="t")
        await in_state(host.session("chat"), "waiting")
        await host.kill()
    async with make_pool() as pool:
        assert (await pool.session("chat").turn("t")).text == "echo: hello"
    contents = [row["message"]["content"] for row in faults.rows(state_dir)]
    results = [block for content in contents for block in content if "tool_use_id" in block]
    assert [result["content"] for result in results] == ["This was not approved."]


async def test_a_child_that_the_host_forked_keeps_nothing_alive(state_dir, make_pool, system):
    async with hosted(state_dir) as host:
        await host.session("chat").ask("hello")
        worker = (await host.session("chat").info()).worker_pid
        template, child = template_of(worker), await host.apply(faults.fork_a_sleeper)
        try:
            await kill(host.pid)
            async with make_pool() as pool:
                assert (await pool.session("chat").ask("{{recall}}")).text == "hello"
            await gone(worker, template)
        finally:
            await kill(child)
