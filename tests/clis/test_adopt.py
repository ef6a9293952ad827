"""Adopts the real terminal UI of Claude Code in a real tmux."""

import asyncio
import json
import os
import signal
import sys
import uuid

import pytest

from tests.support import terminal as fixtures
from tests.support.claude_code import ONCE, hook
from tests.support.faults import template_started
from tests.support.operating import Curl, path_of
from tests.support.pools import PoolInOneFolder
from tests.support.processes import frozen, is_alive
from tests.support.sinks import Recorder
from tests.support.terminal import TMUX_THAT_ESCAPES_BUFFERS, TMUX_THAT_LOSES_AN_ENTER, wrap_tmux
from tests.support.waiting import in_state, until
from worker_pool import InvalidRequest, control
from worker_pool._system.processes import boot_id

server, no_claude, terminal = fixtures.server, fixtures.no_claude, fixtures.terminal

PATIENCE_S = 3
HOST = """
import asyncio, sys
from worker_pool import Demo, Pool

async def main(state_dir, pane, prompt):
    async with Pool(Demo(), state_dir=state_dir) as pool:
        await (await pool.adopt("desk", tmux_pane=pane)).ask(prompt, turn_id="t")

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def sink():
    return Recorder()


@pytest.fixture(autouse=True)
def no_chosen_cwd(monkeypatch):
    """A terminal has a working folder of its own."""
    monkeypatch.delattr(PoolInOneFolder, "session")


@pytest.fixture
async def pool(make_pool, sink):
    async with make_pool(sink=sink) as pool:
        yield pool


@pytest.fixture
async def session(terminal, pool):
    return await pool.adopt("desk", tmux_pane=terminal.pane)


@pytest.fixture
async def impatient(terminal, make_pool):
    async with make_pool(start_timeout_s=PATIENCE_S) as pool:
        await template_started()
        yield await pool.adopt("desk", tmux_pane=terminal.pane)


async def held_open(terminal, session, text):
    """Return a turn that is inside a tool call, and the function that lets it finish."""
    command, release = terminal.gate()
    turn = await session.submit(f"{text} {{{{tool:{command}}}}}", turn_id="t")
    await until(lambda: terminal.times_asked(text))
    return turn, release


async def is_attended(session, *, not_by=None):
    info = await session.info()
    return info.cli_pid and info.worker_pid not in (None, not_by)


async def test_only_the_chats_own_turns_are_answered_into_it(terminal, pool, sink):
    await terminal.enter("same words")
    await terminal.shows("echo: same words")
    session = await pool.adopt("desk", tmux_pane="work")
    first = await session.ask("same words")
    await terminal.enter("private {{slow:1}}")
    await terminal.is_in("busy")
    await session.ask("behind the person")
    await until(lambda: len(sink.texts) >= 2)
    assert sink.texts == ["echo: same words", "echo: behind the person"]
    assert first.usage.output_tokens == 5
    info = await session.info()
    assert (info.cli_pid, str(info.cwd)) == (terminal.pid, str(terminal.cwd))


async def test_the_control_api_adopts_a_pane(terminal, pool, state_dir):
    curl, adopt = Curl.of(state_dir), path_of("desk", "adopt")
    async with control.serve(pool):
        assert (await curl.post(adopt))[0] == 400
        assert await curl.post(adopt, tmux_pane=terminal.pane, route="room") == (200, {"ok": True})
        _, reply = await curl.post(path_of("desk", "turns"), prompt="from afar", wait=True)
    assert reply["text"] == "echo: from afar"
    info = await pool.session("desk").info()
    assert (info.cli_pid, info.route) == (terminal.pid, "room")


async def test_it_is_never_suspended_and_closing_only_lets_go(terminal, pool, session):
    assert (await session.suspend(force=True)).outcome == "adopt_suspend_unsupported"
    assert await pool.sweep() == []
    turn, release = await held_open(terminal, session, "goes on")
    await session.close()
    assert (await turn).outcome == "interrupted"
    release()
    await terminal.shows("echo: goes on")
    await session.delete()
    assert terminal.is_running
    assert terminal.transcript.exists()


async def test_a_prompt_stays_text(terminal, session):
    (terminal.cwd / "f").write_text("what the file holds")
    (image := terminal.cwd / "a.png").write_bytes(b"")
    arrives_as = {
        "!touch ran": "\\!touch ran",
        "\u200b/clear": "\\/clear",
        " exit": "\\ exit",
        "@f 。@f (@f) '@f' a@f": "\\@f 。\\@f (@f) '@f' a@f",
        "ends in \\": "ends in \\",
        "a\x1b[201~\r!touch ran\r": "a␛[201~\n!touch ran",
        "hi :smile": "hi :smile",
        f"see\n{image}": f"see\n{image} .",
        "👩‍💻 ❤️ 中文 a\u200db\u202e": "👩‍💻 ❤️ 中文 ab",
    }
    for prompt, text in arrives_as.items():
        assert (await session.ask(prompt)).text == f"echo: {text}"
    assert "don't show" in (await session.ask("\u200b")).error.message
    assert not (terminal.cwd / "ran").exists()
    assert "what the file holds" not in terminal.transcript.read_text()


async def test_a_prompt_that_is_folded_or_scrolls_the_box_arrives_whole(terminal, session):
    lines = "\n".join(f"line {number}" for number in range(3000))
    for prompt in (lines, lines, "中文 " * 240 + "\nend"):
        assert prompt in (await session.ask(prompt)).text


async def test_copy_mode_and_synchronised_panes_change_nothing(terminal, session):
    other = terminal.tmux("split-window", "-dhP", "-l9", "-t", terminal.pane, "cat >typed").strip()
    terminal.tmux("set", "-w", "-t", terminal.pane, "synchronize-panes", "on")
    terminal.tmux("copy-mode", "-t", terminal.pane)
    reply = await session.ask("? scrolled\tback")  # If these were typed, `?` would open the help.
    terminal.tmux("copy-mode", "-q", "-t", terminal.pane, ";", "kill-pane", "-t", other)
    assert reply.text.split() == ["echo:", "?", "scrolled", "back"]
    assert (terminal.cwd / "typed").read_text() == ""


async def test_half_typed_text_is_left_alone(terminal, impatient):
    await terminal.type("half a thou")
    reply = await impatient.ask("barging in")
    assert (reply.outcome, "half-typed" in reply.error.message) == ("failed", True)
    waiting = await impatient.submit("after you")
    terminal.press("Enter")
    assert (await waiting).text == "echo: after you"
    assert [request.prompts[-1] for request in terminal.model.requests] == [
        "half a thou",
        "after you",
    ]


async def test_a_dialog_gets_no_enter(terminal, impatient):
    await terminal.enter("{{tool:touch approved}}")
    await terminal.is_in("waiting")
    reply = await impatient.ask("1")
    assert (reply.outcome, "dialog" in reply.error.message) == ("failed", True)
    assert terminal.status["status"] == "waiting"
    terminal.press("Escape")
    assert (await impatient.ask("now")).text == "echo: now"
    assert not (terminal.cwd / "approved").exists()


async def test_a_paste_that_does_not_show_is_not_entered_and_is_taken_back(terminal, impatient):
    with frozen(terminal.pid):
        reply = await impatient.ask("into the void")
    assert (reply.outcome, "not entered" in reply.error.message) == ("failed", True)
    assert (await impatient.ask("thawed")).text == "echo: thawed"
    assert terminal.times_asked("into the void") == 0


async def test_a_lost_enter_is_not_pressed_again(terminal, make_pool, cwd, monkeypatch):
    wrap_tmux(TMUX_THAT_LOSES_AN_ENTER, cwd, monkeypatch)
    async with make_pool(start_timeout_s=PATIENCE_S) as pool:
        await template_started()
        session = await pool.adopt("desk", tmux_pane=terminal.pane)
        reply = await session.ask("swallowed")
        assert (reply.outcome, reply.error.code) == ("failed", "timeout")
        assert (await session.ask("next")).text == "echo: next"
    assert terminal.times_asked("swallowed") == 0


async def test_a_tmux_that_escapes_buffers_still_pastes_interrupts_and_erases(
    terminal, make_pool, cwd, monkeypatch
):
    wrap_tmux(TMUX_THAT_ESCAPES_BUFFERS, cwd, monkeypatch)
    async with make_pool() as pool:
        session = await pool.adopt("desk", tmux_pane=terminal.pane)
        turn = await session.submit("endless {{slow:300}}")
        await until(lambda: terminal.times_asked("endless"))
        await session.interrupt()
        assert (await turn).error.code == "stopped"
        assert (await session.ask("two\nlines")).text == "echo: two\nlines"
        assert (await session.info()).generation == 1


async def test_a_file_is_named_a_steer_runs_next_and_a_compaction_is_refused(terminal, session):
    turn, release = await held_open(terminal, session, "busy")
    steer = await session.submit("look", files=[("a.png", b"image")], when_busy="steer")
    release()
    assert (await turn).text == "echo: busy"
    assert (await steer).text.startswith("echo: look") and "/a.png" in (await steer).text
    assert "/compact" in (await (await session.compact())).error.message


async def test_hooks_cost_no_answer_and_a_refused_prompt_is_rejected(no_claude, pool):
    settings = hook("Stop", ONCE + "echo go on >&2; exit 2")
    refusing = hook("UserPromptSubmit", "grep -q taboo || exit 0; echo not now >&2; exit 2")
    settings["hooks"] |= refusing["hooks"]
    await no_claude.start_claude("--settings", json.dumps(settings))
    session = await pool.adopt("desk", tmux_pane=no_claude.pane)
    assert (await session.ask("twice")).text == "echo: twice\n\necho: twice"
    for prompt in ("a taboo word", "many taboo lines\n" * 9):
        error = (await session.ask(prompt)).error
        assert (error.code, error.message) == ("rejected", "a hook refused the prompt: not now")
    assert (await session.ask("next")).text == "echo: next"
    await no_claude.close_pane()


async def test_an_api_error_ends_the_turn_and_its_hint_is_no_typed_text(session):
    assert (await session.ask("{{status:401}}")).error.code == "auth"
    assert (await session.ask("mended")).text == "echo: mended"


@pytest.mark.parametrize("directive", ["{{slow:300}}", "{{tool:touch unapproved}}"])
async def test_interrupt_stops_the_turn_and_leaves_the_box_empty(terminal, session, directive):
    turn = await session.submit(f"endless {directive}")
    await until(lambda: terminal.times_asked("endless"))
    await session.interrupt()
    reply = await turn
    assert (reply.outcome, reply.error.code) == ("interrupted", "stopped")
    assert (await session.ask("again")).text == "echo: again"
    assert (await session.info()).generation == 1


async def test_interrupt_never_stops_the_persons_turn(terminal, session):
    command, release = terminal.gate()
    await terminal.enter(f"mine {{{{tool:{command}}}}}")
    await terminal.is_in("busy")
    turn = await session.submit("held")
    await in_state(session, "working")
    await session.interrupt()
    assert (await turn).outcome == "interrupted"
    release()
    await terminal.shows("echo: mine")
    assert terminal.times_asked("held") == 0


async def test_a_background_task_reports_to_whoever_began_it(terminal, session, sink):
    (theirs, release_theirs), (ours, release_ours) = terminal.gate(), terminal.gate()
    await terminal.enter(f"{{{{background:{theirs}}}}}")
    await session.ask(f"begun {{{{background:{ours}}}}}")
    await in_state(session, "background")
    release_theirs()
    await until(lambda: "<task-notification>" in terminal.transcript.read_text())
    await session.ask("between")
    release_ours()
    await until(lambda: len(sink.texts) >= 3)
    assert sink.texts == ["echo: begun", "echo: between", "echo: a task's report"]


async def test_clear_is_followed(terminal, session, sink):
    await session.ask("before")
    await terminal.clear()
    assert (await session.ask("after")).context_lost
    await until(lambda: len(sink.texts) >= 2)
    assert sink.texts == ["echo: before", "echo: after"]
    assert str((await session.info()).transcript_path) == str(terminal.transcript)


async def test_a_huge_transcript_is_not_read(terminal, pool, sink):
    await terminal.enter("seed")
    await terminal.shows("echo: seed")
    await until(lambda: "echo: seed" in terminal.transcript.read_text())
    row = {"type": "user", "origin": {"kind": "task-notification"}, "message": {"content": "old"}}
    answer = {"content": [{"type": "text", "text": "old"}], "stop_reason": "end_turn"}
    with terminal.transcript.open("a") as file:
        file.truncate(file.tell() + 2**29)  # A hole, which takes no disk.
        for _ in range(1000):
            print("\n" + json.dumps(row | {"uuid": str(uuid.uuid4())}), file=file)
            print(json.dumps({"type": "assistant", "message": answer}), file=file)
    session = await pool.adopt("desk", tmux_pane=terminal.pane)
    await session.ask("new")
    assert await until(lambda: sink.texts) == ["echo: new"]
    if sys.platform == "linux":
        with open(f"/proc/{(await session.info()).worker_pid}/status") as status:
            peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        assert peak_kb < 100_000
    await terminal.clear()


async def test_a_reply_outlives_the_worker(terminal, session, sink):
    turn, release = await held_open(terminal, session, "survivor")
    worker = (await session.info()).worker_pid
    os.kill(worker, signal.SIGKILL)
    await until(lambda: is_attended(session, not_by=worker))
    release()
    assert (await turn).text == "echo: survivor"
    await session.ask("next")
    await until(lambda: len(sink.texts) >= 2)
    assert sink.texts == ["echo: survivor", "echo: next"]
    assert terminal.times_asked("survivor") == 1


async def test_interrupt_reaches_a_turn_whose_worker_was_killed(terminal, session):
    turn, _ = await held_open(terminal, session, "stoppable")
    worker = (await session.info()).worker_pid
    os.kill(worker, signal.SIGKILL)
    await until(lambda: is_attended(session, not_by=worker))
    await session.interrupt()
    assert (await turn).error.code == "stopped"
    await terminal.is_in("idle")


async def test_a_worker_killed_between_paste_and_enter_costs_nothing(terminal, session):
    with frozen(terminal.pid):
        turn = await session.submit("just once")
        await until(lambda: terminal.unread_bytes)
        worker = (await session.info()).worker_pid
        os.kill(worker, signal.SIGKILL)
        await until(lambda: not is_alive(worker))
    assert (await turn).text == "echo: just once"
    assert terminal.times_asked("just once") == 1


@pytest.mark.parametrize("finishes", ["before the restart", "after it"])
async def test_a_reply_outlives_the_host(terminal, make_pool, state_dir, sink, finishes):
    command, release = terminal.gate()
    prompt = f"{finishes} {{{{tool:{command}}}}}"
    host = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOST, state_dir, terminal.pane, prompt
    )
    await until(lambda: terminal.times_asked(finishes))
    host.kill()
    await host.wait()
    if finishes == "before the restart":
        release()
        await terminal.shows(f"echo: {finishes}")
        await terminal.is_in("idle")
        await terminal.enter("meanwhile")
        await terminal.shows("echo: meanwhile")
    async with make_pool(sink=sink) as pool:
        session = pool.session("desk")
        if finishes == "after it":
            await until(lambda: is_attended(session))
            await pool.adopt("desk", tmux_pane=terminal.pane)  # This returns during the turn.
            release()
        assert (await session.turn("t")).text == f"echo: {finishes}"
        await (await pool.adopt("desk", tmux_pane=terminal.pane)).ask("next")
        await until(lambda: len(sink.texts) >= 2)
    assert sink.texts == [f"echo: {finishes}", "echo: next"]
    assert terminal.times_asked(finishes) == 1
    assert terminal.is_running


async def test_a_finished_reply_outlives_the_machine(terminal, make_pool, state_dir, sink):
    command, release = terminal.gate()
    host = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOST, state_dir, terminal.pane, f"done {{{{tool:{command}}}}}"
    )
    await until(lambda: terminal.times_asked("done"))
    host.kill()
    await host.wait()
    release()
    await terminal.shows("echo: done")
    await terminal.enter("meanwhile")
    await terminal.shows("echo: meanwhile")
    (lock,) = state_dir.glob("locks/*.lock")
    await until(lambda: not is_alive(json.loads(lock.read_text().split("\n")[0])["worker"][0]))
    lock.write_text(lock.read_text().replace(boot_id(), "an earlier boot"))
    async with make_pool(sink=sink) as pool:
        await pool.session("desk").turn("t").deliveries()
    assert (sink.texts, terminal.times_asked("done")) == (["echo: done"], 1)


async def test_a_pane_has_one_session_under_any_name(terminal, pool, session):
    with pytest.raises(InvalidRequest, match="another session"):
        await pool.adopt("second", tmux_pane="work:0.0")
    await session.close()
    assert (await (await pool.adopt("second", tmux_pane="work")).ask("hi")).text == "echo: hi"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("shell", "no Claude Code is running"),
        ("%999", "can't find"),
        ("shell;", "can't find"),
        ("shell ; kill-server", "can't find"),
        ("#(touch ran)", "can't find"),
        ("-a", "relative"),
        ("a\0b", "NUL"),
    ],
)
async def test_a_pane_with_no_claude_code_is_refused(no_claude, pool, name, cause):
    with pytest.raises(InvalidRequest, match=cause):
        await pool.adopt("desk", tmux_pane=name)
    assert await pool.session("desk").info() is None


async def test_a_pane_that_goes_away_fails_its_turn_and_a_new_one_is_taken_up(terminal, pool):
    session = await pool.adopt("desk", tmux_pane="work")
    turn, _ = await held_open(terminal, session, "doomed")
    await terminal.close_pane()
    reply = await turn
    assert (reply.outcome, reply.error.code) == ("failed", "crashed")
    assert (await session.ask("anyone?")).error.code == "start_failed"
    await terminal.start_claude(CLAUDE_CODE_NO_FLICKER=0)  # The UI then draws differently.
    reply = await session.ask("back")
    assert (reply.text, reply.context_lost) == ("echo: back", True)
    await terminal.close_pane()
