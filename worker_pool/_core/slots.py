"""Shares out the `max_live` slots: waiters are served in order, and the longest idle is evicted."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from worker_pool._core.inputs import Input, SlotGranted, SuspendAsked
from worker_pool._core.phases import SuspendRequest
from worker_pool._core.status import Slot

S = TypeVar("S", bound=Hashable)
"""Whatever stands for a session."""

EVICTION = SuspendAsked(SuspendRequest.for_idle("capacity"))


class Slots(Generic[S]):
    def __init__(self, max_live: int) -> None:
        self._max_live = max_live
        self._slots: dict[S, Slot] = {}
        # For each kind of slot, its sessions in the order of their arrival, with its time.
        self._arrivals: dict[Slot, dict[S, float]] = {slot: {} for slot in Slot}
        self._sharing = self._stopped = False

    def update(self, session: S, slot: Slot, now: float) -> None:
        earlier = self._slots.get(session, Slot.NONE)
        if slot is earlier:
            return
        if earlier is not Slot.NONE:
            del self._slots[session], self._arrivals[earlier][session]
        if slot is not Slot.NONE:
            self._slots[session], self._arrivals[slot][session] = slot, now

    def share_out(self, tell: Callable[[S, Input], object]) -> None:
        """Grant the free slots, and evict an idle session for each waiter that is left.

        `tell` gives an input to a session's machine, and must lead to an `update` of that session.
        """
        # `tell` usually calls this method again.
        if self._sharing or self._stopped or not self._arrivals[Slot.WANTED]:
            return
        self._sharing = True
        try:
            while waiter := self.next_to_grant():
                tell(waiter, SlotGranted())
            while idle := self.next_to_evict():
                tell(idle, EVICTION)
        finally:
            self._sharing = False

    def stop_sharing(self) -> None:
        """While the pool closes, a slot that one session leaves must go to no other."""
        self._stopped = True

    def next_to_grant(self) -> S | None:
        held = len(self._slots) - len(self._arrivals[Slot.WANTED])
        return self._first(Slot.WANTED) if held < self._max_live else None

    def next_to_evict(self) -> S | None:
        return self.longest_idle() if self._is_crowded() else None

    def longest_idle(self) -> S | None:
        return self._first(Slot.IDLE)

    def crowded_since(self) -> float | None:
        """When the first waiter came, if the sessions now leaving won't make room for them all."""
        return next(iter(self._arrivals[Slot.WANTED].values())) if self._is_crowded() else None

    def _is_crowded(self) -> bool:
        staying = len(self._slots) - len(self._arrivals[Slot.LEAVING])
        return bool(self._arrivals[Slot.WANTED]) and staying > self._max_live

    def _first(self, slot: Slot) -> S | None:
        return next(iter(self._arrivals[slot]), None)
