"""An agent works in other sandboxes than the pool's: Codex's own, and the manual's wrapper."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import confinement, real_clis
from tests.support.sinks import Recorder
from worker_pool import ClaudeCode, Pool

ROOT = Path(__file__).parents[2]
BWRAP = shutil.which("bwrap") or shutil.which(ROOT / ".ci/bubblewrap/usr/bin/bwrap")


@pytest.mark.parametrize("mode", ["workspace-write", "read-only"])
async def test_codex_sends_from_its_sandbox_with_no_control_api(mode, make_pool, make_agent):
    if not confinement.has_namespaces():
        pytest.skip("Codex's own sandbox needs user namespaces")
    sink = Recorder()
    agent = make_agent("codex", args=["-c", f'sandbox_mode="{mode}"'])
    script = "printenv CODEX_SANDBOX_NETWORK_DISABLED && worker-pool send 'On it.'"
    async with make_pool(agent, sink=sink) as pool:
        turn = await pool.session("chat").submit(f"one {{{{tool:{script}}}}}")
        await turn.deliveries()
    assert sink.texts == ["On it.", "echo: one"]


async def test_the_manuals_wrapper_hides_the_store_and_resumes(make_agent, state_dir):
    unwrapped = make_agent("claude")
    if not confinement.has_namespaces():
        pytest.skip("bubblewrap needs user namespaces")
    if not BWRAP:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("bubblewrap is missing: see .ci/run")
    manual = (ROOT / "docs/isolation.md").read_text()
    exec(re.search(r"^def bubblewrap.*?\n\n", manual, re.S | re.M)[0], defined := {})

    def args(start):
        program = os.path.realpath(real_clis.BIN / "claude")
        *words, _ = defined["bubblewrap"](start)
        return [*words, "--ro-bind", program, program, program, "--allowedTools", "Bash"]

    agent = ClaudeCode(command=BWRAP, args=args, env=unwrapped.env, sandbox=None)
    async with Pool(agent, state_dir=state_dir) as pool:
        chat = pool.session("chat")
        await chat.ask("walnut")
        await chat.suspend()
        assert (await chat.ask("{{recall}}")).text == "walnut"
        await chat.ask(f"look {{{{tool:ls {state_dir} > found}}}}")
        assert Path((await chat.info()).cwd, "found").read_text() == "bin\nsessions\n"
