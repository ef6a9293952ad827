"""Shares out the `max_live` places: first come first served, and the longest idle goes first."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from worker_pool._core.status import Slot

Session = TypeVar("Session", bound=Hashable)


class Slots(Generic[Session]):
    def __init__(self, max_live: int) -> None:
        self._max_live = max_live
        self._seats: dict[Session, Slot] = {}
        # Each is in the order of arrival, with the time of arrival.
        self._by_seat: dict[Slot, dict[Session, float]] = {seat: {} for seat in Slot}

    def update(self, session: Session, seat: Slot, now: float) -> None:
        earlier = self._seats.get(session, Slot.NONE)
        if seat is earlier:
            return
        if earlier is not Slot.NONE:
            del self._seats[session], self._by_seat[earlier][session]
        if seat is not Slot.NONE:
            self._seats[session], self._by_seat[seat][session] = seat, now

    def next_to_place(self) -> Session | None:
        held = len(self._seats) - len(self._by_seat[Slot.WANTED])
        return self._first(Slot.WANTED) if held < self._max_live else None

    def next_to_evict(self) -> Session | None:
        return self.longest_idle() if self._is_crowded() else None

    def longest_idle(self) -> Session | None:
        return self._first(Slot.IDLE)

    def crowded_since(self) -> float | None:
        """When the first waiter came, if those now leaving won't make room for every waiter."""
        return next(iter(self._by_seat[Slot.WANTED].values())) if self._is_crowded() else None

    def _is_crowded(self) -> bool:
        staying = len(self._seats) - len(self._by_seat[Slot.LEAVING])
        return bool(self._by_seat[Slot.WANTED]) and staying > self._max_live

    def _first(self, seat: Slot) -> Session | None:
        return next(iter(self._by_seat[seat]), None)
