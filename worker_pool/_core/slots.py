"""Allocates the `max_live` slots: waiters are served in order, and the longest idle is evicted."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from worker_pool._core.inputs import Input, SlotGranted, SuspendAsked
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.status import Slot

S = TypeVar("S", bound=Hashable)
"""The type that identifies a session."""

EVICTION = SuspendAsked(SuspendRequest.for_idle("capacity"))


class Slots(Generic[S]):
    def __init__(self, max_live: int) -> None:
        self._max_live = max_live
        self._slots: dict[S, Slot] = {}
        # For each value of `Slot`, when each of its sessions got that value, oldest first.
        self._arrivals: dict[Slot, dict[S, float]] = {slot: {} for slot in Slot}
        self._allocating = self._stopped = False

    def update(self, session: S, slot: Slot, now: float) -> None:
        earlier = self._slots.get(session, Slot.NONE)
        if slot is earlier:
            return
        if earlier is not Slot.NONE:
            del self._slots[session], self._arrivals[earlier][session]
        if slot is not Slot.NONE:
            self._slots[session], self._arrivals[slot][session] = slot, now

    def allocate(self, handle: Callable[[S, Input], object]) -> None:
        """Grant the free slots, and evict an idle session for each waiter that is left.

        `handle` gives an input to a session's machine, and must lead to its `update`.
        """
        # `handle` usually calls this method again.
        if self._allocating or self._stopped or not self._arrivals[Slot.WANTED]:
            return
        self._allocating = True
        try:
            while waiter := self.next_to_grant():
                handle(waiter, SlotGranted())
            while idle := self.next_to_evict():
                handle(idle, EVICTION)
        finally:
            self._allocating = False

    def stop_allocating(self) -> None:
        """Grant no more slots, so that a pool that is closing starts no worker."""
        self._stopped = True

    def next_to_grant(self) -> S | None:
        held = len(self._slots) - len(self._arrivals[Slot.WANTED])
        return self._first(Slot.WANTED) if held < self._max_live else None

    def next_to_evict(self) -> S | None:
        return self.longest_idle() if self._is_short_of_slots() else None

    def longest_idle(self) -> S | None:
        return self._first(Slot.IDLE)

    def slot_wanted_since(self) -> float | None:
        """Return when the first waiter came, or None if retirements will free enough slots."""
        return (
            next(iter(self._arrivals[Slot.WANTED].values())) if self._is_short_of_slots() else None
        )

    def _is_short_of_slots(self) -> bool:
        staying = len(self._slots) - len(self._arrivals[Slot.LEAVING])
        return bool(self._arrivals[Slot.WANTED]) and staying > self._max_live

    def _first(self, slot: Slot) -> S | None:
        return next(iter(self._arrivals[slot]), None)
