"""Sends the host a turn's steps, and its text if it has a reader. It keeps both for the next."""

import time
from collections import deque
from collections.abc import Iterable

from bridge.turns import well_formed
from worker_pool._ipc.protocol import Aside, Streamed, ToolStep
from worker_pool._worker.drivers.steps import host_tools_by_title
from worker_pool._worker.headless.steps import TurnSteps
from worker_pool._worker.host_link import HostLink

MAX_HELD_CHARS = 16_000
"""Longer text goes to the host even with no reader."""
MAX_KEPT_CHARS = 200_000
"""The next host gets this much of the text so far. The rest of a longer one comes with its end."""
MAX_KEPT_ASIDES = 100
MAX_BACKLOG_BYTES = 1024 * 1024


class TurnStream:
    def __init__(self, host: HostLink, tool_names: Iterable[str]) -> None:
        self.waits_until = 0.0
        """The monotonic end of a wait that the last event has announced."""
        self._host = host
        self._key: str | None = None
        self._wanted_key: str | None = None
        self._is_dropped = self._was_reset = False
        self._text = ""
        """The text that the host has not been sent."""
        self._kept = ""
        self._chars = 0
        """The length of the text so far, of which `_kept` has the beginning."""
        self._host_tools = host_tools_by_title(tool_names)
        self._steps = TurnSteps(self._host_tools)
        self._retry: Streamed | None = None
        self.asides: deque[Aside] = deque(maxlen=MAX_KEPT_ASIDES)
        """The running turn's latest. The model may wait for an answer to one that met no host."""

    @property
    def steps(self) -> list[ToolStep]:
        return [event.step for event in self._steps.events.values() if event.step]

    def begin(self, key: str) -> None:
        self._key, self.waits_until = key, 0

    def want(self, key: str) -> None:
        """Send this turn's text from now on. The turn may be yet to begin."""
        self._wanted_key = key
        if key == self._key:
            self._send_held()

    def begin_again(self) -> None:
        """Hold all that is kept for a new host, which has been sent nothing."""
        self._wanted_key, self._was_reset, self._is_dropped = None, False, False
        self._text = self._kept
        if self._chars > len(self._text):
            self._send_held()
            self._is_dropped = True
        for event in self._steps.events.values():
            self._send_work(event)
        if self._retry:
            self._send(self._retry)
        for aside in self.asides:
            self._host.send(aside)

    def end(self, *, has_reply: bool) -> None:
        """The host completes a stream from the reply. With no reply, it needs the text so far."""
        if not has_reply:
            self._send_held()
        self._key, self._is_dropped, self._steps = None, False, TurnSteps(self._host_tools)
        self._clear()
        self._forget()

    def add(self, event: Streamed) -> None:
        is_work = event.kind in ("tool", "step", "plan")
        if event.kind not in ("step", "plan"):
            self.waits_until = time.monotonic() + event.wait_s
        if event.kind == "retry":
            # The host logs a retry and shows it in `delayed_by`, so it always hears of one.
            self._send_held()
            self._retry = Streamed("retry", well_formed(event.text))
            self._send(self._retry)
            return
        if self._key is not None and not is_work:
            self._hold(event)
        elif self._key is not None and (news := self._steps.take(event)):
            self._send_work(news)
        if self._retry and event.kind != "reset":
            self._retry = None
            self._send(Streamed("text"))  # This tells the host that the retry is over.
        if self._key == self._wanted_key or len(self._text) > MAX_HELD_CHARS:
            self._send_held()

    def _send_work(self, event: Streamed) -> None:
        """Send a step or the plan, after the text before it. The result mends what is left out."""
        self._send_held()
        if self._host.backlog_bytes <= MAX_BACKLOG_BYTES:
            self._host.send(event)

    def _send_held(self) -> None:
        if self._was_reset:
            self._send(Streamed("reset"))
        if self._text:
            self._send(Streamed("text", well_formed(self._text)))
        self._clear()

    def _hold(self, event: Streamed) -> None:
        if event.kind == "text":
            self._text += event.text
            self._kept += event.text[: MAX_KEPT_CHARS - len(self._kept)]
            self._chars += len(event.text)
        else:
            self._clear()
            self._forget()
            self._was_reset = True

    def _forget(self) -> None:
        self._kept, self._chars = "", 0

    def _clear(self) -> None:
        self._was_reset, self._text = False, ""

    def _send(self, event: Streamed) -> None:
        # The host mends a stream at its end, so what the host is too slow for can be left out.
        self._is_dropped |= self._host.backlog_bytes > MAX_BACKLOG_BYTES
        if not self._is_dropped:
            self._host.send(event)
