"""Keeps the newest steps of the running turn, and its plan, for the result and for a new host."""

import time

from worker_pool._ipc.protocol import MAX_STEPS, Streamed
from worker_pool._records import replace


class TurnSteps:
    """Drivers report what has changed, and the host always gets a step whole."""

    def __init__(self) -> None:
        self.events: dict[str | None, Streamed] = {}
        """The last event of each step by its id, oldest step first. The plan's is under None."""
        self._refused: set[str] = set()

    def take(self, event: Streamed) -> Streamed | None:
        """Return the event for the host, or None if there is no news."""
        if (change := event.step) is None:
            self.events[None] = event
            return event
        if last := self.events.get(change.id):
            return self._change(last, event)
        if event.kind == "tool":
            self.events[change.id] = replace(event, step=replace(change, started_time=time.time()))
            if len(self.events) - (None in self.events) > MAX_STEPS:
                del self.events[next(id for id in self.events if id is not None)]
        elif change.status == "denied":
            # The request named no call, so it was for a running one that will now fail.
            self._refused = {id for id, one in self.events.items() if id and one.kind == "tool"}
        return self.events.get(change.id)

    def _change(self, last: Streamed, event: Streamed) -> Streamed | None:
        old, change = last.step, event.step
        assert old and change
        kind = old.kind if change.kind == "other" else change.kind
        was_refused = change.status == "failed" and old.id in self._refused
        status = "denied" if was_refused else change.status
        step = replace(old, kind=kind, title=change.title or old.title, status=status)
        if old.status != "running" or step == old:
            return None
        if status == "running":
            self.events[old.id] = replace(last, step=step)
            return Streamed("step", step=step)
        self.events[old.id] = Streamed("step", step=replace(step, ended_time=time.time()))
        return self.events[old.id]
