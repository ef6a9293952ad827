"""A person at a terminal: the real Claude Code, in a tmux server that only the tests know of."""

import asyncio
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import real_clis
from tests.support.mock_model import MockModel
from tests.support.processes import is_alive, started_for
from tests.support.waiting import until

TMUX = shutil.which("tmux")
PROMPT_SIGN = "❯\N{NO-BREAK SPACE}"
TMUX_THAT_LOSES_AN_ENTER = """#!/bin/sh
keys=$(cat)
[ "$keys" = "$(printf '\\r')" ] && mkdir "$0.lost" 2>/dev/null && exit
printf %s "$keys" | {tmux} "$@"
"""
TMUX_THAT_ESCAPES_BUFFERS = """#!/bin/sh
# As tmux 3.7 does, turn Escape, Ctrl-U and Backspace in a buffer into visible characters.
tr '\\033\\025\\177' '^^^' | {tmux} "$@"
"""


def wrap_tmux(script, folder, monkeypatch):
    (folder / "tmux").write_text(script.format(tmux=TMUX))
    (folder / "tmux").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


class Terminal:
    """A tmux server. Whatever runs in it sees only the mock model, and writes in `folder`."""

    def __init__(self):
        if not (TMUX and real_clis.is_installed("claude")):
            missing = pytest.fail if os.environ.get("CI") else pytest.skip
            missing("adopting needs tmux on PATH, and the claude that scripts/test installs")
        # The path of pytest's own folder can be too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="tmux")).resolve()
        self.home, self.cwd = self.folder / "home", self.folder / "work"
        self.cwd.mkdir()
        self.model = MockModel()
        self.env = real_clis.scratch_env(self.model, self.home) | {"LANG": "C.UTF-8"}
        self.env |= dict.fromkeys(("TMUX_TMPDIR", "TMPDIR", "XDG_RUNTIME_DIR"), str(self.folder))
        self.env["SHELL"] = "/bin/sh"  # tmux would take the user's, which may be nologin.
        real_clis.skip_claude_dialogs(self.home, self.cwd, self.env["ANTHROPIC_API_KEY"])
        self.pane = self.pid = None
        self.tmux("new-session", "-d", "-s", "shell", "sh")

    def close(self):
        self.tmux("kill-server")
        for process in started_for(self.folder):
            with suppress(psutil.Error):
                process.kill()
        self.model.shutdown()
        self.model.server_close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def tmux(self, *words):
        command = [TMUX, "-f", "/dev/null", *words]
        return subprocess.check_output(command, env=self.env, cwd=self.cwd, text=True)

    async def start_claude(self, *arguments, **env):
        """Replace the last Claude Code with a new one, under a shell as a person would run it."""
        if self.is_running:
            await self.close_pane()
        claude = [f"{real_clis.BIN}/claude", "--permission-mode", "default", *arguments]
        command = ["env", *(f"{name}={value}" for name, value in env.items()), *claude]
        new = ("new-session", "-dP", "-F#{pane_id} #{pane_pid}", "-swork", "-x100", "-y24")
        self.pane, shell = self.tmux(*new, "sh", "-c", '"$@"; true', "sh", *command).split()
        await self.shows(PROMPT_SIGN)
        self.pid = psutil.Process(int(shell)).children()[0].pid
        await self.is_in("idle")

    async def close_pane(self):
        self.tmux("kill-pane", "-t", self.pane)
        await until(lambda: not self.is_running)

    @property
    def is_running(self):
        return bool(self.pid and is_alive(self.pid))

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p", "-t", self.pane)

    @property
    def status(self):
        """Return the contents of Claude Code's status file."""
        with suppress(OSError, ValueError):
            return json.loads((self.home / f".claude/sessions/{self.pid}.json").read_text())
        return {}

    @property
    def transcript(self):
        return next(self.home.glob(f".claude/projects/*/{self.status['sessionId']}.jsonl"))

    @property
    def unread_bytes(self):
        """Return how much typed or pasted input the program has not read yet."""
        path = self.tmux("display-message", "-p", "-t", self.pane, "#{pane_tty}").strip()
        tty = os.open(path, os.O_RDONLY | os.O_NOCTTY)
        held = fcntl.ioctl(tty, termios.FIONREAD, bytes(4))
        os.close(tty)
        return int.from_bytes(held, sys.byteorder)

    def times_asked(self, text):
        """Return how often the model was called for a new prompt with this text."""
        firsts = [request for request in self.model.requests if not request.continues_turn]
        return sum(text in request.prompts[-1] for request in firsts)

    async def is_in(self, state):
        await until(lambda: self.status.get("status") == state)

    async def shows(self, text):
        await until(lambda: text in self.screen or asyncio.sleep(0.05))

    def press(self, *keys):
        self.tmux("send-keys", "-t", self.pane, *keys)

    async def type(self, text):
        self.press("-l", text)
        await self.shows(PROMPT_SIGN + text[:20])
        await self.shows(text[-10:])

    async def enter(self, text):
        await self.type(text)
        self.press("Enter")

    async def clear(self):
        before = self.status["sessionId"]
        await self.enter("/clear")
        await until(lambda: self.status.get("sessionId", before) != before)

    def gate(self):
        """Return a shell command that waits, and the function that lets it finish."""
        path = Path(tempfile.mkdtemp(dir=self.cwd), "open")
        (script := path.with_name("wait")).write_text(f"until [ -e {path} ]; do sleep .05; done")
        return f"sh {script}", path.touch


@pytest.fixture(scope="module")
def server():
    terminal = Terminal()
    yield terminal
    terminal.close()


@pytest.fixture
def no_claude(server, monkeypatch):
    """Return the tmux server, with or without a Claude Code in it, and let pools find it."""
    monkeypatch.setenv("TMUX_TMPDIR", str(server.folder))
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.delenv("TMUX_PANE", raising=False)
    server.model.requests.clear()
    return server


@pytest.fixture
async def terminal(no_claude, request):
    """Give the tmux server with an idle Claude Code, which tests share since it starts slowly."""
    if not (no_claude.is_running and no_claude.status.get("status") == "idle"):
        await no_claude.start_claude("--allowedTools", "Bash(sh:*)")
    failures = request.session.testsfailed
    yield no_claude
    if request.session.testsfailed > failures and no_claude.is_running:
        print(no_claude.screen)
        await no_claude.close_pane()
