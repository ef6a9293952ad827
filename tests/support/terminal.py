"""A person at a terminal: the real Claude Code, in a tmux server that only one test knows of."""

import json
import subprocess

from tests.support import real_clis
from tests.support.waiting import until


class Terminal:
    """`sockets` is the server's TMUX_TMPDIR. All in it sees only the mock model."""

    def __init__(self, model, home, cwd, sockets):
        self.home, self.cwd = home, cwd
        self.env = real_clis.scratch_env(model, home)
        self.env |= {"TMUX_TMPDIR": str(sockets), "LANG": "C.UTF-8", "SHELL": "/bin/sh"}
        settings = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [self.env["ANTHROPIC_API_KEY"]]},
            "projects": {str(cwd.resolve()): {"hasTrustDialogAccepted": True}},
        }
        (home / ".claude.json").write_text(json.dumps(settings))
        self.pane = self.tmux("new-session", "-dP", "-F#{pane_id}", "-swork", "-x100", "sh").strip()

    def tmux(self, *words, check=True):
        command = ["tmux", "-f", "/dev/null", *words]
        done = subprocess.run(command, env=self.env, cwd=self.cwd, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def close(self):
        self.tmux("kill-server", check=False)

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p", "-t", self.pane)

    @property
    def status(self):
        """What Claude Code says of itself."""
        for path in self.home.glob(".claude/sessions/*.json"):
            return json.loads(path.read_text() or "{}")
        return {}

    @property
    def transcript(self):
        return next(self.home.glob(f".claude/projects/*/{self.status['sessionId']}.jsonl"))

    def press(self, *keys):
        self.tmux("send-keys", "-t", self.pane, *keys)

    async def shows(self, text):
        await until(lambda: text in self.screen or None)

    async def start_claude(self, arguments=""):
        self.press(f"clear; {real_clis.BIN}/claude --permission-mode default {arguments}", "Enter")
        await self.shows("❯\N{NO-BREAK SPACE}")
        await until(lambda: self.status.get("status") == "idle")

    async def type(self, text):
        self.press("-l", text)
        await self.shows(f"❯\N{NO-BREAK SPACE}{text}")

    async def enter(self, text):
        await self.type(text)
        self.press("Enter")
