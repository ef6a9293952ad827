"""The watchdog ends a turn whose rows are finished, and never one that is healthy."""

import pytest

from worker_pool._worker.headless import watchdog
from worker_pool._worker.headless.watchdog import TurnWatchdog


def ends_at(rows, *, finishing=False, chatters=False):
    """Check as a worker does for an hour, and return when the turn was found to be over."""
    dog = TurnWatchdog(0)
    while (now := dog.check_at) < 3600:
        if chatters:
            dog.saw_output(now)
        if dog.is_over(now, rows(now), finishing=finishing):
            return now
    return None


def test_a_turn_with_no_outcome_or_with_growing_rows_is_never_ended():
    assert ends_at(lambda now: None) is None
    assert ends_at(lambda now: (int(now), True)) is None


@pytest.mark.parametrize(
    ("is_final", "state", "quiet_s"),
    [
        (True, {}, watchdog.CHECK_EVERY_S),
        (False, {}, watchdog.UNSURE_QUIET_S),
        (True, {"finishing": True}, watchdog.FINISHING_QUIET_S),
        (True, {"chatters": True}, watchdog.CHATTER_S + watchdog.CHECK_EVERY_S),
    ],
)
def test_finished_rows_end_the_turn_after_a_bounded_wait(is_final, state, quiet_s):
    assert ends_at(lambda now: (100, is_final), **state) == watchdog.CHECK_EVERY_S + quiet_s


def test_a_long_silence_is_reported_once():
    dog = TurnWatchdog(0)
    dog.saw_output(100)
    times = [watchdog.SILENCE_S + extra for extra in (99, 100, 5000)]
    assert [dog.has_gone_silent(now) for now in times] == [False, True, False]
