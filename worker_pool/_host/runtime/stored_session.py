"""One session's row and open turns: their copy in memory, and the writes that change them."""

import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from worker_pool._core.effects import RecordOutcome
from worker_pool._delivery.sink import Activity
from worker_pool._errors import QueueFull, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime import transactions
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.turns import NewTurn
from worker_pool._store.values import from_json

P = ParamSpec("P")
T = TypeVar("T")


class StoredSession:
    def __init__(self, context: PoolContext, on_stall: Callable[[], None]) -> None:
        self.row_if_any: SessionRow | None = None
        self.turns: dict[str, LiveTurn] = {}
        """The open turns by their keys, oldest first."""
        self.stalled: StoreError | None = None
        """Why something that has happened can't be written yet."""
        self._context, self._store, self._on_stall = context, context.store, on_stall

    @property
    def row(self) -> SessionRow:
        assert self.row_if_any
        return self.row_if_any

    def activity(self, key: str | None) -> Activity:
        turn = self.turns.get(key or "")
        return Activity(
            session_id=self.row.id,
            turn_id=turn.id if turn else None,
            route=self.row.route,
            metadata=from_json(turn.metadata_json) if turn else None,
        )

    async def accept(
        self, new: NewTurn, refusal: QueueFull | None, *, mark_dispatched: bool
    ) -> LiveTurn | None:
        """Store a new turn, or return None if its id has been seen.

        Marking the turn as dispatched in the same commit saves a sync. If it has to wait after
        all, the worker's notes show that it was never written. Only after a reboot, when those
        notes can't be trusted, would it end as interrupted without having run.
        """
        at = time.time() if mark_dispatched else None
        accepted = await self._store.run(transactions.accept, self.row.number, new, refusal, at)
        if accepted is None:
            return None
        self.row_if_any = accepted.row
        turn = self.turns[new.key] = LiveTurn(accepted.turn)
        turn.marked_text = accepted.text
        return turn

    async def dispatch(self, key: str) -> str:
        """Mark the turn as dispatched on disk, and return the text for the CLI."""
        turn = self.turns[key]
        text, turn.marked_text = turn.marked_text, None
        if text is None:
            turn.dispatched_at = now = time.time()
            text = await self._write_until_done(transactions.dispatch, turn.number, now)
        return text

    async def record_outcome(self, effect: RecordOutcome, route: str) -> transactions.Recorded:
        key, sink_client = effect.key, self._context.sink_client
        unprompted = NewTurn(id=key, key=key, prompt=None, proactive=True)
        recorded = await self._write_until_done(
            transactions.record_outcome,
            self.turns[key].number if effect.prompted else unprompted,
            effect.result,
            effect.bookmark,
            sink_client.split(effect.result.text, route),
            has_sink=sink_client.sink is not None,
        )
        self.row_if_any = recorded.row
        if effect.prompted and recorded.reply:
            self.turns.pop(key).end(recorded.reply)
        return recorded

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

    async def _write_until_done(
        self, query: Callable[Concatenate[Db, int, P], T], *args: P.args, **kw: P.kwargs
    ) -> T:
        number = self.row.number
        try:
            return await self._store.run(query, number, *args, **kw)
        except StoreError as error:
            self.stalled = error
            self._on_stall()
            return await self._store.insist(query, number, *args, **kw)
        finally:
            self.stalled = None
