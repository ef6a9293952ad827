"""Runs one session's machine: feeds it events and the time, and lets callers wait on it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from worker_pool._agents import Agent
from worker_pool._core import inputs
from worker_pool._core.machine import Machine
from worker_pool._core.status import Request, Status
from worker_pool._core.suspend import decide
from worker_pool._delivery.sender import OutboxSender
from worker_pool._delivery.typing import TypingIndicator
from worker_pool._errors import PoolClosed, StartFailed, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime.effect_runner import EffectRunner
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.record import Record
from worker_pool._ipc.protocol import ApprovalAsked, ApprovalWithdrawn, Log, Streamed
from worker_pool._results import (
    ErrorCode,
    ProgressKind,
    Retirement,
    State,
    SuspendOutcome,
    SuspendResult,
)
from worker_pool._store import sessions
from worker_pool._store.sessions import SessionRow
from worker_pool._store.turns import OpenTurn
from worker_pool._tasks import Changes

log = logging.getLogger("worker_pool")

LOOK_AGAIN_S = 0.05


def fill_from_row(status: Status, row: SessionRow | None, agents: Mapping[str, Agent]) -> Status:
    """Fill in the facts that the store holds of a session with no worker."""
    agent = agents.get(row.agent) if row else None
    status.active = bool(row and not row.closed)
    status.adopted = bool(row and row.pane is not None)
    status.resumable = agent is None or agent.resumable
    status.generation = row.generation if row else 0
    return status


class Runner:
    """`on_change` is called whenever the session may have come to rest, or changed its seat."""

    def __init__(
        self,
        context: PoolContext,
        id: str,
        *,
        on_change: Callable[["Runner"], None],
        crowded_since: Callable[[], float | None],
    ) -> None:
        self.id = id
        self.status = Status()
        self.record = Record(context, self._changed)
        self.sender = OutboxSender(context.sink_client, id, self._changed)
        self.performer = EffectRunner(
            context,
            self.record,
            self.sender,
            hear=self._hear,
            on_settled=lambda: self.handle(inputs.Settled(crowded_since())),
            on_done=self._changed,
        )
        self.claimed_at: datetime | None = None
        self.deleting = False
        self._context, self._on_change = context, on_change
        self._machine = Machine(self.status, context.limits)
        self._typing = TypingIndicator(context.sink_client, self.record.activity)
        self._changes = Changes()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at: float | None = None
        self._abandoned = False

    @property
    def caught_up(self) -> bool:
        return self.performer.done == self.performer.asked

    @property
    def current_turn(self) -> LiveTurn | None:
        return self.record.turns.get(self.status.running.key) if self.status.running else None

    def set_row(self, row: SessionRow | None) -> None:
        """Only while it has no worker."""
        self.record.stored = row
        self.performer.retired = fill_from_row(self.status, row, self._context.agents).generation

    def reopen(self, turns: list[OpenTurn]) -> None:
        """Take up what an earlier pool left."""
        self.record.turns = {turn.key: LiveTurn(turn) for turn in turns}
        dispatched = next((turn.key for turn in turns if turn.dispatched_at), None)
        queued = [turn.key for turn in turns if turn.key != dispatched]
        if dispatched or self.record.row.live:
            self.performer.retired -= 1
        self.sender.wake(self.record.row.number)
        self.handle(inputs.Reopened(queued, dispatched, self.record.row.live))

    def handle(self, event: inputs.Event) -> None:
        if self._abandoned:
            return
        self.performer.take(self._machine.handle(event, time.monotonic()))
        claimed = self.status.worker and self.status.worker.claim
        self.claimed_at = (self.claimed_at or datetime.now(UTC)) if claimed else None
        self._set_timer(self._machine.next_tick_at())
        self._show_typing()
        self._changed()

    async def until(self, condition: Callable[[], object]) -> None:
        """Raises if that depends on a write which the store refuses."""
        await self._changes.until(lambda: condition() or self.record.stalled)
        if not condition():
            raise StoreError(str(self.record.stalled))

    async def catch_up(self) -> None:
        """Wait for the effects of all events so far."""
        asked = self.performer.asked
        await self.until(lambda: self.performer.done >= asked)

    async def suspend(self, request: Request, *, dry_run: bool = False) -> SuspendResult:
        outcome, performer = decide(self.status, request), self.performer
        generation, refusals = self.status.generation, performer.refusals
        if not dry_run:
            self.handle(inputs.SuspendAsked(request))
        if dry_run or outcome is not SuspendOutcome.SUSPENDED:
            return SuspendResult(session_id=self.id, outcome=outcome)
        await self.until(lambda: performer.retired >= generation or performer.refusals > refusals)
        if performer.retired < generation:
            return SuspendResult(session_id=self.id, outcome=SuspendOutcome.DEFERRED)
        retirement = self.record.row.retirement
        return SuspendResult(session_id=self.id, outcome=outcome, retirement=retirement)

    async def wait_dormant(self) -> Retirement | None:
        generation = self.status.generation
        await self._changes.until(lambda: self.performer.retired >= generation)
        return self.record.stored.retirement if self.record.stored else None

    async def wake(self) -> None:
        status, earlier_failure = self.status, self.performer.wake_failure
        if status.active and not status.closing:
            self.handle(inputs.Woken())
            await self.until(lambda: not status.woken)
            await self.catch_up()
        if status.closing is ErrorCode.SHUTDOWN:
            raise PoolClosed("the pool closed first")
        if (failure := self.performer.wake_failure) and failure is not earlier_failure:
            raise StartFailed(failure.message)
        if status.closing or not status.active:
            raise StartFailed("the session was closed")

    @asynccontextmanager
    async def transferring(self, route: str) -> AsyncIterator[None]:
        self.performer.next_route = route
        self.handle(inputs.Transferring(True))
        try:
            async with self.sender.paused():
                yield
                await self._context.tasks.finish(self.record.change(sessions.set_route, route))
        finally:
            self.performer.next_route = None
            self.handle(inputs.Transferring(False))

    def abandon(self) -> None:
        """The pool is closing, and the next one takes over from what is on disk."""
        self._abandoned = True
        self._set_timer(None)
        self.sender.abandon()
        self._changes.fail(PoolClosed("the pool closed first"))
        for turn in self.record.turns.values():
            turn.abandon(PoolClosed("the pool closed first: its next open goes on with this turn"))

    def _hear(self, generation: int, what: inputs.Heard) -> None:
        approvals, turn = self.performer.approvals, self.current_turn
        match what:
            case Streamed(kind, text):
                if turn:
                    turn.progress(ProgressKind(kind), text)
            case Log(text):
                log.warning("session %r: %s", self.id, text)
            case ApprovalAsked():
                approvals.ask(what, self.record.activity(turn.key if turn else None))
                if self.status.worker and self.status.worker.stop:  # It crossed an interrupt.
                    approvals.deny_all()
            case ApprovalWithdrawn(id):
                approvals.withdraw(id)
            case _:
                if isinstance(what, inputs.Gone):
                    approvals.deny_all()
                self.handle(inputs.WorkerInput(generation, what))

    def _show_typing(self) -> None:
        status, turn = self.status, self.current_turn
        working = status.state is State.WORKING and status.in_turn and not status.transferring
        self._typing.show((turn.key if turn else "") if working else None)

    def _set_timer(self, at: float | None) -> None:
        if at == self._timer_at:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, at
        if at is not None:
            self._timer = asyncio.get_running_loop().call_later(at - time.monotonic(), self._tick)

    def _tick(self) -> None:
        """A host that was held up must not blame its worker, so the pipe is read first."""
        self._set_timer(None)
        if link := self.performer.link:
            link.pump()
        if link and link.about_to_end:
            self._set_timer(time.monotonic() + LOOK_AGAIN_S)
        else:
            self.handle(inputs.Tick())

    def _changed(self) -> None:
        self._changes.notify()
        if not self._abandoned:
            self._on_change(self)
