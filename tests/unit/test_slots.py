"""Who gets one of the max_live slots, and who leaves one."""

from worker_pool._core.inputs import SlotGranted
from worker_pool._core.slots import EVICTION, Slots
from worker_pool._core.status import Slot


def slots_with(max_live, **held):
    """Return `Slots` with these sessions, which arrive at the times 0, 1, 2 and so on."""
    slots = Slots(max_live)
    for now, (session, slot) in enumerate(held.items()):
        slots.update(session, slot, now)
    return slots


def test_waiters_get_slots_in_order_while_there_is_room():
    slots = slots_with(2, a=Slot.BUSY, b=Slot.WANTED, c=Slot.WANTED)
    slots.update("b", Slot.WANTED, 9)
    assert slots.next_to_grant() == "b"
    slots.update("b", Slot.BUSY, 9)
    assert slots.next_to_grant() is None
    slots.update("a", Slot.NONE, 9)
    assert slots.next_to_grant() == "c"


def test_the_longest_idle_is_evicted_and_only_one_for_each_waiter():
    slots = slots_with(3, a=Slot.IDLE, b=Slot.IDLE, c=Slot.IDLE)
    slots.update("a", Slot.BUSY, 3)
    slots.update("a", Slot.IDLE, 4)
    assert slots.next_to_evict() is None
    slots.update("d", Slot.WANTED, 5)
    assert slots.next_to_evict() == "b"
    slots.update("b", Slot.LEAVING, 5)
    assert (slots.next_to_evict(), slots.slot_wanted_since()) == (None, None)


def test_a_slot_is_not_free_until_its_worker_is_gone():
    assert slots_with(1, a=Slot.LEAVING, b=Slot.WANTED).next_to_grant() is None


def test_a_slot_is_wanted_since_the_first_waiter_came():
    slots = slots_with(1, a=Slot.BUSY, b=Slot.WANTED, c=Slot.WANTED)
    assert (slots.slot_wanted_since(), slots.next_to_evict()) == (1, None)


def test_more_orphans_than_slots_evict_nobody_until_somebody_waits():
    assert slots_with(1, a=Slot.BUSY, b=Slot.IDLE).next_to_evict() is None


def allocated(slots):
    """Return the inputs of one allocation, for sessions that ask for another as a runner does."""
    given = []

    def handle(session, input):
        given.append((session, input))
        slots.allocate(handle)
        slots.update(session, Slot.LEAVING if input is EVICTION else Slot.BUSY, 9)

    slots.allocate(handle)
    return given


def test_an_allocation_grants_what_is_free_and_evicts_for_the_other_waiters():
    slots = slots_with(2, a=Slot.IDLE, b=Slot.WANTED, c=Slot.WANTED)
    assert allocated(slots) == [("b", SlotGranted()), ("a", EVICTION)]
    slots.update("a", Slot.NONE, 9)
    assert allocated(slots) == [("c", SlotGranted())]


def test_a_closing_pool_grants_no_slot():
    slots = slots_with(1, a=Slot.WANTED)
    slots.stop_allocating()
    assert allocated(slots) == []
