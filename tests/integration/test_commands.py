"""The installed command: ask, list, top, why, demo, and the agent's send, edit and recall."""

import os
import signal
import termios

import psutil
import pytest

from tests.support.delivery import hang
from tests.support.operating import AWKWARD_IDS, FOR_EVER, command, finished, in_terminal, run
from tests.support.sinks import Recorder
from tests.support.waiting import in_state
from worker_pool import control

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b[red]"
ESCAPES_AS_TEXT = r"\x1b]0;title\x07\x1b[2J\x9b[red]"


class Platform(Recorder):
    """Refuses a text that ends in "refuse", and never answers one that ends in "hang"."""

    def __init__(self):
        super().__init__(self.judge)
        self.changes = []

    async def judge(self, message):
        if message.text.endswith("refuse"):
            raise OSError
        if message.text.endswith("hang"):
            await hang()

    async def edit(self, message):
        self.changes.append((message.platform_id, message.text))

    async def recall(self, message):
        self.changes.append((message.platform_id, None))


@pytest.fixture
def sink():
    return Platform()


@pytest.fixture
async def pool(make_pool, sink):
    async with make_pool(sink=sink, send_timeout_s=600) as pool, control.serve(pool):
        yield pool


@pytest.fixture
def here(state_dir):
    return "--state-dir", state_dir


async def env_of_agent(session):
    return psutil.Process((await in_state(session, "working")).cli_pid).environ()


async def test_ask_pipes_the_answer_alone_and_reads_standard_input(pool, here):
    ran = await run("ask", "chat", "-", *here, stdin="猫 {{tool:ls}}".encode("utf-8-sig"))
    assert (ran.status, ran.out, ran.err) == (0, "echo: 猫\n", "")
    ran = await run("ask", "chat", "- a list", "--json", *here)
    assert ran.json["text"] == "echo: - a list"


async def test_ask_fails_with_the_cause_of_a_turn_that_did(pool, here):
    ran = await run("ask", "chat", "{{status:429}}", *here)
    assert (ran.status, ran.out) == (1, "")
    assert ran.err.startswith("Error: limited (rate_limit)")


async def test_ask_streams_to_a_terminal_as_text_and_ctrl_c_leaves_the_turn(make_pool, here):
    async with make_pool(approver=hang) as pool, control.serve(pool):
        async with in_terminal("ask", "chat", ESCAPES, *here) as (process, terminal):
            assert await process.wait() == 0
            assert terminal.shown == f"echo: {ESCAPES_AS_TEXT}\r\n"
        async with in_terminal("ask", "chat", "{{tool:ls}}", *here) as (process, terminal):
            await terminal.shows("Let me check.")
            await terminal.shows("[Bash")
            process.send_signal(signal.SIGINT)
            assert await process.wait() == 1
            [turn] = await pool.session("chat").turns(open_only=True)
            assert f"--turn-id {turn.id}" in terminal.shown


async def test_list_shows_any_id_as_text_on_one_line(pool, here, tmp_path):
    for id in AWKWARD_IDS:
        await pool.session(id).send("hello")
    ran = await run("list", *here)
    assert len(ran.out.splitlines()) == 1 + len(AWKWARD_IDS)
    assert "\x1b" not in ran.out and r"\x1b[2J[red]x" in ran.out and AWKWARD_IDS[-1] in ran.out
    ran = await run("list", "--json", *here, "--state-dir", tmp_path / "none")
    assert [info["id"] for info in ran.json["sessions"]] == AWKWARD_IDS
    assert (ran.status, ran.json["errors"][0]["state_dir"]) == (1, str(tmp_path / "none"))


