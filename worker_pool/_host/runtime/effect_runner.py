"""Performs the effects that one session's machine asks for. It decides nothing."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from worker_pool._core import effects as do
from worker_pool._core import inputs
from worker_pool._core.outcomes import UNRECORDABLE
from worker_pool._delivery.sender import OutboxSender
from worker_pool._events import StateChanged, TurnEnded, WorkerRetired
from worker_pool._host.context import PoolContext
from worker_pool._host.processes import jobs
from worker_pool._host.processes.link import WorkerLink
from worker_pool._host.processes.orphans import Orphan
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.requests import SessionRequests
from worker_pool._host.runtime.stored_session import StoredSession
from worker_pool._host.runtime.transactions import Recorded
from worker_pool._ipc import protocol
from worker_pool._ipc.beside_lock import workers_files
from worker_pool._records import replace
from worker_pool._results import Exit
from worker_pool._store import sessions
from worker_pool._system import files
from worker_pool._traces import CliStart

log = logging.getLogger("worker_pool")


class EffectListener(Protocol):
    """What an `EffectRunner` reports to. This is the session's `Runner`."""

    def on_worker_event(self, generation: int, event: inputs.WorkerEvent) -> None: ...
    def on_outcome_recorded(self) -> None: ...
    def on_call_result(self, result: do.CallResult) -> None: ...
    def on_change(self) -> None: ...

    @property
    def current_turn(self) -> LiveTurn | None: ...


