"""What becomes of a session that a release stored, when sessions had no home of their own."""

import asyncio
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import releases
from tests.support.delivery import files_with
from tests.support.faults import DEMO
from tests.support.host import ROOT
from tests.support.waiting import until
from worker_pool import ClaudeCode, Demo, Pool

WALNUT = ["await pool.session('chat').ask('walnut')"]
KILLED_AT = """
import asyncio, os, signal, sys
from tests.support.faults import DEMO
from worker_pool import ClaudeCode, Pool

def count(event, arguments, left=[int(sys.argv[2])]):
    if event in ("open", "os.mkdir", "os.rename") and "moving_in" in "".join(stack()):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)

def stack(frame=None):
    frame = sys._current_frames()[__import__("threading").get_ident()]
    while frame := frame.f_back:
        yield frame.f_code.co_filename

async def main():
    async with Pool(ClaudeCode(command=DEMO, sandbox=None), state_dir=sys.argv[1]) as pool:
        sys.addaudithook(count)
        await pool.session("chat").wake()

asyncio.run(main())
"""


@pytest.fixture
def agent(operator):
    """The demo program under Claude Code's driver, whose transcript was in the operator's home."""
    return ClaudeCode(command=DEMO, env={"CLAUDE_CONFIG_DIR": operator / ".claude"}, sandbox=None)


async def first_recalled(chat):
    reply = await chat.ask("{{recall}}")
    return reply.text.split("\n")[0], reply.context_lost


async def test_a_kill_at_any_point_of_the_move_loses_nothing(
    agent, state_dir, operator, tmp_path, monkeypatch
):
    await releases.run(2, tmp_path, agent, WALNUT, state_dir=state_dir)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    kills = 0
    for step in range(1, 200, 5):
        host = await asyncio.create_subprocess_exec(
            sys.executable, "-c", KILLED_AT, state_dir, str(step)
        )
        if await host.wait() != -signal.SIGKILL:
            break
        kills += 1
    assert (host.returncode, kills > 3) == (0, True)
    async with Pool(agent, state_dir=state_dir) as pool:
        assert await first_recalled(pool.session("chat")) == ("walnut", False)
        await pool.session("chat").delete()
    assert files_with("walnut", state_dir) == files_with("walnut", operator) == []


async def test_a_released_session_is_forked_and_rewound(agent, state_dir, tmp_path):
    steps = [*WALNUT, "await pool.session('chat').ask('pecan', turn_id='2')"]
    await releases.run(2, tmp_path, agent, steps, state_dir=state_dir)
    async with Pool(agent, state_dir=state_dir) as pool:
        fork = await pool.session("chat").fork("fork")
        await pool.session("chat").rewind("2")
        assert (await pool.session("chat").ask("{{recall}}")).text == "walnut"
        assert (await fork.ask("{{recall}}")).text == "walnut\npecan"


async def test_an_old_worker_finishes_before_its_conversation_moves(agent, state_dir, tmp_path):
    lines = [
        "turn = await pool.session('chat').submit('walnut {{slow:2}}', turn_id='running')",
        "await anext(turn.stream())",
        "os._exit(0)",
    ]
    await releases.run(2, tmp_path, agent, lines, state_dir=state_dir)
    async with Pool(agent, state_dir=state_dir) as pool:
        chat = pool.session("chat")
        assert await first_recalled(chat) == ("walnut {{slow:2}}", False)
        assert (await chat.turn("running")).text == "echo: walnut"
        assert "echo: walnut" in Path((await chat.info()).transcript_path).read_text()


@pytest.mark.parametrize("format", [1, 2])
async def test_a_transcript_that_its_cli_cleans_away_is_kept(
    format, agent, state_dir, operator, tmp_path
):
    await releases.run(format, tmp_path, agent, WALNUT, state_dir=state_dir)
    async with Pool(agent, state_dir=state_dir) as pool:
        await until(lambda: files_with("echo: walnut", state_dir / "sessions"))
        shutil.rmtree(operator / ".claude/projects")
        assert await first_recalled(pool.session("chat")) == ("walnut", False)


async def test_an_old_backup_opens_whole(agent, state_dir, operator, tmp_path):
    lines = [*WALNUT, f"await pool.backup('{tmp_path}/backup')"]
    await releases.run(2, tmp_path, agent, lines, state_dir=state_dir)
    shutil.rmtree(operator / ".claude/projects")
    async with Pool(agent, state_dir=tmp_path / "backup") as pool:
        assert await first_recalled(pool.session("chat")) == ("walnut", False)


async def test_only_a_cwd_that_was_the_default_is_left(state_dir, cwd, tmp_path):
    (chosen := tmp_path / "chosen").mkdir()
    lines = [f"await pool.session({id!r}).ask('walnut')" for id in ("default", "passed", "late")]
    lines.append(f"await pool.session('chosen', cwd='{chosen}').ask('walnut')")
    await releases.run(2, tmp_path, Demo(), lines, state_dir=state_dir)
    async with Pool(Demo(), state_dir=state_dir, work_dir=tmp_path / "works") as pool:
        await pool.session("late").wake()  # As when a waiting prompt runs before any call is made.
        await pool.session("late").suspend()
        chats = [pool.session("default"), pool.session("chosen")]
        chats += [pool.session(id, cwd=cwd) for id in ("passed", "late")]
        is_told = ["folder has changed" in (await chat.ask("hello")).text for chat in chats]
        folders = [Path((await chat.info()).cwd) for chat in chats]
    assert is_told == [True, False, False, False]
    assert [folders[0].parent, *folders[1:]] == [pool.work_dir, chosen, cwd, cwd]


async def test_a_cli_that_began_in_a_new_folder_gives_way_to_the_old_cwd(state_dir, cwd, tmp_path):
    await releases.run(2, tmp_path, Demo(), WALNUT, state_dir=state_dir)
    async with Pool(Demo(), state_dir=state_dir) as pool:
        await pool.session("chat").ask("As when a waiting prompt runs before any call is made.")
        chat = pool.session("chat", cwd=cwd)
        assert await first_recalled(chat) == ("walnut", False)
        assert psutil.Process((await chat.info()).cli_pid).cwd() == str(cwd)
