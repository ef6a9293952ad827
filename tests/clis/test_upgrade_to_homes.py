"""A conversation that a release kept in the operator's home moves into its own, on real CLIs."""

import shutil
from pathlib import Path

import pytest

from tests.support import real_clis, releases
from tests.support.delivery import files_with
from worker_pool import Acp, Limits, Pool

TWO_SESSIONS = [
    "ann, bob = pool.session('ann'), pool.session('bob')",
    "await asyncio.gather(ann.ask('walnut'), bob.ask('almond'))",
    "await pool.suspend_all()",
]
CASES = [(2, name) for name in real_clis.AGENTS]
CASES += [(1, name) for name in real_clis.AGENTS if name in ("claude", "codex", "pi")]


@pytest.mark.parametrize(("format", "name"), CASES)
async def test_a_conversation_moves_in_alone_and_is_erased_everywhere(
    format, name, make_agent, model, state_dir, home, cwd, tmp_path
):
    agent, limits = make_agent(name), Limits(shutdown_grace_s=0)
    keeps_its_home = type(agent) is Acp
    exports = [f"await bob.export('{tmp_path}/bob.tar.gz')"] * (format == 2)
    await releases.run(format, tmp_path, agent, TWO_SESSIONS + exports, state_dir=state_dir)
    (cwd / "old notes").touch()

    async with Pool(agent, state_dir=state_dir, limits=limits) as pool:
        ann = pool.session("ann")
        reply, info = await ann.ask("{{recall}}"), await ann.info()
        assert (reply.text.split("\n")[0], reply.context_lost) == ("walnut", False)
        assert "your working folder has changed" in model.requests[-1].prompts[-1]
        assert Path(info.cwd).is_relative_to(state_dir) and (cwd / "old notes").exists()
        await ann.ask("hello")
        assert model.requests[-1].prompts[-1] == "hello"
        if keeps_its_home:
            assert info.home is None
            return
        assert files_with("almond", info.home) == []
        await pool.backup(tmp_path / "restored")
        await ann.delete()
        assert files_with("walnut", home) == files_with("walnut", state_dir) == []
        assert files_with("almond", home) + files_with("almond", state_dir / "transcripts")

    for original in (state_dir, home):
        shutil.rmtree(original)
    async with Pool(make_agent(name), state_dir=tmp_path / "restored", limits=limits) as pool:
        chats = [pool.session("bob")]
        if exports and name != "opencode":  # Format 2 could not export OpenCode's context.
            chats.append(await pool.import_session(tmp_path / "bob.tar.gz", id="imported"))
        for chat in chats:
            reply = await chat.ask("{{recall}}")
            assert (reply.text.split("\n")[0], reply.context_lost) == ("almond", False)
