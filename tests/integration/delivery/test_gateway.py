"""The agent's commands through its session's gateway, in a pool that serves no control API."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from tests.support.chat import Chat
from tests.support.delivery import files_with, gated
from tests.support.host import hosted
from tests.support.operating import FOR_EVER, command, run
from tests.support.sinks import Recorder
from tests.support.waiting import in_state, until
from worker_pool import Demo, Pool, control
from worker_pool._cli.gateway import call
from worker_pool._cli.text import CommandError
from worker_pool._gateway_protocol import GatewayRequest


class EditRecorder(Recorder):
    def __init__(self):
        super().__init__()
        self.changes = []

    async def edit(self, message):
        if message.text == "refuse":
            raise ConnectionError("the token is hunter2")
        self.changes.append((message.handle, message.text))

    async def recall(self, message):
        self.changes.append((message.handle, None))


@pytest.fixture
def sink():
    return EditRecorder()


@pytest.fixture
async def pool(make_pool, sink):
    async with make_pool(sink=sink) as pool:
        yield pool


async def busy_agent(session, **settings):
    """Start a turn that never ends, and return the variables that its agent has."""
    await session.submit(FOR_EVER, turn_id="busy", **settings)
    return psutil.Process((await in_state(session, "working")).cli_pid).environ()


def gateway(env):
    return Path(env["WORKER_POOL_GATEWAY"])


def is_waiting(pid):
    """A command that has loaded its modules sleeps only while it waits for a host."""
    return "nanosleep" in Path(f"/proc/{pid}/wchan").read_text()


async def test_an_agent_changes_its_own_messages_and_no_others(pool, sink):
    chat = pool.session("chat")
    await chat.ask("of the closed conversation")
    await chat.close()
    await chat.send("of the host")
    env = await busy_agent(chat)
    sent = await run("send", "mine", "--json", env=env)
    assert sent.json["deliveries"] == [{"handle": "m3", "status": "sent", "platform_id": "p3"}]
    assert (sink.sent[-1].kind, sink.sent[-1].turn_id) == ("interim", "busy")
    assert (await run("edit", "m3", "better", env=env)).out == "m3 edited\n"
    failed = await run("edit", "m3", "refuse", env=env)
    assert (failed.status, failed.err) == (1, "Error: the platform failed with ConnectionError\n")
    for handle in ("m1", "m2"):
        assert "not a message that you sent" in (await run("recall", handle, env=env)).err
    assert (await run("recall", "m3", env=env)).out == "m3 recalled\n"
    assert sink.changes == [("m3", "better"), ("m3", None)]


async def test_a_turn_that_stays_out_of_the_chat_changes_no_message_there(pool, sink):
    chat = pool.session("chat")
    await (await chat.submit("in the chat")).deliveries()
    env = await busy_agent(chat, deliver=False)
    for words in ("edit", "m1", "secret"), ("recall", "m1"):
        assert "out of the chat" in (await run(*words, env=env)).err
    assert sink.changes == []


async def test_an_agent_reaches_no_other_session(pool, sink):
    env, others = await busy_agent(pool.session("chat")), await busy_agent(pool.session("other"))
    renamed = env | {"WORKER_POOL_SESSION_ID": "other"}
    assert "only in its own session" in (await run("send", "hi", env=renamed)).err
    borrowed = renamed | {"WORKER_POOL_GATEWAY": gateway(others)}
    assert "is not the code" in (await run("send", "hi", env=borrowed)).err
    async with control.serve(pool):
        assert "only in its own session" in (await run("send", "hi", env=renamed)).err
        del renamed["WORKER_POOL_GATEWAY"]
        assert "is for an agent inside a turn" in (await run("send", "hi", env=renamed)).err
    assert sink.offered == []


async def test_junk_and_a_killed_command_disturb_no_later_call(make_pool):
    sink = gated()
    async with make_pool(sink=sink) as pool:
        env = await busy_agent(pool.session("chat"))
        (gateway(env) / "calls").write_bytes(b"../not an id\n" + b"\xff" * 999 + b"\n")
        async with command("send", "killed", env=env):
            await until(lambda: sink.offered)
        sink.gate.set()
        both = await asyncio.gather(*(run("send", text, env=env) for text in "ab"))
        handles = {message.text: message.handle for message in sink.sent}
        assert [ran.out for ran in both] == [f"{handles[text]} sent\n" for text in "ab"]
        assert handles["killed"] == "m1"
        assert os.listdir(gateway(env)) == ["calls"]


async def test_a_gateway_ends_with_its_worker_and_not_with_a_copy(pool, state_dir, tmp_path):
    chat = pool.session("chat")
    env = await busy_agent(chat)
    shutil.copytree(state_dir / "gateways", tmp_path / "copy" / "gateways")
    async with Pool(Demo(), state_dir=tmp_path / "copy"):
        pass
    assert gateway(env).exists()
    await chat.suspend(force=True)
    assert not gateway(env).exists()
    assert list((state_dir / "gateways" / "records").iterdir()) == []


async def test_a_send_that_meets_no_host_waits_for_the_next_and_is_sent_once(
    make_pool, state_dir, sink
):
    async with hosted(state_dir, sink="blocks") as host, AsyncExitStack() as stack:
        env = await busy_agent(host.session("chat"))
        cut_off = await stack.enter_async_context(command("send", "cut off", env=env))
        await until(lambda: host.offered)
        await host.kill()
        between = await stack.enter_async_context(command("send", "between", env=env))
        await until(lambda: is_waiting(between.pid))
        async with make_pool(sink=sink):
            assert [await one.stdout.read() for one in (cut_off, between)] == [
                b"m1 sent\n",
                b"m2 sent\n",
            ]
    assert [(m.text, m.turn_id) for m in sink.sent] == [("cut off", "busy"), ("between", "busy")]
    assert not gateway(env).exists()


async def test_a_send_that_a_detach_cuts_off_is_sent_once(make_pool, sink):
    async with AsyncExitStack() as stack:
        async with make_pool(sink=(slow := gated()), on_exit="detach", shutdown_grace_s=0) as pool:
            env = await busy_agent(pool.session("chat"))
            process = await stack.enter_async_context(command("send", "cut off", env=env))
            await until(lambda: slow.offered)
        async with make_pool(sink=sink):
            assert await process.stdout.read() == b"m1 sent\n"
    assert sink.texts == ["cut off"]


def test_a_send_gives_up_if_no_host_comes(tmp_path):
    os.mkfifo(tmp_path / "calls")
    request = GatewayRequest(action="send", state_dir="state", session_id="chat", text="hi")
    with pytest.raises(CommandError, match="nothing was done, as no pool has run"):
        call(tmp_path, "code", request, tuple, 0.01)


async def test_an_agent_hands_over_the_bytes_of_its_files(make_pool, cwd, state_dir):
    chat, data = Chat(), b"walnut" * 400_000
    for name, content in {"report.pdf": data, "empty": b"", "huge": data * 2}.items():
        (cwd / name).write_bytes(content)
    async with make_pool(sink=chat, max_file_bytes=3_000_000) as pool:
        env = await busy_agent(pool.session("chat"))
        for name, cause in {"huge": "too large", "gone": "No such", ".": "not a regular"}.items():
            ran = await run("send", "Not sent.", "--file", name, env=env)
            assert (ran.status, cause in ran.err) == (1, True)
        ran = await run("send", "--file", "report.pdf", "--file", "empty", "Here.", env=env)
        assert ran.out == "m1 sent\nm2 sent\nm3 sent\n"
        assert files_with("walnut", state_dir) == []
    assert (chat.texts[0], chat.files) == ("Here.", [("report.pdf", data), ("empty", b"")])
