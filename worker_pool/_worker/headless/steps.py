"""Keeps the newest steps of the running turn, and its plan, for the result and for a new host."""

import time

from worker_pool._ipc.protocol import MAX_STEPS, Streamed, ToolStep
from worker_pool._records import replace


class TurnSteps:
    """Drivers report what has changed, and the host always gets a step whole."""

    def __init__(self, host_tools: dict[str, str]) -> None:
        self.events: dict[str | None, Streamed] = {}
        """The last event of each step by its id, oldest step first. The plan's is under None."""
        self._refused: set[str] = set()
        self._host_tools = host_tools

    def take(self, event: Streamed) -> Streamed | None:
        """Return the event for the host, or None if there is no news."""
        if (change := event.step) is None:
            self.events[None] = event
            return event
        if last := self.events.get(change.id):
            return self._change(last, event)
        if event.kind == "tool":
            step = self._retitled(replace(change, started_time=time.time()))
            self.events[change.id] = replace(event, step=step)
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
        step = self._retitled(
            replace(old, kind=kind, title=change.title or old.title, status=status)
        )
        if old.status != "running" or step == old:
            return None
        if status == "running":
            self.events[old.id] = replace(last, step=step)
            return Streamed("step", step=step)
        self.events[old.id] = Streamed("step", step=replace(step, ended_time=time.time()))
        return self.events[old.id]

    def _retitled(self, step: ToolStep) -> ToolStep:
        """Call a host tool by the name that the host gave it, as its request for approval does."""
        name = self._host_tools.get(step.title) if step.kind == "other" else None
        return replace(step, title=name) if name else step