class EffectRunner:
    def __init__(
        self,
        context: PoolContext,
        stored: StoredSession,
        sender: OutboxSender,
        requests: SessionRequests,
        listener: EffectListener,
    ) -> None:
        self.link: WorkerLink | None = None
        self.queued = self.done = 0
        """How many ordered effects have been asked for, and how many of them are finished."""
        self.next_route: str | None = None
        """During a transfer, the route for which replies are split."""
        self._context, self._stored, self._sender = context, stored, sender
        self._requests, self._listener = requests, listener
        self._effects: deque[do.Ordered] = deque()
        self._task: asyncio.Task[None] | None = None

    def run(self, effects: list[do.Effect]) -> None:
        for effect in effects:
            if isinstance(effect, do.Immediate) or self._needs_no_wait(effect):
                try:
                    self._perform_immediate(effect)
                except Exception:
                    self._on_failure(effect)
            else:
                self._effects.append(effect)
                self.queued += 1
        if self._effects and (self._task is None or self._task.done()):
            self._task = self._context.tasks.spawn(self._perform_queued())

    def _needs_no_wait(self, effect: do.Ordered) -> bool:
        """True if this effect is next, and writes nothing. A warm prompt then needs no task."""
        if isinstance(effect, do.Dispatch):
            return not self._effects and bool(self._stored.turns[effect.key].prepared_message)
        return not self._effects and isinstance(effect, do.AnnounceState)

    def _perform_immediate(self, effect: do.Effect) -> None:
        match effect:
            case do.Dispatch(key):
                self._send_prompt(self._stored.turns[key])
            case do.AnnounceState():
                id, now = self._stored.row.id, datetime.now(UTC)
                self._context.publish(StateChanged(session_id=id, at=now, **vars(effect)))
            case do.Signal(kill) if self.link:
                self.link.signal(kill=kill)
            case do.CancelRetirement() if self.link:
                self.link.release_permit()
            case do.AnswerSuspend():
                self._listener.on_call_result(effect)
            case do.AskApprover(request):
                self._requests.ask(request, self._listener.current_turn)
            case do.SendApprovalAnswer(answer):
                self._requests.withdraw(answer.id, allowed=answer.allow)  # It may be inherited.
                self._send(answer)
            case do.WithdrawApprovals(ids):
                for id in ids:
                    self._requests.withdraw(id)

    async def _perform_queued(self) -> None:
        while self._effects:
            try:
                await self._perform(self._effects[0])
            except Exception:
                self._on_failure(self._effects[0])
            self._effects.popleft()
            self.done += 1
            self._listener.on_change()

    async def _perform(self, effect: do.Ordered) -> None:
        context, stored = self._context, self._stored
        match effect:
            case do.AnnounceState():
                self._perform_immediate(effect)
            case do.Dispatch(key):
                await stored.prepare_dispatch(effect)
                self._send_prompt(stored.turns[key])
            case do.RecordOutcome():
                await self._record_outcome(effect)
            case do.PostAside(aside) if context.sink_client.sink is not None:
                await stored.queue_aside(aside, self.next_route or stored.row.route)
                self._sender.wake(stored.row.number)
            case do.SendSteer():
                if steer := await stored.offer_steer(effect):
                    self._send(steer)
            case do.SendWithdrawSteer(key):
                self._send(protocol.WithdrawSteer(key))
            case do.Unmark(keys):
                await stored.unmark(keys)
            case do.RecordAllowedCalls(digests):
                await stored.record(sessions.set_allowed_calls, digests)
            case do.StartWorker(generation, schema):
                stored.cli_start, offer = CliStart(), self._requests.tools.offer
                make_cli_job = partial(jobs.for_cli, context, stored.row, generation, offer, schema)
                self._start(generation, make_cli_job)
            case do.StartRecovery(generation, key, delay_s, steers):
                turn = stored.turns.get(key or "")
                make_job = partial(jobs.for_recovery, context, stored.row, turn, delay_s, steers)
                open_keys = [key, *steers] if key else []
                # With no link so far, the worker that is to be recovered is an earlier host's.
                orphan = None if self.link else jobs.for_orphan(context, stored.row, open_keys)
                self._start(generation, make_job, recovers=True, orphan=orphan)
            case do.RecordReady(generation, ready):
                if stored.cli_start:
                    stored.cli_start.ready_at = time.time()
                worker = self.link.process if self.link else None
                await stored.record(sessions.record_ready, generation, ready, worker)
            case do.FollowTurn(key):
                self._follow(stored.turns[key], is_inherited=True)
            case do.SendInterrupt(key):
                self._send(protocol.Interrupt(key))
            case do.RecordInterruption():
                await stored.record_interruption(effect)
            case do.SendStopBackgroundTasks():
                self._send(protocol.StopBackgroundTasks())
            case do.SendSuspend(generation, request) if self.link:
                await self.link.suspend(request)
                self._listener.on_worker_event(generation, inputs.SuspendSent())
            case do.DenyApprovals(ids):
                for id in ids:
                    self._requests.withdraw(id)
                    self._send(protocol.ApprovalAnswer(id, allow=False))
            case do.RecordRetirement():
                await self._record_retirement(effect)
            case do.FinishWake() | do.FinishSuspend():
                self._listener.on_call_result(effect)

    def _on_failure(self, effect: do.Effect) -> None:
        """Log a failed effect, and kill the worker so that a recovery worker takes over.

        Otherwise the worker could wait for ever for what this effect was to send.
        """
        log.exception("session %r: %s failed", self._stored.row.id, type(effect).__name__)
        if isinstance(effect, do.StartWorker | do.StartRecovery):
            self._listener.on_worker_event(effect.generation, inputs.WorkerGone(had_job=False))
        elif self.link:
            self.link.abort()

    def _start(
        self,
        generation: int,
        make_job: Callable[[], Awaitable[protocol.Job]],
        *,
        recovers: bool = False,
        orphan: Orphan | None = None,
    ) -> None:
        on_event = partial(self._listener.on_worker_event, generation)
        self.link = WorkerLink(self._context, make_job, on_event, recovers=recovers, orphan=orphan)

    def _send(self, message: protocol.ToWorker) -> None:
        if self.link:
            self.link.send(message)

    def _send_prompt(self, turn: LiveTurn) -> None:
        message, turn.prepared_message = turn.prepared_message, None
        assert message
        if isinstance(message, protocol.Prompt) and turn.prompt.schema:
            message = replace(message, schema=turn.prompt.schema)
        self._follow(turn, is_inherited=False)
        self._send(message)

    def _follow(self, turn: LiveTurn, *, is_inherited: bool) -> None:
        if link := self.link:
            turn.on_first_reader(partial(link.send, protocol.StartStream(turn.key)))
        if link and turn.deliver:
            # A worker streams only to a reader, so the preview can't wait for the first text.
            session, activity = self._stored.row.number, partial(self._stored.activity_of, turn)
            self._sender.previews.show(
                session, turn.number, activity, turn.stream, is_inherited=is_inherited
            )

    async def _record_outcome(self, effect: do.RecordOutcome) -> None:
        stored, row = self._stored, self._stored.row
        try:
            recorded = await self._commit_outcome(effect)
            if effect.bookmark and self.link:
                self.link.send_unhurried(protocol.Committed(effect.bookmark.results))
            if self._context.sink_client.sink is not None:
                self._sender.wake(row.number)
            for reply in recorded.replies:
                self._context.publish(TurnEnded(session_id=row.id, reply=reply, agent=row.agent))
            self._sender.announce(recorded.settled)
        except Exception:
            stored.abandon_outcome(effect)
            self._on_failure(effect)
        self._listener.on_outcome_recorded()

    async def _commit_outcome(self, effect: do.RecordOutcome) -> Recorded:
        """Commit the outcome, or `UNRECORDABLE` after two failures, so that the turn still ends."""
        row = self._stored.row
        route = self.next_route or row.route
        for _ in range(2):
            try:
                return await self._stored.record_outcome(effect, route)
            except Exception as error:
                cause = type(error).__name__
                log.error("session %r: an outcome was refused with %s", row.id, cause)
        return await self._stored.record_outcome(replace(effect, result=UNRECORDABLE), route)

    async def _record_retirement(self, effect: do.RecordRetirement) -> None:
        retirement, id = effect.retirement, self._stored.row.id
        self.link = None
        self._requests.on_worker_gone()
        await self._stored.record(sessions.record_retirement, retirement, effect.bookmark)
        for path in workers_files(self._context.folder.session_lock(self._stored.row.number)):
            files.discard(path)
        level = logging.INFO if retirement.exit is Exit.CLEAN else logging.WARNING
        log.log(level, "session %r: worker gone (%s, %s)", id, retirement.reason, retirement.exit)
        self._context.publish(
            WorkerRetired(
                session_id=id, retirement=retirement, barrier_seconds=effect.barrier_seconds
            )
        )
