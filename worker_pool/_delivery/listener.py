"""Waits until a sink has a listener, and judges when waiting for one has become pointless."""

import asyncio
import logging
import time
from collections.abc import Callable

from worker_pool._delivery.sink import Sink, implements
from worker_pool._tasks import Changes, bounded

log = logging.getLogger("worker_pool")

ABSENT_AFTER_S = 1
"""A client that is between two polls is back sooner than this."""
PAUSE_S = 0.05
"""The pause after a `NoListener`, in case `wait_for_listener` wrongly returns at once."""


async def wait_for_listener(sink: Sink) -> None:
    """A sink whose wait fails is offered its items all the same."""
    try:
        await bounded(sink.wait_for_listener, None)
    except Exception as error:
        log.warning("the sink's wait_for_listener failed with %s", type(error).__name__)


class ListenerWait:
    """One session's wait for a listener. It calls `on_change` whenever `absent` changes."""

    def __init__(self, changes: Changes, on_change: Callable[[], None]) -> None:
        self.absent = False
        """True if nobody has taken the next item for so long that a close should not wait."""
        self._changes, self._on_change = changes, on_change
        self._since: float | None = None
        self._was_refused = False

    @property
    def absent_for_all(self) -> bool:
        """True if the sink has no listener at all, and has not only refused this session."""
        return self.absent and not self._was_refused

    def is_needed(self, sink: Sink) -> bool:
        return self._was_refused or implements(sink, "wait_for_listener")

    def refused(self) -> None:
        """Note that the sink raised `NoListener`."""
        self._was_refused = True

    def reset(self) -> None:
        """Begin anew, as the sink has given an answer for the item, or no item is left."""
        self._since, self._was_refused = None, False
        self._set_absent(False)

    async def wait(self, sink: Sink, give_up: Callable[[], bool]) -> bool:
        """Return True when there is a listener, or False as soon as `give_up` holds."""
        self._since = self._since or time.monotonic()
        delay_s = self._since + ABSENT_AFTER_S - time.monotonic()
        timer = asyncio.get_running_loop().call_later(delay_s, self._set_absent, True)
        listening = asyncio.create_task(self._ask(sink))
        listening.add_done_callback(lambda _: self._changes.notify())
        try:
            await self._changes.until(lambda: listening.done() or give_up())
        finally:
            timer.cancel()
            found = not listening.cancel()
        if found and not self._was_refused:
            self.reset()  # After a refusal, only an answer shows that somebody is there.
        return found

    async def _ask(self, sink: Sink) -> None:
        if self._was_refused:
            await asyncio.sleep(
                PAUSE_S if implements(sink, "wait_for_listener") else ABSENT_AFTER_S
            )
        await wait_for_listener(sink)

    def _set_absent(self, absent: bool) -> None:
        if absent != self.absent:
            self.absent = absent
            self._on_change()
