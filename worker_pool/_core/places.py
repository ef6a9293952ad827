"""Shares out the `max_live` places: first come first served, and the longest idle goes first."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from worker_pool._core.status import Seat

Session = TypeVar("Session", bound=Hashable)


class Places(Generic[Session]):
    def __init__(self, max_live: int) -> None:
        self._max_live = max_live
        self._seats: dict[Session, Seat] = {}
        # Each is in the order of arrival, with the time of arrival.
        self._by_seat: dict[Seat, dict[Session, float]] = {seat: {} for seat in Seat}

    def update(self, session: Session, seat: Seat, now: float) -> None:
        earlier = self._seats.get(session, Seat.NONE)
        if seat is earlier:
            return
        if earlier is not Seat.NONE:
            del self._seats[session], self._by_seat[earlier][session]
        if seat is not Seat.NONE:
            self._seats[session], self._by_seat[seat][session] = seat, now

    def next_to_place(self) -> Session | None:
        held = len(self._seats) - len(self._by_seat[Seat.WANTED])
        return self._first(Seat.WANTED) if held < self._max_live else None

    def next_to_evict(self) -> Session | None:
        return self.longest_idle() if self._is_crowded() else None

    def longest_idle(self) -> Session | None:
        return self._first(Seat.IDLE)

    def crowded_since(self) -> float | None:
        """When the first waiter came, if those now leaving won't make room for every waiter."""
        return next(iter(self._by_seat[Seat.WANTED].values())) if self._is_crowded() else None

    def _is_crowded(self) -> bool:
        staying = len(self._seats) - len(self._by_seat[Seat.LEAVING])
        return bool(self._by_seat[Seat.WANTED]) and staying > self._max_live

    def _first(self, seat: Seat) -> Session | None:
        return next(iter(self._by_seat[seat]), None)
