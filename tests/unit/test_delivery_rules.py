"""The pure decisions of delivery."""

from uuid import UUID

import pytest

from worker_pool import Outcome, RetryLater
from worker_pool._delivery import rules
from worker_pool._store.messages import InterimText
from worker_pool._store.notices import Notice


@pytest.mark.parametrize(
    ("error", "tries", "left_s", "delay_s"),
    [
        (RetryLater(), 0, 60, 1),
        (RetryLater(7), 100, 60, 7),
        (RetryLater(0), 100, 60, 2),
        (RetryLater(7), 0, 3, 3),
        (RetryLater(7), 1, 0, None),
        (RetryLater(-1), 0, 60, 0),
        (RetryLater(float("nan")), 0, 60, 0),
        (RetryLater(float("inf")), 0, 60, 60),
        (TimeoutError(), 0, 60, None),
        (ConnectionRefusedError(), 0, 60, None),
    ],
)
def test_only_retry_later_gets_another_try_and_within_bounds(error, tries, left_s, delay_s):
    assert rules.retry_delay_s(error, tries, left_s) == delay_s


@pytest.mark.parametrize(
    ("returned", "kept"),
    [
        ("né", "né"),
        (0, "0"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        *((odd, None) for odd in (None, True, b"1", {"token": "secret"}, object(), "\ud800")),
    ],
)
def test_only_what_can_be_an_id_is_kept_as_one(returned, kept):
    assert rules.platform_id(returned) == kept


@pytest.mark.parametrize(
    ("said", "suppressed"),
    [
        ([], False),
        ([InterimText("working", final=False, all_sent=True)], False),
        ([InterimText("done", final=True, all_sent=True)], True),
        ([InterimText("done", final=True, all_sent=False)], False),
        ([InterimText(" 42", final=False, all_sent=True)], True),
        ([InterimText("42", final=False, all_sent=False)], False),
        (
            [
                InterimText("42", final=True, all_sent=False),
                InterimText("hm", final=False, all_sent=True),
            ],
            False,
        ),
    ],
)
def test_a_reply_is_suppressed_only_by_its_like_or_a_final_that_was_sent(said, suppressed):
    assert rules.is_suppressed("42\n", said) is suppressed


def test_only_a_turn_that_ran_its_course_clears_notices():
    assert list(filter(rules.clears_notices, Outcome)) == ["replied", "silent"]


def test_notices_stand_before_the_prompt_each_on_one_line():
    notices = [Notice(7, "failed", 'né "x"\ny'), Notice(8, "unconfirmed", "z" * 81)]
    assert rules.with_notices("hi", notices).split("\n") == [
        "[Delivery notice: an earlier message (m7) was not delivered to the chat. "
        'It began: "né \\"x\\"\\ny"]',
        "[Delivery notice: an earlier message (m8) may not have been delivered to the chat. "
        f'It began: "{"z" * 80}"]',
        "",
        "hi",
    ]
    assert rules.with_notices("hi", []) == "hi"
