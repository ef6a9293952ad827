"""Captures the screen of one tmux pane, and writes to the program in it."""

import os
from collections.abc import Sequence

TMUX_TIMEOUT_S = 5
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
RELATIVE = tuple("+-!~{.:")
"""To tmux, a name with one of these prefixes means a pane near whichever was last used."""


class TerminalError(Exception):
    """The pane can't be used, and the message says why."""


class Pane:
    """One pane of the server that the `tmux` command finds with `env`."""

    def __init__(self, name: str, env: dict[str, str]) -> None:
        if name.startswith(RELATIVE):
            raise TerminalError("that name is relative: give the pane's id, such as %3")
        self._env = env
        # Even with no shell, tmux takes a word that ends in a semicolon as the end of a command.
        self._target = name[:-1] + r"\;" if name.endswith(";") else name
        id, pid, self.tty = self._capture("#{pane_id} #{pane_pid} #{pane_tty}")[1].split(" ")
        self.pid = int(pid)
        self._target = id  # A name such as `work` moves with the person's focus.

    def screen(self) -> tuple[list[str], int]:
        """Return the pane's lines, with their styles, and the cursor's row."""
        lines, row = self._capture("#{cursor_y}")
        return lines, int(row)

    def write(self, text: str) -> None:
        """Write through a buffer. Unlike `send-keys`, that bypasses copy mode and linked panes."""
        self._run(*self._text_commands(), stdin=text)

    def write_controls(self, keys: str) -> None:
        """Write control characters, which tmux 3.7 and later would escape in `write`."""
        self._run(*self._control_commands(keys))

    def paste(self, text: str) -> None:
        """Write a bracketed paste. `paste-buffer -p` would leave the brackets out in copy mode."""
        start, end = self._control_commands(PASTE_START), self._control_commands(PASTE_END)
        self._run(*self._text_commands(before=[*start, ";"]), ";", *end, stdin=text)

    def _text_commands(self, before: Sequence[str] = ()) -> list[str]:
        buffer = ("-b", f"worker-pool-{os.getpid()}")
        paste = ("paste-buffer", "-d", "-r", *buffer, "-t", self._target)
        return ["load-buffer", *buffer, "-", ";", *before, *paste]

    def _control_commands(self, keys: str) -> list[str]:
        # No version of tmux escapes the separator (`-s`) that stands in for a buffer's line ends.
        # So the buffer is one line end, and the keys are its separator.
        buffer = ("-b", f"worker-pool-keys-{os.getpid()}")
        paste = ("paste-buffer", "-d", "-s", keys, *buffer, "-t", self._target)
        return ["set-buffer", *buffer, "\n", ";", *paste]

    def _capture(self, format: str) -> tuple[list[str], str]:
        # By itself, `display-message` would answer for another pane if this one is missing.
        capture = ("capture-pane", "-p", "-e", "-t", self._target)
        output = self._run(*capture, ";", "display-message", "-p", "-t", self._target, format)
        *lines, answer = output.removesuffix("\n").split("\n")
        return lines, answer

    def _run(self, *words: str, stdin: str = "") -> str:
        import subprocess

        try:
            done = subprocess.run(
                ["tmux", "-u", *words],
                input=stdin.encode(),
                env=self._env,
                capture_output=True,
                timeout=TMUX_TIMEOUT_S,
            )
        except FileNotFoundError:
            raise TerminalError("tmux was not found: install it, or add it to PATH") from None
        except subprocess.TimeoutExpired:
            raise TerminalError(f"tmux did not answer in {TMUX_TIMEOUT_S} s") from None
        except ValueError:
            raise TerminalError("a pane's name can't hold a NUL character") from None
        if done.returncode:
            raise TerminalError(f"tmux says: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="replace")
