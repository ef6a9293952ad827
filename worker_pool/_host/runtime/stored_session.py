"""One session's row and open turns: their copy in memory, and the writes that change them."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from worker_pool import _schemas, _traces
from worker_pool._core.effects import Dispatch, RecordInterruption, RecordOutcome, SendSteer
from worker_pool._delivery.sink import Activity
from worker_pool._errors import QueueFull, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime import asides, transactions
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._ipc.protocol import Aside, Steer, TurnResult
from worker_pool._records import replace
from worker_pool._results import ErrorCode, Outcome
from worker_pool._store import turns
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import RETRY_S, Db
from worker_pool._store.turns import NewTurn, OpenTurn
from worker_pool._store.values import from_json

log = logging.getLogger("worker_pool")

P = ParamSpec("P")
T = TypeVar("T")


class StoredSession:
    def __init__(self, context: PoolContext, on_stall: Callable[[], None]) -> None:
        self.row_if_any: SessionRow | None = None
        self.turns: dict[str, LiveTurn] = {}
        """The open turns by their keys, oldest first."""
        self.cli_start: _traces.CliStart | None = None
        self._refusal: StoreError | None = None
        self._context, self._store, self._on_stall = context, context.store, on_stall

    @property
    def row(self) -> SessionRow:
        assert self.row_if_any
        return self.row_if_any

    @property
    def stalled(self) -> StoreError | None:
        """The error of a write that is being retried, as on a full disk. Otherwise it is None."""
        return None if self._refusal and self._store.is_deleting(self.row.number) else self._refusal

    def activity(self, key: str | None) -> Activity:
        return self.activity_of(self.turns.get(key or ""))

    def activity_of(self, turn: LiveTurn | None) -> Activity:
        """Describe a turn, which may have ended, with the session's present route."""
        return Activity(
            session_id=self.row.id,
            turn_id=turn.id if turn else None,
            route=self.row.route,
            metadata=from_json(turn.metadata_json) if turn else None,
        )

    def live_turn(self, turn: OpenTurn) -> LiveTurn:
        if not _traces.is_on():
            return LiveTurn(turn)
        queued_at = max(turn.submitted_at, turn.not_before or 0)
        return LiveTurn(turn, self._trace(turn.traceparent, turn.id, queued_at))

    async def accept(
        self, new: NewTurn, refusal: QueueFull | None, *, mark_dispatched: bool
    ) -> LiveTurn | None:
        """Store a new turn, or return None if its id has been seen.

        Marking the turn as dispatched in the same commit saves a sync. If the turn has to wait
        after all, the machine has that mark removed.
        """
        at, number, inbox = time.time(), self.row.number, self._inbox
        accepted = await self._store.run(
            transactions.accept, number, new, refusal, at, inbox, mark_dispatched=mark_dispatched
        )
        if accepted is None:
            return None
        self.row_if_any = replace(self.row, last_active=at)
        turn = self.turns[new.key] = self.live_turn(accepted.turn)
        turn.prepared_message = accepted.message
        return turn

    async def prepare_dispatch(self, effect: Dispatch) -> None:
        """Mark the turn as dispatched on disk, unless `accept` has, and prepare its message."""
        turn = self.turns[effect.key]
        if turn.prepared_message is None:
            turn.dispatched_at = now = time.time()
            numbers = self._numbers([*effect.merged, effect.key])
            turn.prepared_message = await self._write_until_done(
                transactions.dispatch, effect.key, numbers, now, self._inbox
            )

    async def offer_steer(self, effect: SendSteer) -> Steer | None:
        """Mark the steer on disk, and return the message for the worker.

        On a full disk this returns None, and the prompt runs next. Waiting for room here would
        hold up the outcome of the running turn.
        """
        turn, carrier = self._numbers([effect.key, effect.turn_key])
        try:
            prompt = await self._store.run(
                transactions.offer_steer, effect.key, turn, carrier, time.time(), self._inbox
            )
        except StoreError:
            return None
        return Steer(effect.turn_key, prompt)

    async def unmark(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.turns[key].prepared_message = None
        numbers = self._numbers(keys)
        await self._write_until_done(lambda db, _: turns.unmark(db, numbers))

    async def record_interruption(self, effect: RecordInterruption) -> None:
        """On a full disk this is left out, since waiting would hold up the turn's outcome."""
        with suppress(StoreError):
            turn = self.turns[effect.key].number
            await self._store.run(turns.record_interruption, turn, effect.result)

    async def queue_aside(self, aside: Aside, route: str) -> None:
        turn = self.turns.get(aside.turn_key or "")
        if turn and not turn.deliver:
            return
        pieces = await self._context.sink_client.pieces(aside.text, route)
        await self._write_until_done(asides.queue, turn.number if turn else None, aside.id, pieces)

    async def record_outcome(self, effect: RecordOutcome, route: str) -> transactions.Recorded:
        is_hidden = effect.prompted and not self.turns[effect.key].deliver
        if is_hidden or self._context.sink_client.sink is None:
            effect = replace(effect, result=asides.put_in_reply(effect.result))
        for id, text in effect.result.asides.items():
            await self.queue_aside(Aside(effect.key, id, text), route)
        key, sink_client, bookmark = effect.key, self._context.sink_client, effect.bookmark
        turn, result = self.turns[key] if effect.prompted else None, effect.result
        unprompted, trace = NewTurn(id=key, key=key, prompt=None, proactive=True), None
        if not turn and _traces.is_on():
            trace = self._trace(None, key, result.ended_time or time.time())
            unprompted = replace(unprompted, traceparent=trace.traceparent)
        if turn and turn.schema_json and result.outcome in (Outcome.REPLIED, Outcome.SILENT):
            result = await self._context.schema_threads.run(_checked, result, turn.schema_json)
        result = turn.end_steps(result) if turn else result
        recorded = await self._write_until_done(
            transactions.record_outcome,
            turn.number if turn else unprompted,
            result,
            bookmark,
            await sink_client.pieces(result.text if not turn or turn.deliver else "", route),
            has_sink=sink_client.sink is not None,
            carried=[(self.turns[key].number, result) for key, result in effect.carried],
            unmarked=self._numbers(effect.unmarked),
        )
        self.row_if_any = self.row.after_turn(recorded.at, bookmark, recorded.usage, result)
        for key, reply in zip(_prompts_ended_by(effect), recorded.replies, strict=False):
            ended = self.turns.pop(key)
            ended.end(reply)
            if ended.trace:
                ended.trace.add_wait(reply, self.cli_start)
                ended.trace.end(reply, ended.steps)
        if trace and recorded.replies:
            trace.end(recorded.replies[0], ())
        return recorded

    def abandon_outcome(self, effect: RecordOutcome) -> None:
        """Tell the callers of turns whose outcome can't be written. The next pool reopens those."""
        for key in self.turns.keys() & _prompts_ended_by(effect):
            self.turns.pop(key).abandon(StoreError("the turn's outcome could not be recorded"))

    async def record(
        self, query: Callable[Concatenate[Db, int, P], SessionRow], *args: P.args, **kw: P.kwargs
    ) -> None:
        """Write something that has happened to the session, however long that takes."""
        self.row_if_any = await self._write_until_done(query, *args, **kw)

    async def change(
        self, query: Callable[Concatenate[Db, int, P], SessionRow], *args: P.args, **kw: P.kwargs
    ) -> None:
        """Write something that a caller asks for, or raise `StoreError`."""
        self.row_if_any = await self._store.run(query, self.row.number, *args, **kw)

    def _trace(self, traceparent: str | None, turn_id: str, queued_at: float) -> _traces.TurnTrace:
        return _traces.TurnTrace(traceparent, self.row.id, self.row.agent, turn_id, queued_at)

    def _inbox(self) -> Path:
        return self._context.folder.inbox(self.row.number)

    def _numbers(self, keys: Sequence[str]) -> list[int]:
        return [self.turns[key].number for key in keys]

    async def _write_until_done(
        self, query: Callable[Concatenate[Db, int, P], T], *args: P.args, **kw: P.kwargs
    ) -> T:
        """Try until the store accepts the write, or a delete, which must not wait for room."""
        number = self.row.number
        try:
            while True:
                try:
                    return await self._store.run(query, number, *args, **kw)
                except StoreError as error:
                    if self._store.is_deleting(number):
                        raise
                    if not self._refusal:
                        log.warning("%s; waiting to try again", error)
                        self._refusal = error
                        self._on_stall()
                await asyncio.sleep(RETRY_S)
        finally:
            self._refusal = None


def _checked(result: TurnResult, schema_json: str) -> TurnResult:
    """Return the result with only its JSON as the text, or as a failure if that does not fit."""
    problem: str | None = "it is not JSON"
    if text := _schemas.json_in(result.text):
        problem = _schemas.problem(from_json(schema_json), from_json(text))
    if text and not problem:
        return replace(result, text=text)
    message = f"the answer does not fit the schema: {problem}"
    code = ErrorCode.INVALID_OUTPUT
    return replace(result, outcome=Outcome.FAILED, text="", error_code=code, error_message=message)


def _prompts_ended_by(effect: RecordOutcome) -> list[str]:
    return [effect.key, *(key for key, _ in effect.carried)] if effect.prompted else []
