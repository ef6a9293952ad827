"""A pool attaches to the workers that an earlier host left, and their turns are like any other."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import fields

import psutil
import pytest

from tests.support.chat import Chat
from tests.support.contract import ManualApprover, said, shown
from tests.support.faults import gone, kill, logged_results
from tests.support.host import hosted
from tests.support.processes import freeze, thaw
from tests.support.puppet import TOOL_CALL
from tests.support.sinks import Buttons, Recorder
from tests.support.waiting import in_state, speaking, until
from worker_pool import Demo, Limits, Pool
from worker_pool._ipc.frames import Decoder, encode
from worker_pool._ipc.protocol import Attach, WorkerLimits
from worker_pool._system.sockets import address_of

ENDLESS = "{{work:600}}"
ASK = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}


@pytest.fixture
def leave(make_pool, cli):
    """Leave the puppet in the turn `t`, which has said "so far". Return its key and the info."""

    async def leave(**settings):
        async with make_pool(cli.agent, on_exit="detach", **settings) as pool:
            await cli.start(chat := pool.session("chat"))
            turn = await chat.submit("question", turn_id="t")
            key = await cli.begin()
            cli.stream("so far")
            await speaking(turn)
            if sink := settings.get("sink"):
                await until(lambda: getattr(sink, "previews", True))
            return key, await chat.info()

    return leave


@asynccontextmanager
async def attached(pool):
    """Yield the session, once its stream has the text that only the worker knew."""
    async with pool:
        await speaking((chat := pool.session("chat")).turn("t"))
        yield chat


async def leave_demos(make_pool, *ids, prompt=ENDLESS, **settings):
    async with make_pool(on_exit="detach", **settings) as pool:
        for id in ids:
            await speaking(await pool.session(id).submit(prompt, turn_id="t"))
        return [await pool.session(id).info() for id in ids]


async def test_a_stream_and_a_preview_go_on_and_the_next_prompt_gets_a_new_worker(
    make_pool, cli, leave
):
    key, before = await leave(sink=Chat(), shutdown_grace_s=5)
    cli.stream(", alone")
    async with attached(make_pool(cli.agent, sink=(sink := Chat()))) as chat:
        info, stream = await chat.info(), chat.turn("t").stream()
        assert (info.state, info.worker_pid, info.cli_pid) == ("working", *pids(before))
        cli.stream(", and on")
        await until(lambda: sink.previews and sink.previews[-1].text == "so far, alone, and on")
        assert {preview.platform_id for preview in sink.previews} == {"preview-t"}
        assert sink.activities[0].turn_id == "t"
        assert (await anext(stream)).text == "so far, alone, and on"
        later = await chat.submit("next")
        cli.answer("the reply", key)
        retirement = await chat.wait_dormant()
        assert (retirement.reason, retirement.barrier_confirmed) == ("host_gone", True)
        await cli.start(chat)
        cli.answer("next", await cli.begin())
        await later.deliveries()
        assert (await chat.info()).generation == 2
    assert [(m.text, m.replaces) for m in sink.sent] == [("the reply", "preview-t"), ("next", None)]


def pids(info):
    return info.worker_pid, info.cli_pid


async def has_pids(session, *wanted):
    return pids(await session.info()) == wanted


async def test_a_very_long_text_is_kept_in_part_and_mended_at_the_end(make_pool, cli, leave):
    key, _ = await leave()
    cli.stream("x" * 300_000)
    cli.emit("control_request", request_id="read", request={"subtype": "unknown"})
    await cli.read()
    async with attached(make_pool(cli.agent)) as chat:
        first = await anext(stream := chat.turn("t").stream())
        assert len(first.text) == 200_000
        cli.stream("!")
        cli.answer(text := "so far" + "x" * 300_000 + "!", key)
        steps = [first, *[step async for step in stream]]
        assert shown(steps) == text and "reset" not in [step.kind for step in steps]


async def test_steers_join_in_order_whichever_host_took_them(make_pool, cli, leave):
    key, _ = await leave()
    async with attached(make_pool(cli.agent, on_exit="detach")) as chat:
        await chat.submit("first", turn_id="s1", when_busy="steer")
        await chat.history()
    async with attached(make_pool(cli.agent)) as chat:
        await chat.submit("second", turn_id="s2", when_busy="steer")
        cli.say("let me look", "tool_use", TOOL_CALL)
        steers = [await cli.read(), await cli.read()]
        assert [steer["message"]["content"] for steer in steers] == ["first", "second"]
        cli.answer("all three", key, *(steer["uuid"] for steer in steers))
        assert [(await chat.turn(id)).merged_into for id in ("s1", "s2")] == ["t", "t"]


async def test_a_suspend_is_deferred_and_then_passes_its_barrier(make_pool, cli, leave):
    key, _ = await leave()
    async with attached(make_pool(cli.agent)) as chat:
        assert (await chat.suspend(reason="tidy")).outcome == "deferred"
        cli.answer("the reply", key)
        retirement = await chat.wait_dormant()
        assert (retirement.reason, retirement.barrier_confirmed) == ("tidy", True)
        assert said(await chat.turn("t")) == ("replied", "the reply")


async def test_the_orphans_clock_stops_and_starts_afresh(make_pool, cli, leave):
    _, info = await leave(orphan_grace_s=2)
    left_at = time.monotonic()
    async with attached(make_pool(cli.agent, on_exit="detach", orphan_grace_s=0.5)) as chat:
        await until(lambda: time.monotonic() > left_at + 2.2)
        assert (await chat.info()).state == "working"
        left_at = time.monotonic()
    await gone(info.worker_pid)
    assert time.monotonic() > left_at + 0.5
    async with make_pool(cli.agent) as pool:
        assert "orphan_grace_s (0.5 s)" in (await pool.session("chat").turn("t")).error.message


@pytest.mark.parametrize("limit", ["turn_timeout_s", "stall_timeout_s"])
async def test_the_new_hosts_timeouts_apply(make_pool, limit):
    await leave_demos(make_pool, "chat")
    async with make_pool(**{limit: 0.3}) as pool:
        reply = await pool.session("chat").turn("t")
    assert said(reply) == ("interrupted", "timeout") and limit in reply.error.message


async def test_a_cancel_stops_the_turn_and_frees_its_slot(make_pool):
    await leave_demos(make_pool, "chat")
    async with attached(pool := make_pool(max_live=1)) as chat:
        waiting = await pool.session("other").submit("hello")
        assert (await pool.session("other").info()).state == "dormant"
        await chat.turn("t").cancel()
        assert said(await chat.turn("t")) == ("interrupted", "stopped")
        assert said(await waiting) == ("replied", "echo: hello")


async def test_results_that_came_with_no_host_arrive_once_while_the_worker_goes_on(
    make_pool, cli, leave, state_dir
):
    key, info = await leave()
    cli.emit("system", subtype="background_tasks_changed", tasks=[{}])
    cli.answer("Done.", key)
    cli.begin_unprompted()
    cli.answer("Done.")
    await until(lambda: len(logged_results(state_dir)) == 2)
    sink = Recorder()
    for _ in range(2):
        async with make_pool(cli.agent, sink=sink, on_exit="detach", shutdown_grace_s=5) as pool:
            assert pids(await in_state(pool.session("chat"), "background")) == pids(info)
            await until(lambda: not logged_results(state_dir))
    async with make_pool(cli.agent, sink=sink) as pool:
        await in_state(chat := pool.session("chat"), "background")
        cli.emit("system", subtype="background_tasks_changed", tasks=[])
        assert (await chat.wait_dormant()).barrier_confirmed
    assert sink.texts == ["Done.", "Done."]


async def test_a_prompt_that_the_last_host_marked_and_never_sent_runs_once(make_pool, state_dir):
    async with hosted(state_dir) as host:
        await host.session("chat").ask("first {{background:600}}")
        await host.session("chat").apply(submit_without_sending)
        await host.kill()
    async with make_pool() as pool:
        assert said(await pool.session("chat").turn("t")) == ("replied", "echo: second")
        assert (await pool.session("chat").ask("{{recall}}")).text.count("second") == 1


async def submit_without_sending(session):
    session._registry().find(session.id)._effects.link.send = lambda _: None
    await session.submit("second", turn_id="t")
    await session.history()


async def test_a_frozen_worker_delays_only_its_own_session(make_pool):
    slow, _ = await leave_demos(make_pool, "slow", "chat")
    freeze(slow.worker_pid)
    async with attached(pool := make_pool()):
        await until(lambda: has_pids(pool.session("slow"), slow.worker_pid, None))
        assert (await pool.session("slow").info()).state == "working"
        thaw(slow.worker_pid)
        await speaking(pool.session("slow").turn("t"))


async def test_a_copy_of_the_state_folder_leaves_the_originals_worker_alone(
    make_pool, state_dir, tmp_path
):
    async with make_pool() as pool:
        await speaking(await pool.session("chat").submit(ENDLESS, turn_id="t"))
        shutil.copytree(state_dir, tmp_path / "copy", symlinks=True)
        async with Pool(Demo(), state_dir=tmp_path / "copy") as copy:
            assert said(await copy.session("chat").turn("t")) == ("interrupted", "crashed")
        assert (await pool.session("chat").info()).state == "working"


async def test_an_attached_worker_that_is_killed_is_recovered(make_pool, cli, leave):
    _, info = await leave()
    async with attached(make_pool(cli.agent)) as chat:
        freeze(info.worker_pid)
        cli.say("the reply")
        await kill(info.worker_pid)
        assert said(await chat.turn("t")) == ("replied", "the reply")


async def test_a_worker_is_reached_in_a_folder_too_deep_for_an_address(state_dir, cwd):
    deep, limits = state_dir / ("d" * 120), Limits(shutdown_grace_s=0)
    async with Pool(Demo(), state_dir=deep, on_exit="detach", limits=limits) as pool:
        await speaking(await pool.session("chat").submit(ENDLESS, turn_id="t"))
    async with attached(Pool(Demo(), state_dir=deep, limits=limits)):
        pass
    assert [path.name for path in (deep / "locks").iterdir()] == ["1.lock"]


# Requests for approval.


async def test_a_request_with_no_host_waits_for_the_next(make_pool, cli, leave):
    await leave(sink=Buttons())
    cli.emit("control_request", request_id="1", request=ASK)
    async with make_pool(cli.agent, sink=(first := Buttons()), on_exit="detach"):
        (request,) = await until(lambda: first.asked)
    async with make_pool(cli.agent, sink=Buttons()) as pool:
        assert [await pool.answer(request.id, True) for _ in range(2)] == [True, False]
        assert (await cli.read())["response"]["response"]["behavior"] == "allow"


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({}, "Nobody could be asked"),
        ({"approver": ManualApprover(), "approval_timeout_s": 0.2}, "Nobody answered"),
        ({"approver": ManualApprover(), "orphan_grace_s": 3}, "Nobody answered"),
    ],
)
async def test_a_worker_alone_denies_in_time_to_finish(make_pool, cli, leave, settings, told):
    key, info = await leave(**settings)
    cli.emit("control_request", request_id="1", request=ASK)
    verdict = (await cli.read())["response"]["response"]
    assert verdict["behavior"] == "deny" and verdict["message"].startswith(told)
    cli.answer("without it", key)
    await gone(info.worker_pid)
    async with make_pool(cli.agent) as pool:
        assert said(await pool.session("chat").turn("t")) == ("replied", "without it")


async def test_a_request_that_ended_with_no_host_takes_no_answer(make_pool, cli, leave):
    await leave(sink=Buttons())
    async with attached(make_pool(cli.agent, sink=(sink := Buttons()), on_exit="detach")):
        cli.emit("control_request", request_id="1", request=ASK)
        (request,) = await until(lambda: sink.asked)
    cli.emit("control_cancel_request", request_id="1")
    cli.emit("control_request", request_id="read", request={"subtype": "unknown"})
    await cli.read()
    async with attached(pool := make_pool(cli.agent, sink=Buttons())):
        assert (await pool.approvals(), await pool.answer(request.id, True)) == ([], False)


# Who may be at either end.


def is_listening(info):
    return any(one.laddr for one in psutil.Process(info.worker_pid).net_connections("unix"))


def call_worker(state_dir, data):
    """Return the messages with which the worker answers these bytes."""
    with socket.socket(socket.AF_UNIX) as caller:
        caller.settimeout(30)
        with address_of(state_dir / "locks/1.sock") as address:
            caller.connect(address)
        caller.sendall(data)
        return Decoder().feed(caller.recv(1 << 16))


def attach(key, versions=(1,)):
    limits = WorkerLimits(*[60] * len(fields(WorkerLimits)))
    return encode(Attach(list(versions), limits, True, 0, [key]), by_name=True)


async def test_a_worker_hangs_up_on_what_it_can_not_serve_and_waits_on(leave, state_dir):
    key, info = await leave()
    await until(lambda: is_listening(info))
    for refused in (b"\0\0\0\1\xc1", attach(key, versions=[2]), attach("another turn")):
        assert call_worker(state_dir, refused) == []
    assert call_worker(state_dir, attach(key, versions=[2, 1]))[0].version == 1
    await kill(info.worker_pid)


AGENTS_CALL = """
import os, socket, sys
os.chdir(sys.argv[1])
(caller := socket.socket(socket.AF_UNIX)).connect("1.sock")
try:
    caller.sendall(bytes.fromhex(sys.argv[2]))
    print(bool(caller.recv(1)))
