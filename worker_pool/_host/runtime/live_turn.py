"""A turn that is still open: its text and steps so far, and the callers who wait for its end."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from itertools import islice

from worker_pool._errors import PoolError
from worker_pool._ipc.protocol import MAX_STEPS, Compact, Prompt, Streamed, ToolStep, TurnResult
from worker_pool._records import replace
from worker_pool._results import Outcome, PlanItem, Progress, ProgressKind, Reply, Step
from worker_pool._store.steps import to_step
from worker_pool._store.turns import OpenTurn
from worker_pool._tasks import Changes
from worker_pool._traces import TurnTrace

MAX_UNREAD = 1000
"""A reader that falls further behind gets a `reset` and the whole text so far instead."""
MAX_STREAMED_CHARS = 16_000_000
"""Text beyond this length is not streamed, and comes with the turn's end."""
RESET = Progress(kind=ProgressKind.RESET)


class LiveTurn:
    def __init__(self, turn: OpenTurn, trace: TurnTrace | None = None) -> None:
        self.trace = trace
        self.number, self.id, self.key = turn.number, turn.id, turn.prompt.key
        self.metadata_json, self.dispatched_at = turn.metadata_json, turn.dispatched_at
        self.prompt, self.not_before = turn.prompt, turn.not_before
        self.schema_json, self.deliver = turn.schema_json, turn.deliver
        self.prepared_message: Prompt | Compact | None = None
        """The message for the worker, from its mark as dispatched until it is sent."""
        self.abandoned = False
        """The pool closed before the turn ended, so only a later pool knows its outcome."""
        self._reply: Reply | None = None
        self._text: list[str] = []
        self._chars = 0
        self._steps: dict[str, tuple[str, ToolStep]] = {}
        """The tool's name and the state of each of the newest steps, by the step's id."""
        self._plan: list[Progress] = []
        self._recent: deque[Progress] = deque(maxlen=MAX_UNREAD)
        self._count = 0
        self._streamed, self._ended = Changes(), Changes()
        self._has_reader = False
        self._start_stream: Callable[[], None] | None = None

    def on_first_reader(self, start_stream: Callable[[], None]) -> None:
        """Call `start_stream` when the stream gets its first reader, or now if it has one."""
        self._start_stream = start_stream
        if self._has_reader:
            start_stream()

    @property
    def steps(self) -> list[Step]:
        return [to_step(step) for _, step in self._steps.values()]

    @property
    def running_step(self) -> Step | None:
        running = (step for _, step in self._steps.values() if step.status == "running")
        return next(map(to_step, running), None)

    def take(self, event: Streamed) -> None:
        kind = ProgressKind(event.kind)
        if step := event.step:
            tool, _ = self._steps.get(step.id, (event.text, None))
            self._steps[step.id] = tool, step
            if len(self._steps) > MAX_STEPS:
                _, oldest = self._steps.pop(next(iter(self._steps)))
                if self.trace:
                    self.trace.add_step(to_step(oldest))
            self._add(Progress(kind=kind, text=event.text, step=to_step(step)))
        elif kind is ProgressKind.PLAN:
            plan = tuple(PlanItem(text=text, status=status) for text, status in event.plan)
            self._plan = [Progress(kind=kind, plan=plan)]
            self._add(*self._plan)
        else:
            self.progress(kind, event.text)

    def end_steps(self, result: TurnResult) -> TurnResult:
        """Return the result with the turn's steps, of which none is running any more.

        A result that no worker gave has no steps, so those that were streamed stand.
        """
        has_finished = result.outcome in (Outcome.REPLIED, Outcome.SILENT)
        status, at = "done" if has_finished else "failed", result.ended_time or time.time()
        steps = [
            replace(step, status=status, ended_time=at) if step.status == "running" else step
            for step in result.steps or [step for _, step in self._steps.values()]
        ]
        for step in steps:
            if step != self._steps.get(step.id, ("", None))[1]:
                self._add(Progress(kind=ProgressKind.STEP, step=to_step(step)))
        self._steps = {step.id: ("", step) for step in steps}
        return replace(result, steps=steps)

    def progress(self, kind: ProgressKind, text: str = "") -> None:
        if kind is ProgressKind.TEXT and (not text or self._chars >= MAX_STREAMED_CHARS):
            return
        if kind is not ProgressKind.RESET or self._text:
            self._add(Progress(kind=kind, text=text))

    def end(self, reply: Reply) -> None:
        """End the stream so that its readers hold exactly the reply's text, if there is any."""
        so_far = "".join(self._text)
        if reply.text and not reply.text.startswith(so_far):
            self._add(RESET)
        if rest := reply.text[self._chars :]:
            self._add(Progress(kind=ProgressKind.TEXT, text=rest))
        self._reply = reply
        self._streamed.notify()
        self._ended.notify()

    @property
    def has_ended(self) -> bool:
        return self._reply is not None

    def abandon(self, error: PoolError) -> None:
        self.abandoned = True
        if self.trace:
            self.trace.leave()
        self._streamed.fail(error)
        self._ended.fail(error)

    async def reply(self) -> Reply:
        await self._ended.until(lambda: self._reply)
        assert self._reply
        return self._reply

    async def stream(self) -> AsyncIterator[Progress]:
        if self._start_stream and not (self._has_reader or self._reply):
            self._start_stream()
        self._has_reader = True
        seen, unread = self._count, self._text_so_far() + self._work_so_far()
        while True:
            for progress in unread:
                yield progress
            await self._wait_for_more_than(seen)
            behind, seen = self._count - seen, self._count
            if not behind:
                return
            if behind > MAX_UNREAD:
                unread = [RESET, *self._text_so_far(), *self._work_so_far()]
            else:
                unread = list(islice(reversed(self._recent), behind))[::-1]

    async def _wait_for_more_than(self, seen: int) -> None:
        await self._streamed.until(lambda: self._count > seen or self._reply)

    def _text_so_far(self) -> list[Progress]:
        return [Progress(kind=ProgressKind.TEXT, text="".join(self._text))] if self._chars else []

    def _work_so_far(self) -> list[Progress]:
        steps = [
            Progress(kind=ProgressKind.TOOL, text=tool, step=to_step(step))
            if step.status == "running"
            else Progress(kind=ProgressKind.STEP, step=to_step(step))
            for tool, step in self._steps.values()
        ]
        return [] if self._reply else steps + self._plan

    def _add(self, progress: Progress) -> None:
        if progress.kind is ProgressKind.RESET:
            self._text, self._chars = [], 0
        elif progress.kind is ProgressKind.TEXT:
            self._text.append(progress.text)
            self._chars += len(progress.text)
        self._recent.append(progress)
        self._count += 1
        self._streamed.notify()
