"""The Claude Code in a pane: its status file, its input box, and the keys that it is sent."""

import fcntl
import os
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from bridge.tail import Row, parse_row
from worker_pool._ipc.protocol import Bookmark
from worker_pool._system.processes import LINUX, Process
from worker_pool._worker.drivers.claude.setup import config_dir, transcript_pattern
from worker_pool._worker.terminal.screen import input_box
from worker_pool._worker.terminal.text import Fingerprint
from worker_pool._worker.terminal.tmux import Pane, TerminalError

CLAIM_TIMEOUT_S = 0.5
"""A worker that is exiting may give up its session a moment before its pane."""
READY_STATES = ("idle", "shell")
"""In the state `shell`, the turn is over and a command still runs in the background."""
ERASE_LINE = "\x15\x7f"
"""These keys are Ctrl-U and Backspace. Ctrl-C would be shorter, but a second one quits the CLI."""
MAX_LINES = 30
DRAW_TIMEOUT_S = 2
"""How long the UI may take to draw keys that it has read."""


class ClaudeUi:
    """Holds a lock on the pane for as long as this worker lives."""

    def __init__(self, pane_name: str, env: dict[str, str]) -> None:
        self._pane = Pane(pane_name, env)
        self.process, self._config, self._status = _find(self._pane)
        self._device = _claim(self._pane)
        self.leftover: Fingerprint | None = None
        """Pasted text that must be erased. It may be in the input box, or on its way there."""
        self._leftover_until = 0.0

    @property
    def cwd(self) -> str | None:
        return self._status.get("cwd")

    @property
    def state(self) -> str | None:
        return self._status.get("status")

    @property
    def ready(self) -> bool:
        return self.state in READY_STATES

    @property
    def conversation(self) -> Bookmark:
        id = self._status["sessionId"]
        return Bookmark("claude", id, transcript_pattern(self._config, id))

    def refresh(self) -> None:
        """Read the status file again. If it is missing or half written, keep the last status."""
        self._status = _read_status(self._config, self.process) or self._status

    def box(self) -> str | None:
        """Return the text that Enter would submit, or None if Enter might do anything else."""
        return None if self.leftover else self._box()

    def paste(self, text: str) -> None:
        _send(self._pane.paste, text)

    def press_enter(self) -> None:
        _send(self._pane.write, "\r")

    def press_escape(self) -> None:
        _send(self._pane.write_controls, "\x1b")

    def erase(self, pasted: Fingerprint) -> None:
        """Erase a paste, which would otherwise look half typed and block every later prompt."""
        self.leftover, self._leftover_until = pasted, time.monotonic() + DRAW_TIMEOUT_S
        self.erase_leftover()

    def erase_leftover(self) -> None:
        """Erase the leftover once it shows, unless the person has added to it."""
        if self.leftover is None:
            return
        if self._has_unread_keys():
            self._leftover_until = time.monotonic() + DRAW_TIMEOUT_S
        elif self.leftover.fills(self._box() or ""):
            _send(self._pane.write_controls, ERASE_LINE * MAX_LINES)
            self.leftover = None
        elif time.monotonic() >= self._leftover_until:
            self.leftover = None

    def _box(self) -> str | None:
        with suppress(TerminalError):
            text = input_box(*self._pane.screen())
            self.refresh()
            return text if self.ready and self.process.is_running() else None
        return None

    def _has_unread_keys(self) -> bool:
        with suppress(OSError):
            return any(fcntl.ioctl(self._device, termios.FIONREAD, bytes(4)))
        return False


def _send(write: Callable[[str], None], keys: str) -> None:
    # Keys may arrive despite an error, or be lost without one, so callers check their effect.
    with suppress(TerminalError):
        write(keys)


def _find(pane: Pane) -> tuple[Process, str, Row]:
    """Find the Claude Code nearest to the pane's own process, since a tool may run another."""
    import psutil

    root = Process.find(pane.pid)
    for process in root.tree() if root else ():
        with suppress(psutil.Error):
            config = config_dir(psutil.Process(process.pid).environ())
            if process.is_running() and (status := _read_status(config, process)):
                return process, config, status
    raise TerminalError("no Claude Code is running in it: start one, and wait for its input box")


def _read_status(config: str, process: Process) -> Row | None:
    try:
        with open(f"{config}/sessions/{process.pid}.json", "rb") as file:
            status = parse_row(file.read()) or {}
    except OSError:
        return None
    # A Claude Code that was killed leaves its file for the next process with that pid.
    its_own = not LINUX or status.get("procStart") == str(process.started)
    return status if its_own and status.get("kind") == "interactive" else None


def _claim(pane: Pane) -> int:
    """Lock the pane's device, which is the same under each of the pane's names."""
    device = os.open(pane.tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    deadline = time.monotonic() + CLAIM_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return device
        time.sleep(0.02)
    raise TerminalError("another session has adopted it: close that one first")
