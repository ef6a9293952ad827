"""Sends a turn's steps to the host if it has a reader, and keeps the text so far for the next."""

import time
from collections import deque

from bridge.turns import well_formed
from worker_pool._ipc.protocol import Aside, Streamed
from worker_pool._worker.host_link import HostLink

MAX_HELD_CHARS = 16_000
"""Longer text goes to the host even with no reader."""
MAX_KEPT_CHARS = 200_000
"""The next host gets this much of the text so far. The rest of a longer one comes with its end."""
MAX_KEPT_ASIDES = 100
MAX_BACKLOG_BYTES = 1024 * 1024


class TurnStream:
    def __init__(self, host: HostLink) -> None:
        self.waits_until = 0.0
        """The monotonic end of a wait that the last step has announced."""
        self._host = host
        self._key: str | None = None
        self._wanted_key: str | None = None
        self._is_dropped = self._was_reset = False
        self._text = ""
        self._tool: str | None = None
        """These two are the steps that the host has not been sent."""
        self._kept = ""
        self._chars = 0
        """The length of the text so far, of which `_kept` has the beginning."""
        self._kept_tool: str | None = None
        self._retry: Streamed | None = None
        self.asides: deque[Aside] = deque(maxlen=MAX_KEPT_ASIDES)
        """The running turn's latest. The model may wait for an answer to one that met no host."""

    def begin(self, key: str) -> None:
        self._key, self.waits_until = key, 0

    def want(self, key: str) -> None:
        """Send this turn's steps from now on. The turn may be yet to begin."""
        self._wanted_key = key
        if key == self._key:
            self._send_held()

    def begin_again(self) -> None:
        """Hold all that is kept for a new host, which has been sent nothing."""
        self._wanted_key, self._was_reset, self._is_dropped = None, False, False
        self._text, self._tool = self._kept, self._kept_tool
        if self._chars > len(self._text):
            self._send_held()
            self._is_dropped = True
        if self._retry:
            self._send(self._retry)
        for aside in self.asides:
            self._host.send(aside)

    def end(self, *, has_reply: bool) -> None:
        """The host completes a stream from the reply. With no reply, it needs the text so far."""
        if not has_reply:
            self._send_held()
        self._key, self._is_dropped = None, False
        self._clear()
        self._forget()

    def add(self, step: Streamed) -> None:
        self.waits_until = time.monotonic() + step.wait_s
        if step.kind == "retry":
            # The host logs a retry and shows it in `delayed_by`, so it always hears of one.
            self._send_held()
            self._retry = Streamed("retry", well_formed(step.text))
            self._send(self._retry)
            return
        if self._key is not None:
            self._hold(step)
        if self._retry and step.kind != "reset":
            self._retry = None
            self._send(Streamed("text"))  # This tells the host that the retry is over.
        if self._key == self._wanted_key or len(self._text) > MAX_HELD_CHARS:
            self._send_held()

    def _send_held(self) -> None:
        if self._was_reset:
            self._send(Streamed("reset"))
        if self._text:
            self._send(Streamed("text", well_formed(self._text)))
        if self._tool is not None:
            self._send(Streamed("tool", well_formed(self._tool)))
        self._clear()

    def _hold(self, step: Streamed) -> None:
        if step.kind == "text":
            self._text, self._tool = self._text + step.text, None
            self._kept += step.text[: MAX_KEPT_CHARS - len(self._kept)]
            self._chars += len(step.text)
        elif step.kind == "tool":
            self._tool = step.text
        else:
            self._clear()
            self._forget()
            self._was_reset = True
        self._kept_tool = self._tool

    def _forget(self) -> None:
        self._kept, self._chars, self._kept_tool = "", 0, None

    def _clear(self) -> None:
        self._was_reset, self._text, self._tool = False, "", None

    def _send(self, step: Streamed) -> None:
        # The host mends a stream at its end, so what the host is too slow for can be left out.
        self._is_dropped |= self._host.backlog_bytes > MAX_BACKLOG_BYTES
        if not self._is_dropped:
            self._host.send(step)