except ConnectionError:
    print(False)
"""


@pytest.mark.parametrize("is_agent", [False, True])
async def test_an_agent_can_not_pose_as_the_host(leave, state_dir, is_agent):
    key, info = await leave()
    await until(lambda: is_listening(info))
    env = psutil.Process(info.cli_pid).environ() if is_agent else {}
    call = [sys.executable, "-c", AGENTS_CALL, state_dir / "locks", attach(key).hex()]
    assert subprocess.check_output(call, env=env, text=True) == f"{not is_agent}\n"
    await kill(info.worker_pid)


async def test_a_socket_of_another_process_is_told_nothing_and_the_worker_finishes_alone(
    make_pool, cli, leave, state_dir
):
    key, info = await leave()
    await until(lambda: is_listening(info))
    (path := state_dir / "locks/1.sock").unlink()
    with socket.socket(socket.AF_UNIX) as impostor:
        with address_of(path) as address:
            impostor.bind(address)
        impostor.listen()
        async with make_pool(cli.agent) as pool:
            chat = pool.session("chat")
            await until(lambda: has_pids(chat, *pids(info)))
            with impostor.accept()[0] as connection:
                assert connection.recv(1) == b""
            cli.answer("the reply", key)
            assert said(await chat.turn("t")) == ("replied", "the reply")
