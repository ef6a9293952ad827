"""The pool copes with a CLI that won't start, stop or resume, and with a host under strain."""

import asyncio
import os
import resource
import time
from contextlib import ExitStack
from itertools import pairwise

import psutil
import pytest

from tests.support import faults
from tests.support.faults import (
    HASTY,
    NEVER_ENDS,
    kill,
    pids_in,
    submit_unread,
    template_started,
    wrapped,
)
from tests.support.host import hosted
from tests.support.processes import freeze, is_alive
from tests.support.waiting import PATIENCE_S, until
from worker_pool import Demo, StartFailed
from worker_pool._host.processes import jobs


async def test_a_cli_that_always_exits_is_tried_with_a_backoff_and_then_fails(make_pool, cwd):
    starts = []
    script = '[ -e fixed ] && exec "$@"; echo "no such model" >&2; exit 3'
    agent = Demo(command=wrapped(script), env=lambda start: starts.append(time.monotonic()))
    async with make_pool(agent) as pool:
        chat = pool.session("chat")
        reply = await chat.ask("hello")
        assert (reply.outcome, reply.error.code) == ("failed", "start_failed")
        assert "exited with code 3: no such model" in reply.error.message
        first_wait, second_wait = (later - earlier for earlier, later in pairwise(starts))
        assert first_wait >= 0.1 and second_wait >= 0.2  # Load can only lengthen the waits.
        with pytest.raises(StartFailed, match="no such model"):
            await chat.wake()
        (cwd / "fixed").touch()
        assert (await chat.ask("again")).text == "echo: again"


async def test_a_cli_that_exits_twice_gets_its_prompt_the_third_time(make_pool, state_dir):
    script = 'mkdir one || mkdir two || exec "$@"; exit 1'
    async with make_pool(Demo(command=wrapped(script))) as pool:
        assert (await pool.session("chat").ask("hello")).text == "echo: hello"
    assert faults.runs(state_dir, "hello") == 1


async def test_a_cli_that_dies_as_soon_as_it_is_ready_is_not_started_for_ever(make_pool):
    ready = '{"type": "control_response", "response": {"request_id": "ready"}}'
    async with make_pool(Demo(command=wrapped(f"read probe; echo '{ready}'"))) as pool:
        reply = await pool.session("chat").ask("hello")
        assert (reply.outcome, reply.error.code) == ("failed", "start_failed")


async def test_a_missing_cli_fails_by_name_and_harms_no_other_session(make_pool):
    async with make_pool({"good": Demo(), "bad": Demo(command="no-such-cli")}) as pool:
        reply = await pool.session("a", agent="bad").ask("hello")
        assert reply.error.code == "start_failed"
        assert "no-such-cli was not found" in reply.error.message
        assert (await pool.session("b").ask("hello")).text == "echo: hello"


async def test_a_cli_that_never_gets_ready_passes_start_timeout_s(make_pool, cwd):
    agent = Demo(command=wrapped("echo 'please log in' >&2; echo $$ >pid; exec sleep 600"))
    async with make_pool(agent, start_timeout_s=2) as pool:
        await template_started()
        reply = await pool.session("chat").ask("hello")
        assert (reply.outcome, reply.error.code) == ("failed", "start_failed")
        assert "start_timeout_s" in reply.error.message and "please log in" in reply.error.message
        assert not any(map(is_alive, await pids_in(cwd / "pid")))


async def test_a_turn_that_passes_turn_timeout_s_is_interrupted_and_its_worker_stays(make_pool):
    async with make_pool(turn_timeout_s=0.1, **faults.PATIENT) as pool:
        chat = pool.session("chat")
        reply = await chat.ask(NEVER_ENDS)
        assert (reply.outcome, reply.error.code) == ("interrupted", "timeout")
        assert (await chat.info()).generation == 1 and is_alive((await chat.info()).cli_pid)


