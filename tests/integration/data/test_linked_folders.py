"""A sandboxed agent can replace a folder in its HOME with a link to what only the pool can reach.

The demo program runs under Claude Code's driver here, with its HOME inside the session's folder.
"""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.support.faults import DEMO
from worker_pool import ClaudeCode

AGENT = ClaudeCode(command=DEMO, env=lambda start: {"CLAUDE_CONFIG_DIR": f"{start.cwd}/.home"})


@pytest.fixture
def foreign(tmp_path):
    """This stands for a folder of another session."""
    (tmp_path / "foreign" / "memory").mkdir(parents=True)
    (tmp_path / "foreign" / "memory" / "notes").write_text("a secret")
    return tmp_path / "foreign"


async def linked_transcript(chat, foreign):
    """Replace the folder of the session's transcript with a link, and return the old path."""
    await chat.ask("walnut")
    transcript = Path((await chat.info()).transcript_path)
    await chat.suspend()
    shutil.rmtree(transcript.parent)
    transcript.parent.symlink_to(foreign)
    return transcript


async def test_nothing_is_exported_or_erased_through_a_link(pool_at, foreign, archive, caplog):
    async with pool_at("a", AGENT) as pool:
        transcript = await linked_transcript(chat := pool.session("chat"), foreign)
        (foreign / transcript.name).write_text("a secret" * 1000)
        await chat.export(archive)
        await chat.delete()
    exported = gzip.decompress(archive.read_bytes())
    assert (b"a secret" in exported, (foreign / transcript.name).exists()) == (False, True)
    assert "a symbolic link" in caplog.text
    assert list(pool.work_dir.iterdir()) == []


async def test_nothing_is_restored_through_a_link(pool_at, foreign):
    async with pool_at("a", AGENT) as pool:
        transcript = await linked_transcript(chat := pool.session("chat"), foreign)
        refused = await chat.ask("{{recall}}")
        assert [path.name for path in foreign.iterdir()] == ["memory"]
        assert refused.error.code == "start_failed" and "symbolic link" in refused.error.message
        transcript.parent.unlink()
        transcript.parent.mkdir()
        assert (await chat.ask("{{recall}}")).text == "walnut"


async def test_a_link_above_the_sessions_folder_is_followed(pool_at, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "a").symlink_to(tmp_path / "disk")
    async with pool_at("a", AGENT) as pool:
        await (chat := pool.session("chat")).ask("walnut")
        transcript = Path((await chat.info()).transcript_path)
        await chat.suspend()
        transcript.unlink()
        assert (await chat.ask("{{recall}}")).text == "walnut"