async def test_top_follows_the_pool_and_gives_the_terminal_back(pool, here):
    await pool.session(ESCAPES).send("hello")
    async with in_terminal("top", *here) as (process, terminal):
        await terminal.shows(r"$'\x1b]0;title\x07\x1b[2J\u009b[red]'")
        await pool.session("stuck").submit(FOR_EVER)
        await terminal.shows("1 dormant, 1 working")
        os.write(terminal.master, b"q")
        await terminal.shows("\x1b[?1049l")
        assert await process.wait() == 0
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    await pool.session("stuck").suspend()
    _, first, _ = (await run("top", *here)).out.splitlines()
    id, _, state, _, _, queue, pending, *_ = first.split()
    assert (id, state, queue, pending[0].isdigit()) == ("stuck", "working", "0", True)


async def test_why_tells_what_became_of_each_turn(pool, here):
    chat = pool.session("chat-42")
    for prompt in ("fine", "{{empty}}", "{{status:429}}", "refuse"):
        await (await chat.submit(prompt)).deliveries()
    await chat.submit(FOR_EVER)
    await in_state(chat, "working")
    await chat.interrupt()
    await chat.ask("hang")
    await chat.submit(FOR_EVER)
    await in_state(chat, "working")
    await chat.suspend()

    heading, *turns = (await run("why", "chat", "--turns", 6, *here)).out.split("\n\n")
    assert "chat-42 is working" in heading and "suspend has been pending" in heading
    assert "> fine\n  < echo: fine" in turns[0]
    verdicts = [
        "answered and sent (m1 sent)",
        "silent: ",
        "limited (rate_limit): ",
        "answered but not sent: the sink failed (m2 failed)",
        "interrupted (stopped): ",
        "answered but not sent yet",
        "not ended yet",
    ]
    for turn, verdict in zip(turns, verdicts, strict=True):
        assert turn.splitlines()[-1].strip().startswith(verdict)


async def test_an_agent_sends_edits_and_recalls_with_its_environment_alone(pool, sink):
    chat = pool.session("odd/id 100%41\n")
    turn = await chat.submit(FOR_EVER)
    env = await env_of_agent(chat)
    assert (await run("send", "- one", env=env)).out == "m1 sent\n"
    assert (await run("edit", "m1", "-", env=env, stdin=b"two")).out == "m1 edited\n"
    assert (await run("recall", "m1", env=env)).out == "m1 recalled\n"
    [message] = sink.sent
    assert (message.session_id, message.turn_id) == (chat.id, turn.id)
    assert (message.kind, message.text) == ("interim", "- one")
    assert sink.changes == [("p1", "two"), ("p1", None)]

    failed = await run("send", "refuse", env=env)
    assert (failed.status, failed.out) == (1, "m2 failed: the user did not get it\n")
    missing = await run("edit", "m2", "again", env=env)
    assert (missing.status, "no message m2 was sent" in missing.err) == (1, True)


async def test_with_no_pool_each_command_says_so_in_one_line(state_dir):
    env = {"WORKER_POOL_STATE_DIR": state_dir}
    for words in ("ask a b", "list", "top", "why a", "suspend all"):
        ran = await run(*words.split(), env=env)
        [line] = (ran.out + ran.err).splitlines()
        assert f"no pool is running in {state_dir}" in line
        assert ran.status == (0 if words == "suspend all" else 1)
    assert not state_dir.exists()
    assert "give --state-dir" in (await run("list")).err


async def test_the_demo_defers_the_busy_resumes_and_leaves_nothing(state_dir, cwd):
    async with command("demo", env={"TMPDIR": cwd}) as process:
        ran = await finished(process)
    assert (ran.status, ran.err) == (0, "")
    rows = [line.split()[1] for line in ran.out.splitlines() if line.startswith("   chat-5")]
    assert rows == ["idle", "deferred", "replied", "suspended"]
    assert ran.out.count("flush barrier") == 5
    assert "MB freed; 0 workers left" in ran.out
    assert ran.out.rstrip().endswith('replied    "Remember the word walnut."')
    assert "\x1b" not in ran.out and not list(cwd.iterdir())