@pytest.mark.parametrize("also_the_worker", [False, True])
async def test_a_frozen_cli_is_killed_after_turn_timeout_s(also_the_worker, make_pool, state_dir):
    async with make_pool(turn_timeout_s=0.5, **HASTY) as pool:
        chat = pool.session("chat")
        info = await submit_unread(chat, state_dir, "hello")
        if also_the_worker:
            freeze(info.worker_pid)
        assert (await chat.turn("t")).error.code == "timeout"
        assert (await chat.wait_dormant()).reason == "unresponsive"
        assert not is_alive(info.cli_pid)


async def test_a_deleted_transcript_gives_one_fresh_start_with_context_lost(pool):
    chat = pool.session("chat")
    await chat.ask("first")
    await chat.suspend()
    os.remove((await chat.info()).transcript_path)
    reply = await chat.ask("{{recall}}")
    assert (reply.text, reply.context_lost) == ("first", True)  # The pool has told it.
    await chat.suspend()
    reply = await chat.ask("{{recall}}")
    assert (reply.text, reply.context_lost) == ("first\n{{recall}}", False)


async def test_a_refused_resume_gives_one_fresh_start_with_context_lost(make_pool):
    refusal = '{"type": "result", "is_error": true, "errors": ["No conversation found"]}'
    script = f"""case "$*" in *--resume*) echo '{refusal}'; exit 1;; esac; exec "$@" """
    async with make_pool(Demo(command=wrapped(script))) as pool:
        chat = pool.session("chat")
        await chat.ask("first")
        await chat.suspend()
        replies = [await chat.ask(prompt) for prompt in ("{{recall}}", "next")]
    assert [reply.context_lost for reply in replies] == [True, False]
    assert replies[0].text == "first"


async def test_200_workers_start_while_a_host_thread_holds_locks_and_prints(state_dir, cwd):
    ready = '{"type": "control_response", "response": {"request_id": "ready"}}'
    agent = Demo(command=wrapped(f"echo '{ready}'; exec sleep 600"))
    async with hosted(state_dir, agent, max_live=200, **faults.PATIENT) as host:
        await host.apply(faults.start_a_noisy_thread)
        sessions = [host.session(f"s{number}") for number in range(200)]
        await asyncio.gather(*(session.wake() for session in sessions))
        infos = await asyncio.gather(*(session.info() for session in sessions))
        assert {(info.state, info.generation) for info in infos} == {("idle", 1)}


async def test_a_host_with_over_1024_descriptors_can_start_a_template(make_pool):
    with ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1030):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        async with make_pool() as pool:
            assert (await pool.session("chat").ask("hello")).text == "echo: hello"


async def test_a_host_that_is_out_of_descriptors_says_so_and_goes_on_later(state_dir, cwd):
    async with hosted(state_dir) as host:
        await host.session("live").ask("hello")
        limits = await host.apply(resource.getrlimit, resource.RLIMIT_NOFILE)
        await host.apply(resource.setrlimit, resource.RLIMIT_NOFILE, (8, limits[1]))
        assert "Too many open files" in (await host.session("new").ask("hello")).error.message
        assert (await host.session("live").ask("again")).text == "echo: again"
        await host.apply(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        assert (await host.session("new").ask("hello")).text == "echo: hello"


async def test_many_generations_and_crashes_leave_the_host_and_template_as_they_were(pool):
    async def count():
        return faults.count_resources() | {"of the template": template.num_fds()}

    chat = pool.session("chat")
    await chat.wake()
    template = psutil.Process(faults.template_of((await chat.info()).worker_pid))
    before = await count()
    for victim in ["cli_pid", "worker_pid"] * 4:
        await kill(getattr(await chat.info(), victim))
        await chat.wait_dormant()
        await chat.ask("hello")
        await chat.suspend()
        await chat.wake()
    await faults.wait_for_release(before, count)


async def test_a_start_that_hangs_times_out_even_if_its_waiting_worker_is_killed(
    make_pool, monkeypatch
):
    async def worker_pid():
        return (await chat.info()).worker_pid

    monkeypatch.setattr(jobs, "for_cli", lambda *_: asyncio.Future())
    async with make_pool(start_timeout_s=2) as pool:
        await template_started()
        turn = await (chat := pool.session("chat")).submit("hello")
        psutil.Process(await until(worker_pid)).kill()
        assert (await asyncio.wait_for(turn, PATIENCE_S)).error.code == "start_failed"
