"""An agent in a sandbox can still send: in Codex's own, and in that of examples/sandboxed.py."""

import os
import shutil
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from tests.support import real_clis
from tests.support.operating import COMMAND, finished, run, started
from tests.support.sinks import Recorder

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "sandboxed.py"
BWRAP = shutil.which("bwrap") or shutil.which(ROOT / ".ci/bubblewrap/usr/bin/bwrap")

TRY_TO_LOOK_AROUND = """\
cat {state}/pool.db > /dev/null && echo read the store
grep -rqs 'wal[n]ut' {work} {state} && echo read the text
{command} list --state-dir {state} > /dev/null && echo reached the control API
printenv BOT_SECRET
WORKER_POOL_SESSION_ID=alice {command} send forged
{command} send --file {state}/pool.db
{command} send 'On it.'
"""


@pytest.mark.parametrize("mode", ["workspace-write", "read-only"])
async def test_codex_sends_from_its_sandbox_with_no_control_api(mode, make_pool, make_agent):
    sink = Recorder()
    agent = make_agent("codex", args=["-c", f'sandbox_mode="{mode}"'])
    script = f"test -w {Path.home()} || {COMMAND} send 'On it.'"  # Only a sandboxed tool sends.
    async with make_pool(agent, sink=sink) as pool:
        turn = await pool.session("chat").submit(f"one {{{{tool:{script}}}}}")
        await turn.deliveries()
    assert sink.texts == ["On it.", "echo: one"]


async def test_the_example_hides_all_but_the_agents_own_session(
    make_agent, model, home, cwd, state_dir
):
    make_agent("claude")  # This skips the test if Claude Code is not installed.
    if not BWRAP:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("bubblewrap is missing: see .ci/run")
    env = real_clis.scratch_env(model, home) | {"BOT_SECRET": "x"}
    env |= {"STARTED_FOR_TEST": os.environ["STARTED_FOR_TEST"]}
    env["PATH"] += f":{real_clis.BIN}:{os.path.dirname(BWRAP)}"
    state, work = cwd / "state", cwd / "work"

    async with started(sys.executable, EXAMPLE, env=env, stdin=PIPE, stderr=None) as bot:

        async def ask(line):
            bot.stdin.write(f"{line}\n".encode())
            return (await bot.stdout.readline()).decode()

        assert await ask("alice walnut") == "alice: echo: walnut\n"
        assert await ask("bob hello") == "bob: echo: hello\n"
        (bobs,) = work.glob("bob-*")
        (bobs / "try.sh").write_text(
            TRY_TO_LOOK_AROUND.format(state=state, work=work, command=COMMAND)
        )
        async with started("sh", bobs / "try.sh", env=env) as with_no_sandbox:
            assert len((await finished(with_no_sandbox)).out.splitlines()) == 4
        assert await ask("bob look {{tool:sh try.sh > found}}") == "bob: On it.\n"
        assert await bot.stdout.readline() == b"bob: echo: look\n"
        assert (bobs / "found").read_text() == "m2 sent\n"

        assert "suspended" in (await run("suspend", "alice", "--state-dir", state)).out
        assert await ask("alice {{recall}}") == "alice: walnut\n"
        bot.stdin.close()
        assert await bot.wait() == 0
