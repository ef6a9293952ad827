"""Who gets one of the max_live places, and who leaves one."""

from worker_pool._core.slots import Slots
from worker_pool._core.status import Slot


def seated(max_live, **seats):
    """They arrive at the times 0, 1, 2 and so on."""
    places = Slots(max_live)
    for now, (session, seat) in enumerate(seats.items()):
        places.update(session, seat, now)
    return places


def test_waiters_are_placed_in_order_while_there_is_room():
    places = seated(2, a=Slot.BUSY, b=Slot.WANTED, c=Slot.WANTED)
    places.update("b", Slot.WANTED, 9)
    assert places.next_to_place() == "b"
    places.update("b", Slot.BUSY, 9)
    assert places.next_to_place() is None
    places.update("a", Slot.NONE, 9)
    assert places.next_to_place() == "c"


def test_the_longest_idle_is_evicted_and_only_one_for_each_waiter():
    places = seated(3, a=Slot.IDLE, b=Slot.IDLE, c=Slot.IDLE)
    places.update("a", Slot.BUSY, 3)
    places.update("a", Slot.IDLE, 4)
    assert places.next_to_evict() is None
    places.update("d", Slot.WANTED, 5)
    assert places.next_to_evict() == "b"
    places.update("b", Slot.LEAVING, 5)
    assert (places.next_to_evict(), places.crowded_since()) == (None, None)


def test_a_place_is_not_free_until_its_worker_is_gone():
    assert seated(1, a=Slot.LEAVING, b=Slot.WANTED).next_to_place() is None


def test_the_pool_is_crowded_since_the_first_waiter_came():
    places = seated(1, a=Slot.BUSY, b=Slot.WANTED, c=Slot.WANTED)
    assert (places.crowded_since(), places.next_to_evict()) == (1, None)


def test_more_orphans_than_places_evict_nobody_until_somebody_waits():
    assert seated(1, a=Slot.BUSY, b=Slot.IDLE).next_to_evict() is None
