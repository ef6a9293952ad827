"""Captures the screen of one tmux pane, and writes to the program in it."""

import os

TMUX_TIMEOUT_S = 5
RELATIVE = tuple("+-!~{.:")
"""To tmux, a name with one of these prefixes means a pane near whichever was last used."""


class TerminalError(Exception):
    """The pane can't be used, and the message says why."""


class Pane:
    """`env` picks the server, as it does for the `tmux` command."""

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
        buffer = ("-b", f"worker-pool-{os.getpid()}")
        paste = ("paste-buffer", "-d", "-r", *buffer, "-t", self._target)
        self._run("load-buffer", *buffer, "-", ";", *paste, stdin=text)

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
