"""Performs one session's effects, each finished before the next is begun."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.outcomes import UNRECORDABLE
from worker_pool._delivery.sender import OutboxSender
from worker_pool._events import StateChanged, TurnEnded, WorkerRetired
from worker_pool._host.context import PoolContext
from worker_pool._host.processes import jobs
from worker_pool._host.processes.link import Link
from worker_pool._host.runtime.approvals import Approvals
from worker_pool._host.runtime.record import Record
from worker_pool._ipc.protocol import Interrupt, Job, Prompt, StopBackgroundTasks, ToWorker
from worker_pool._results import Exit
from worker_pool._store import sessions

log = logging.getLogger("worker_pool")


class EffectRunner:
    """`hear` gets what concerns a generation, `on_settled` is called for each outcome that is on
    disk, and `on_done` after each effect."""

    def __init__(
        self,
        context: PoolContext,
        record: Record,
        sender: OutboxSender,
        *,
        hear: Callable[[int, inputs.Heard], None],
        on_settled: Callable[[], None],
        on_done: Callable[[], None],
    ) -> None:
        self.link: Link | None = None
        self.approvals = Approvals(
            context.approver,
            context.limits.approval_timeout_s,
            context.tasks,
            self._send,
            lambda count: hear(self._generation, inputs.Approvals(count)),
        )
        self.asked = self.done = 0
        """How many effects."""
        self.retired = 0
        """The last generation whose retirement is on disk."""
        self.refusals = 0
        self.wake_failure: do.FailWake | None = None
        self.next_route: str | None = None
        """During a transfer, where what is settled now will most likely go."""
        self._context, self._record, self._sender = context, record, sender
        self._hear, self._on_settled, self._on_done = hear, on_settled, on_done
        self._generation = 0
        self._effects: deque[do.Effect] = deque()
        self._task: asyncio.Task[None] | None = None

    def take(self, effects: list[do.Effect]) -> None:
        for effect in effects:
            match effect, self.link:
                case do.Signal(kill), Link() as link:
                    link.signal(kill=kill)
                case do.SuspendRefused(), Link() as link:
                    link.free_slot()
                    self.refusals += 1
                case _:
                    self._effects.append(effect)
                    self.asked += 1
        if self._effects and (self._task is None or self._task.done()):
            self._task = self._context.tasks.spawn(self._work())

    async def _work(self) -> None:
        while self._effects:
            try:
                await self._perform(self._effects[0])
            except Exception:
                log.exception("%s failed", type(self._effects[0]).__name__)
            self._effects.popleft()
            self.done += 1
            self._on_done()

    async def _perform(self, effect: do.Effect) -> None:
        context, record = self._context, self._record
        match effect:
            case do.StartWorker(generation):
                self._start(generation, partial(jobs.hosting, context, record.row, generation))
            case do.StartRecovery(generation, key, delay_s):
                turn = record.turns.get(key or "")
                prepare = partial(jobs.recovery, context, record.row, turn, delay_s)
                self._start(generation, prepare, recovers=True)
            case do.RecordReady(generation, ready):
                await record.note(sessions.record_ready, generation, ready)
            case do.FailWake():
                self.wake_failure = effect
            case do.Dispatch(key):
                self._send(Prompt(key, await record.dispatch(key)))
            case do.Settle():
                await self._settle(effect)
            case do.SendInterrupt():
                self._send(Interrupt())
                self.approvals.deny_all()
            case do.SendStopBackgroundTasks():
                self._send(StopBackgroundTasks())
            case do.SendSuspend(generation, request) if self.link:
                await self.link.suspend(request)
                self._hear(generation, inputs.SuspendSent())
                if request.force:  # Otherwise a turn that is asking goes on, and refuses us.
                    self.approvals.deny_all()
            case do.RecordRetirement():
                await self._record_retirement(effect)
            case do.Announce():
                now = datetime.now(UTC)
                context.publish(StateChanged(session_id=record.row.id, at=now, **vars(effect)))

    def _start(
        self, generation: int, prepare: Callable[[], Awaitable[Job]], *, recovers: bool = False
    ) -> None:
        self._generation = generation
        self.link = Link(self._context, prepare, partial(self._hear, generation), recovers=recovers)

    def _send(self, order: ToWorker) -> None:
        if self.link:
            self.link.send(order)

    async def _settle(self, effect: do.Settle) -> None:
        row = self._record.row
        route = self.next_route or row.route
        try:
            settlement = await self._record.settle(effect, route)
        except Exception as error:  # The turn must end all the same, or its session is stuck.
            log.error("session %r: an outcome was refused with %s", row.id, type(error).__name__)
            settlement = await self._record.settle(replace(effect, result=UNRECORDABLE), route)
        if settlement.reply:
            self._context.publish(TurnEnded(session_id=row.id, reply=settlement.reply))
        self._sender.announce(settlement.receipts)
        if self._context.sink_client.sink is not None:
            self._sender.wake(row.number)
        self._on_settled()

    async def _record_retirement(self, effect: do.RecordRetirement) -> None:
        retirement, id = effect.retirement, self._record.row.id
        self.link = None
        await self._record.note(sessions.record_retirement, retirement, effect.bookmark)
        self.retired = retirement.generation
        level = logging.INFO if retirement.exit is Exit.CLEAN else logging.WARNING
        log.log(level, "session %r: worker gone (%s, %s)", id, retirement.reason, retirement.exit)
        self._context.publish(
            WorkerRetired(
                session_id=id, retirement=retirement, barrier_seconds=effect.barrier_seconds
            )
        )
