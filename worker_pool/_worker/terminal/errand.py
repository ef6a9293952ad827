"""One prompt's way into the terminal: held, pasted, entered, confirmed. Each step is checked."""

import time
from dataclasses import dataclass
from typing import Any

from worker_pool._ipc.protocol import Bookmark, Prompt, TurnResult
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.terminal.claude import Claude
from worker_pool._worker.terminal.reader import Reader, Sought
from worker_pool._worker.terminal.text import Likeness, harmless

EFFECT_PATIENCE_S = 15
"""For a paste to show on the screen, and then for its row to show in the transcript."""
ESCAPE_EVERY_S = 2
"""One may only close a menu, and two in quick succession open one."""
FAST_POLL_S, TURN_POLL_S, SLOW_POLL_S = 0.02, 0.1, 0.5


@dataclass(frozen=True)
class Pasted:
    """What the next worker needs in order to find a prompt. Noted before the paste."""

    sought: Sought
    bookmark: Bookmark

    def note(self, lock: SessionLock) -> None:
        sought = vars(self.sought) | {"likeness": vars(self.sought.likeness)}
        lock.note(pasted={"sought": sought, "bookmark": vars(self.bookmark)}, ending=None)

    @classmethod
    def from_notes(cls, noted: dict[str, Any]) -> "Pasted":
        sought = noted["sought"] | {"likeness": Likeness(**noted["sought"]["likeness"])}
        return cls(Sought(**sought), Bookmark(**noted["bookmark"]))


def failure(code: str, message: str) -> TurnResult:
    return TurnResult("failed", error_code=code, error_message=message)


class Errand:
    def __init__(
        self, claude: Claude, lock: SessionLock, patience_s: float, what: Prompt | Sought
    ) -> None:
        """Given a `Sought`, it takes up a prompt that an earlier worker entered."""
        self.key = what.key
        self.sought = what if isinstance(what, Sought) else None
        """Set once it is pasted."""
        self.entered = self.sought is not None
        self.interrupting = False
        self._claude, self._lock, self._patience_s = claude, lock, patience_s
        self._text = harmless(what.text) if isinstance(what, Prompt) else ""
        self._since = time.monotonic()
        self._escape_at = 0.0

    @property
    def pause_s(self) -> float:
        """Each look at the screen runs tmux, so the longer the wait, the fewer of them."""
        if self.entered or not self._claude.ready:
            return TURN_POLL_S
        return min(FAST_POLL_S + (time.monotonic() - self._since) / 4, SLOW_POLL_S)

    def advance(self, reader: Reader) -> TurnResult | None:
        """Take the next step, if it is safe. Gives an ending that the transcript never will."""
        if self._claude.state == "busy":  # Waiting behind a turn, or for a hook, is no fault.
            self._since = time.monotonic()
        if self.entered:
            return self._follow()
        if self.interrupting:
            return TurnResult("interrupted")
        return self._enter(self.sought, reader) if self.sought else self._paste(reader)

    def _paste(self, reader: Reader) -> TurnResult | None:
        if not self._text:
            return failure("start_failed", "the prompt has only characters that don't show")
        box = self._claude.box() if self._claude.ready and not reader.open_turn else None
        if box == "":
            self.sought = Sought(self.key, Likeness.of(self._text), time.time())
            Pasted(self.sought, reader.bookmark).note(self._lock)
            self._claude.paste(self._text)
            self._since = time.monotonic()
        elif self._waited(self._patience_s):
            obstacle = "held half-typed text" if box else "showed a dialog, or took no keys,"
            return failure(
                "start_failed",
                f"the prompt was not pasted: the terminal still {obstacle}"
                f" after start_timeout_s ({self._patience_s} s)",
            )
        return None

    def _enter(self, sought: Sought, reader: Reader) -> TurnResult | None:
        if sought.likeness.fills(self._claude.box() or ""):
            self._lock.note(written=self.key)
            self.entered, reader.sought = True, sought
            self._claude.press_enter()
            self._since = time.monotonic()
        elif self._waited(EFFECT_PATIENCE_S):
            cause = "the input box did not show it as it was pasted"
            return failure("start_failed", f"the prompt was not entered: {cause}")
        return None

    def _follow(self) -> TurnResult | None:
        assert self.sought
        if self.sought.turn is None:
            if self._waited(EFFECT_PATIENCE_S):
                cause = "the terminal swallowed the Enter, or a hook refused it"
                return failure("timeout", f"the prompt never showed in the transcript: {cause}")
        elif self.interrupting and not self._claude.ready and time.monotonic() >= self._escape_at:
            self._claude.press_escape()
            self._escape_at = time.monotonic() + ESCAPE_EVERY_S
        return None

    def _waited(self, most_s: float) -> bool:
        return time.monotonic() >= self._since + min(most_s, self._patience_s)
