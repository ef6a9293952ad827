"""What the store holds of one session, and its open turns, as kept in memory."""

import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from worker_pool._core.effects import Settle
from worker_pool._delivery.sink import Activity
from worker_pool._errors import QueueFull, StoreError
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime import transactions
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.transactions import Settlement
from worker_pool._store.sessions import SessionRow
from worker_pool._store.store import Db
from worker_pool._store.turns import NewTurn, number_of
from worker_pool._store.values import from_json

P = ParamSpec("P")
T = TypeVar("T")


class Record:
    def __init__(self, context: PoolContext, on_stall: Callable[[], None]) -> None:
        self.stored: SessionRow | None = None
        self.turns: dict[str, LiveTurn] = {}
        """By key, oldest first."""
        self.stalled: StoreError | None = None
        """Why something that has happened can't be written yet."""
        self._context, self._store, self._on_stall = context, context.store, on_stall

    @property
    def row(self) -> SessionRow:
        assert self.stored
        return self.stored

    def open_turn(self, id: str) -> LiveTurn | None:
        return next((turn for turn in self.turns.values() if turn.id == id), None)

    async def turn_number(self, id: str) -> int | None:
        if self.stored is None:
            return None
        return await self._store.run(number_of, self.stored.number, id)

    def activity(self, key: str | None) -> Activity:
        turn = self.turns.get(key or "")
        return Activity(
            session_id=self.row.id,
            turn_id=turn.id if turn else None,
            route=self.row.route,
            metadata=from_json(turn.metadata_json) if turn else None,
        )

    async def accept(
        self, new: NewTurn, refusal: QueueFull | None, *, runs_at_once: bool
    ) -> LiveTurn | None:
        """None if the turn's id has been seen.

        One that `runs_at_once` is marked as dispatched in the same commit, which saves a sync. If
        it has to wait after all, a worker's notes show that it was never written; only after a
        reboot, when they can't be trusted, would it end as interrupted without having run.
        """
        at = time.time() if runs_at_once else None
        accepted = await self._store.run(transactions.accept, self.row.number, new, refusal, at)
        if accepted is None:
            return None
        self.stored = accepted.row
        turn = self.turns[new.key] = LiveTurn(accepted.turn)
        turn.marked_text = accepted.text
        return turn

    async def dispatch(self, key: str) -> str:
        """The text for the CLI, once the turn is marked on disk."""
        turn = self.turns[key]
        text, turn.marked_text = turn.marked_text, None
        if text is None:
            turn.dispatched_at = now = time.time()
            text = await self._insist(transactions.dispatch, turn.number, now)
        return text

    async def settle(self, effect: Settle, route: str) -> Settlement:
        sink_client = self._context.sink_client
        turn = self.turns[effect.key].number if effect.prompted else _unasked(effect.key)
        settlement = await self._insist(
            transactions.settle,
            turn,
            effect.result,
            effect.bookmark,
            sink_client.split(effect.result.text, route),
            has_sink=sink_client.sink is not None,
        )
        self.stored = settlement.row
        if effect.prompted and settlement.reply:
            self.turns.pop(effect.key).end(settlement.reply)
        return settlement

    async def note(
        self, query: Callable[Concatenate[Db, int, P], SessionRow], *args: P.args, **kw: P.kwargs
    ) -> None:
        """Write what has happened to the session, however long that takes."""
        self.stored = await self._insist(query, *args, **kw)

    async def change(
        self, query: Callable[Concatenate[Db, int, P], SessionRow], *args: P.args, **kw: P.kwargs
    ) -> None:
        """Write what a caller asks for, or raise."""
        self.stored = await self._store.run(query, self.row.number, *args, **kw)

    async def _insist(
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


def _unasked(row_id: str) -> NewTurn:
    return NewTurn(id=row_id, key=row_id, prompt=None, proactive=True)
