"""Enters one prompt in four checked steps: wait, paste, press Enter, and find its row."""

import time
from typing import Any

from worker_pool._ipc.protocol import Bookmark, Prompt, TurnResult
from worker_pool._records import record
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.notes import bookmark_from_note, bookmark_to_note
from worker_pool._worker.terminal.claude_ui import ClaudeUi
from worker_pool._worker.terminal.reader import ChatTurnReader, PastedPrompt
from worker_pool._worker.terminal.text import Fingerprint, escape_prompt

EFFECT_TIMEOUT_S = 15
"""How long a paste may take to show on the screen, and then its row in the transcript."""
ESCAPE_EVERY_S = 2
"""Escape is repeated, since one may only close a menu. Two in quick succession would open one."""
FAST_POLL_S, TURN_POLL_S, SLOW_POLL_S = 0.02, 0.1, 0.5


@record
class PasteNote:
    """What the next worker needs to find a prompt. It goes in the lock file before the paste."""

    pasted: PastedPrompt
    bookmark: Bookmark

    def note(self, lock: SessionLock) -> None:
        # These keys are a stored format, which workers of other releases read and write.
        key, paste_time = self.pasted.key, self.pasted.paste_time
        pasted = {"key": key, "likeness": vars(self.pasted.fingerprint), "paste_time": paste_time}
        lock.note(
            pasted={"sought": pasted, "bookmark": bookmark_to_note(self.bookmark)}, ending=None
        )

    @classmethod
    def from_notes(cls, noted: dict[str, Any]) -> "PasteNote":
        stored = noted["sought"]
        fingerprint = Fingerprint(**stored["likeness"])
        pasted = PastedPrompt(stored["key"], fingerprint, stored["paste_time"])
        return cls(pasted, bookmark_from_note(noted["bookmark"]))


def failure(code: str, message: str) -> TurnResult:
    return TurnResult("failed", error_code=code, error_message=message)


class PromptEntry:
    def __init__(
        self, ui: ClaudeUi, lock: SessionLock, timeout_s: float, prompt: Prompt | PastedPrompt
    ) -> None:
        """A `PastedPrompt` is one that an earlier worker entered, so it is only followed."""
        self.key = prompt.key
        self.pasted = prompt if isinstance(prompt, PastedPrompt) else None
        """This is None until the prompt is pasted."""
        self.entered = self.pasted is not None
        self.interrupting = False
        self._ui, self._lock, self._timeout_s = ui, lock, timeout_s
        self._text = escape_prompt(prompt.text) if isinstance(prompt, Prompt) else ""
        self._since = time.monotonic()
        self._escape_at = 0.0

    @property
    def pause_s(self) -> float:
        """The time until the next step. It grows, because each look at the screen runs tmux."""
        if self.entered or not self._ui.ready:
            return TURN_POLL_S
        return min(FAST_POLL_S + (time.monotonic() - self._since) / 4, SLOW_POLL_S)

    def advance(self, reader: ChatTurnReader) -> TurnResult | None:
        """Take the next step if that is safe. Return a result if the prompt can go no further."""
        if self._ui.state == "busy":  # A wait behind a turn or a hook has no time limit here.
            self._since = time.monotonic()
        if self.entered:
            return self._follow()
        if self.interrupting:
            return TurnResult("interrupted")
        return self._enter(self.pasted, reader) if self.pasted else self._paste(reader)

    def _paste(self, reader: ChatTurnReader) -> TurnResult | None:
        if not self._text:
            return failure("start_failed", "the prompt has only characters that don't show")
        box = self._ui.box() if self._ui.ready and not reader.open_turn else None
        if box == "":
            self.pasted = PastedPrompt(self.key, Fingerprint.of(self._text), time.time())
            PasteNote(self.pasted, reader.bookmark).note(self._lock)
            self._ui.paste(self._text)
            self._since = time.monotonic()
        elif self._waited(self._timeout_s):
            obstacle = "held half-typed text" if box else "showed a dialog, or took no keys,"
            return failure(
                "start_failed",
                f"the prompt was not pasted: the terminal still {obstacle}"
                f" after start_timeout_s ({self._timeout_s} s)",
            )
        return None

    def _enter(self, pasted: PastedPrompt, reader: ChatTurnReader) -> TurnResult | None:
        if pasted.fingerprint.fills(self._ui.box() or ""):
            self._lock.note(written=self.key)
            self.entered, reader.pasted = True, pasted
            self._ui.press_enter()
            self._since = time.monotonic()
        elif self._waited(EFFECT_TIMEOUT_S):
            cause = "the input box did not show it as it was pasted"
            return failure("start_failed", f"the prompt was not entered: {cause}")
        return None

    def _follow(self) -> TurnResult | None:
        assert self.pasted
        if self.pasted.turn is None:
            if refusal := self.pasted.refusal:
                return failure(refusal.code, refusal.message)
            if self._waited(EFFECT_TIMEOUT_S):
                cause = "the terminal swallowed the Enter, or a hook refused it"
                return failure("timeout", f"the prompt never showed in the transcript: {cause}")
        elif self.interrupting and not self._ui.ready and time.monotonic() >= self._escape_at:
            self._ui.press_escape()
            self._escape_at = time.monotonic() + ESCAPE_EVERY_S
        return None

    def _waited(self, limit_s: float) -> bool:
        return time.monotonic() >= self._since + min(limit_s, self._timeout_s)
