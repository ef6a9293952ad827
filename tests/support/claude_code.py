"""A session on the real Claude Code, for the tests of what is particular to that CLI."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.contract import LiveSession, live_session
from tests.support.faults import kill
from tests.support.processes import freeze
from tests.support.sinks import Recorder
from tests.support.waiting import speaking, until

ONCE = "mkdir ran-once 2>/dev/null || exit 0; "
"""A hook's command that begins with this acts only at its first run."""


def hook(event, command, **options):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command, **options}]}]}}


def printing(**output):
    return f"echo '{json.dumps(output)}'"


@dataclass
class LiveClaude(LiveSession):
    """A change to `args` or `env` applies at the next start. The approver gives `verdicts`."""

    sink: Recorder = field(default_factory=Recorder)
    args: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    verdicts: list = field(default_factory=list)
    asked: list = field(default_factory=list)

    @property
    def payload(self):
        return self.model.requests[-1].payload

    async def approve(self, request):
        self.asked.append(request)
        return self.verdicts.pop(0) if self.verdicts else True

    def write_settings(self, settings):
        (self.home / ".claude").mkdir(parents=True, exist_ok=True)
        (self.home / ".claude/settings.json").write_text(json.dumps(settings))

    async def suspend(self):
        await self.chat.suspend()
        await self.chat.wait_dormant()

    async def recovered(self, prompt, *, once_written):
        """Run a turn whose worker hears nothing of its end, and is killed. Return its reply."""
        turn = await self.chat.submit(prompt)
        await speaking(turn)
        info = await self.chat.info()
        freeze(info.worker_pid)
        (self.cwd / "worker-is-frozen").touch()

        def is_written():
            transcripts = Path(info.home).glob(".claude/projects/*/*.jsonl")
            return any(once_written(path.read_text()) for path in transcripts)

        await until(is_written)
        await kill(info.worker_pid)
        return await turn


@pytest.fixture(params=["claude"])  # `scripts/compat` picks a CLI's cases by this parameter.
def open_claude(tmp_path):
    """`open_claude(*args, settings=…)` opens a pool, and yields its session as a `LiveClaude`."""

    @asynccontextmanager
    async def open_claude(*args, settings=None):
        (temp := tmp_path / "temp").mkdir()
        claude = LiveClaude("claude", None, None, tmp_path / "work")
        claude.args += args
        claude.env["TMPDIR"] = str(temp)
        claude.write_settings(settings or {})
        starts = {"args": lambda _: claude.args, "env": lambda _: claude.env}
        callbacks = {"sink": claude.sink, "approver": claude.approve}
        async with live_session("claude", tmp_path, **starts, **callbacks) as live:
            claude.chat, claude.model, claude.pool = live.chat, live.model, live.pool
            yield claude

    return open_claude
