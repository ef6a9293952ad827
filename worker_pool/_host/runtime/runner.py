"""Runs one session: gives its machine the inputs and the time, and lets callers wait on it."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime

from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.machine import Machine
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.status import Status
from worker_pool._delivery.sender import OutboxSender
from worker_pool._delivery.typing import TypingIndicator
from worker_pool._errors import PoolClosed, QueueFull, StartFailed, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime.delays import ProviderRetries, explain_delay
from worker_pool._host.runtime.effect_runner import EffectRunner
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.reopening import fill_from_row, reopened
from worker_pool._host.runtime.requests import SessionRequests
from worker_pool._host.runtime.schedule import Schedule
from worker_pool._host.runtime.stored_session import StoredSession
from worker_pool._ipc.protocol import Attached, CommandList, Log, Ready, Streamed
from worker_pool._records import replace
from worker_pool._results import (
    ErrorCode,
    ProgressKind,
    Retirement,
    SessionInfo,
    State,
    SuspendOutcome,
    SuspendResult,
)
from worker_pool._store import sessions
from worker_pool._store.requests import RequestRow
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.turns import NewTurn, OpenTurn
from worker_pool._system.processes import Process
from worker_pool._tasks import Changes, Timer

log = logging.getLogger("worker_pool")

TICK_AGAIN_S = 0.05
COMMAND_LIST_S = 15
LEFT_OPEN = "the pool closed first: its next open goes on with this turn"


class Runner:
    """One session while it is in memory. Callers may read `status`, but only inputs change it.

    `on_change` is called whenever the session may have come to rest, or its slot may have changed.
    """

    def __init__(
        self,
        context: PoolContext,
        id: str,
        *,
        on_change: Callable[["Runner"], None],
        slot_wanted_since: Callable[[], float | None],
    ) -> None:
        self.id = id
        self.status = Status(has_approver=context.has_somebody_to_ask)
        self.deleting = False
        self._context, self._on_change = context, on_change
        self._slot_wanted_since = slot_wanted_since
        self._machine = Machine(self.status, context.limits)
        self._stored = StoredSession(context, self.on_change)
        self.sender = OutboxSender(context.sink_client, id, self.on_change)
        self.requests = SessionRequests(context, self._stored, self.sender, self)
        self._effects = EffectRunner(context, self._stored, self.sender, self.requests, self)
        self._typing = TypingIndicator(context.sink_client, self._stored.activity)
        self._timer = Timer(self._tick)
        self._schedule = Schedule(lambda key: self.handle(inputs.BecameDue(key)))
        self._retries = ProviderRetries(id)
        self._changes = Changes()
        self._callers = itertools.count(1)
        self._call_results: dict[int, do.CallResult | None] = {}
        self._suspend_pending_since: datetime | None = None
        self._commands: dict[str, str] | None = None
        self._abandoned = False

    # What is known of the session.

    @property
    def row(self) -> SessionRow:
        return self._stored.row

    @property
    def row_if_any(self) -> SessionRow | None:
        return self._stored.row_if_any

    @property
    def open_turns(self) -> list[LiveTurn]:
        return list(self._stored.turns.values())

    @property
    def held_prompts(self) -> list[str]:
        """The keys of the prompts that wait behind a rewind."""
        return [key for held in self._schedule.holds for key in held if key in self._stored.turns]

    @property
    def current_turn(self) -> LiveTurn | None:
        return self._stored.turns.get(self.status.running.key) if self.status.running else None

    @property
    def worker_process(self) -> Process | None:
        return self._effects.link.process if self._effects.link else None

    @property
    def at_rest(self) -> bool:
        """True if the session has no worker and no prompt to run now, and all of that is on disk.

        It may have open turns: those that wait for their `not_before`, or for another pool.
        """
        return self.status.at_rest and self._caught_up

    @property
    def can_wait_on_disk(self) -> bool:
        """True if all that is left are prompts for later, or for which the backlog has a place."""
        status, turns = self.status, self._stored.turns
        if status.worker or status.wake_callers or status.unrecorded_outcomes:
            return False
        can_wait = status.in_backlog or len(turns) == len(status.scheduled)
        is_stranded = turns and status.missing_agent
        return can_wait and self._caught_up and self.sender.idle and not is_stranded

    @property
    def is_sending(self) -> bool:
        """True if there is something unsent, and waiting will get it sent."""
        return not (self.sender.idle or self.sender.blocked or self._stored.stalled)

    @property
    def is_drained(self) -> bool:
        """True if no turn is running, and nothing is left that waiting would get sent."""
        running = self.status.in_turn or not self._caught_up
        return not (running or (self.is_sending and not self.called_by_sink))

    @property
    def called_by_sink(self) -> bool:
        return self.sender.within_sink

    @property
    def ready_for_shutdown(self) -> bool:
        status, link = self.status, self._effects.link
        if self._stored.stalled or (link and link.cancelled):
            return True  # Nothing more can be recorded, so the next pool recovers the session.
        return self._caught_up and (status.worker is None or status.stays_after_detach)

    def describe(self, dormant: SessionInfo) -> SessionInfo:
        """Add what only the memory knows to a description that was made from the session's row."""
        link = self._effects.link if self.status.worker else None
        return replace(
            dormant,
            state=self.status.state,
            generation=self.status.generation,
            worker_pid=link.worker_pid if link else None,
            cli_pid=link.cli_pid if link else None,
            cli_version=link.cli_version if link else None,
            sandbox=link.sandbox if link else None,
            queued=len(self.status.queue),
            step=turn.running_step if (turn := self.current_turn) else None,
            delayed_by=explain_delay(self.status, self._stored.stalled, self._retries.cause),
            suspend_pending_since=self._suspend_pending_since,
        )

    # Inputs.

    def set_row(self, row: SessionRow | None) -> None:
        """Load the stored row into the status. Call this only while the session has no worker."""
        self._stored.row_if_any = row
        fill_from_row(self.status, row, self._context.agents)

    def reopen(
        self,
        turns: list[OpenTurn],
        requests: Iterable[RequestRow] = (),
        *,
        awaited: Callable[[int], LiveTurn | None] = lambda _: None,
        in_backlog: bool = False,
    ) -> None:
        """Take up what is unfinished on disk. `awaited` finds a turn that callers already have."""
        self._stored.turns = {
            turn.prompt.key: awaited(turn.number) or self._stored.live_turn(turn) for turn in turns
        }
        left = reopened(turns, was_live=self.row.live, now=time.time())
        for prompt in left.scheduled:
            self._schedule.add(prompt.key, self._stored.turns[prompt.key].not_before or 0)
        self.requests.inherit(requests)
        self.sender.reopen(self.row.number)
        self.handle(replace(left, in_backlog=in_backlog, reconfigured=self.row.reconfigured))
        if self.status.worker is None:
            self.requests.on_worker_gone()
        if self.status.missing_agent and turns:
            log.warning("session %r: %s", self.id, explain_delay(self.status, None, None))

    def handle(self, input: inputs.Input) -> None:
        if self._abandoned:
            return
        self._effects.run(self._machine.handle(input, time.monotonic()))
        status, turn = self.status, self.current_turn
        if not (status.worker and status.worker.deferred_suspend):
            self._suspend_pending_since = None
        elif self._suspend_pending_since is None:
            self._suspend_pending_since = datetime.now(UTC)
        self._timer.set(self._machine.next_tick_at())
        self._schedule.keep_only({prompt.key for prompt in status.scheduled})
        # An earlier pool's worker counts as in a turn until it exits, also after its last reply.
        has_turn = (
            turn.deliver if turn else status.worker and status.worker.activity.unprompted_turn
        )
        working = status.state is State.WORKING and has_turn and not status.transferring
        self._typing.show((turn.key if turn else "") if working else None)
        self.on_change()

    async def submit(self, new: NewTurn) -> LiveTurn | None:
        """Store and queue a prompt. Return None if its id has been seen."""
        status, most, refusal = self.status, self._context.limits.max_queued, None
        is_for_later = new.not_before is not None
        queued = status.waiting_prompts + len(self.held_prompts)
        if (len(status.scheduled) if is_for_later else queued) >= most:
            waiting = "scheduled" if is_for_later else "waiting"
            refusal = QueueFull(
                f"session {self.id!r} has max_queued ({most}) prompts {waiting} already"
            )
        is_next = self._caught_up and not (is_for_later or self._schedule.holds)
        marked = status.takes_prompt_at_once and is_next
        turn = await self._stored.accept(new, refusal, mark_dispatched=marked)
        if turn and turn.not_before is not None:
            self._schedule.add(turn.key, turn.not_before)
            self.handle(inputs.Scheduled(turn.prompt))
        elif turn and self._schedule.holds:
            self.handle(inputs.Scheduled(turn.prompt))
            self._schedule.make_due(turn.key)
        elif turn:
            self.handle(inputs.Submitted(turn.prompt, marked))
        return turn

    async def cancel(self, turn: LiveTurn) -> None:
        self.handle(inputs.CancelAsked(turn.key))
        await self.until(lambda: turn.has_ended or (turn.abandoned and not self._abandoned))

    async def configure(self, columns: dict[str, str | None]) -> None:
        await self._stored.change(sessions.configure, columns)
        self.handle(inputs.Reconfigured())

    async def change_row(self, query: Callable[[Db, int], SessionRow]) -> None:
        await self._stored.change(query)

    @contextmanager
    def holding_prompts(self) -> Iterator[Callable[[], bool]]:
        """Keep later prompts and wakes waiting. See `Schedule.holding`."""
        try:
            with self._schedule.holding() as is_first:
                yield is_first
        finally:
            self.on_change()

    async def wake(self) -> None:
        await self.until(lambda: not self._schedule.holds)
        result = await self._call(inputs.WakeAsked)
        assert isinstance(result, do.FinishWake)
        if result.pool_closed:
            raise PoolClosed("the pool closed first")
        if result.problem:
            raise StartFailed(result.problem)

    async def commands(self) -> dict[str, str]:
        """Start the CLI if need be, and return its commands. Some list them after their start."""
        if self.status.adopted:
            return {}
        await self.wake()
        try:
            async with asyncio.timeout(COMMAND_LIST_S):
                await self.until(lambda: self._commands is not None)
        except TimeoutError:
            raise StartFailed("the CLI did not list its commands") from None
        return self._commands or {}

    async def suspend(self, request: SuspendRequest) -> SuspendResult:
        result = await self._call(lambda caller: inputs.SuspendAsked(request, caller))
        if isinstance(result, do.AnswerSuspend):
            return SuspendResult(session_id=self.id, outcome=result.outcome)
        assert isinstance(result, do.FinishSuspend)
        outcome = SuspendOutcome.SUSPENDED
        return SuspendResult(session_id=self.id, outcome=outcome, retirement=result.retirement)

    @asynccontextmanager
    async def transferring(self, route: str) -> AsyncIterator[None]:
        self._effects.next_route = route
        self.handle(inputs.Transferring(True))
        try:
            async with self.sender.paused():
                yield
                await self._context.tasks.finish(self._stored.change(sessions.set_route, route))
        finally:
            self._effects.next_route = None
            self.handle(inputs.Transferring(False))

    def begin_shutdown(self, *, force: bool, detach: bool) -> None:
        self.sender.expect_close()
        self.handle(inputs.Closing(ErrorCode.SHUTDOWN, force, detach))

    def stop(self) -> None:
        """Take no more inputs. Another runner takes over from what is on disk."""
        self._abandoned = True
        self._timer.set(None)
        self._schedule.keep_only(set())

    def abandon(self) -> None:
        """Stop, and tell all who wait that the pool has closed."""
        self.stop()
        self.sender.abandon()
        self.requests.abandon()
        self._changes.fail(PoolClosed("the pool closed first"))
        for turn in self.open_turns:
            turn.abandon(PoolClosed(LEFT_OPEN))

    # Waits.

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for the condition, but raise `StoreError` if the store refuses a write meanwhile."""
        await self._changes.until(lambda: condition() or self._stored.stalled)
        if not condition():
            raise StoreError(str(self._stored.stalled))

    async def catch_up(self) -> None:
        """Wait for the effects of all inputs so far."""
        queued = self._effects.queued
        await self.until(lambda: self._effects.done >= queued)

    async def wait_drained(self) -> None:
        await self.until(lambda: self.is_drained)

    async def wait_dormant(self) -> Retirement | None:
        worker = self.status.worker
        await self._changes.until(lambda: worker is None or self.status.worker is not worker)
        queued = self._effects.queued
        await self._changes.until(lambda: self._effects.done >= queued)
        return self.row_if_any.retirement if self.row_if_any else None

    # These methods make the runner an `EffectListener` and an `Asker`.

    def on_worker_event(self, generation: int, event: inputs.WorkerEvent) -> None:
        if isinstance(event, CommandList | Ready):
            self._commands = event.commands if isinstance(event, CommandList) else None
        if isinstance(event, Streamed):
            self._retries.on_progress(ProgressKind(event.kind), event.text)
            if turn := self.current_turn:
                turn.take(event)
        elif isinstance(event, Log):
            log.warning("session %r: %s", self.id, event.text)
        else:
            self.handle(inputs.WorkerInput(generation, event))
        if isinstance(event, Attached):
            self.requests.withdraw_unasked()

    def on_outcome_recorded(self) -> None:
        if not self.status.in_turn:
            self._retries.cause = None
            self.requests.forget_ended()
        self.handle(inputs.OutcomeRecorded(self._slot_wanted_since()))

    def on_call_result(self, result: do.CallResult) -> None:
        for caller in self._call_results.keys() & result.callers:
            self._call_results[caller] = result

    def on_change(self) -> None:
        self._changes.notify()
        if not self._abandoned:
            self._on_change(self)

    def awaits_answer(self, id: str) -> bool:
        return self.status.worker is not None and id in self.status.worker.approvals

    def is_detaching(self) -> bool:
        return self.status.detaching

    def on_answer(self, answer: inputs.ApproverAnswered) -> None:
        if worker := self.status.worker:
            self.handle(inputs.WorkerInput(worker.generation, answer))

    @property
    def _caught_up(self) -> bool:
        return self._effects.done == self._effects.queued

    async def _call(self, make_input: Callable[[int], inputs.Input]) -> do.CallResult | None:
        """Give the machine an input that names a new caller, and wait for that caller's result."""
        caller = next(self._callers)
        self._call_results[caller] = None
        try:
            self.handle(make_input(caller))
            await self.until(lambda: self._call_results[caller])
            return self._call_results[caller]
        finally:
            del self._call_results[caller]

    def _tick(self) -> None:
        """Give the machine a `Tick`, after all that the worker has sent.

        Otherwise a host whose loop was blocked would signal a worker that was on time.
        """
        if link := self._effects.link:
            link.read()
        if link and link.exit_is_unreported:
            self._timer.set(time.monotonic() + TICK_AGAIN_S)
        else:
            self.handle(inputs.Tick())
