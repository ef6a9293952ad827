"""The arithmetic behind the benchmark's verdicts, and the load experiment's day."""

from dataclasses import replace

import pytest

from scripts.experiments.bench.figures import Figure, amount
from scripts.experiments.common.agents import agent
from scripts.experiments.common.stats import median_floor, percentile
from scripts.experiments.load.day import Day, arrivals, why_too_big
from scripts.experiments.load.results import Sample, add_up, fate
from worker_pool import Delivery, DeliveryStatus, Outcome, Reply

DAY = Day(
    agent="demo",
    sessions=500,
    rate=20,
    turn_s=0.25,
    max_live=30,
    idle_timeout_s=3,
    rotate_s=12,
    sink_failure_rate=0.1,
    duration_s=50,
    seed=0,
)


@pytest.mark.parametrize(("percent", "expected"), [(0, 1), (50, 100), (99, 198), (100, 200)])
def test_a_percentile_is_the_value_at_the_nearest_rank(percent, expected):
    assert percentile(range(200, 0, -1), percent) == expected


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (6, 1), (9, 2), (20, 6), (100, 40)])
def test_the_floor_of_a_median_agrees_with_the_sign_tests_table(count, rank):
    assert median_floor(range(count, 0, -1)) == rank


@pytest.mark.parametrize(
    ("fields", "met"),
    [
        ({"value": 3, "at_most": 3}, True),
        ({"value": 3.01, "at_most": 3}, False),
        ({"value": 1, "at_most": 0}, False),
        ({"value": 25, "baseline": 20, "at_most": 1.25}, True),
        ({"value": 25.1, "baseline": 20, "at_most": 1.25}, False),
        ({"value": 0.5, "baseline": 0, "at_most": 1}, False),
        ({"value": 11, "baseline": 10, "at_most": 1, "noise": 1}, True),
        ({"value": 12, "baseline": 10, "at_most": 1, "noise": 1}, False),
    ],
)
def test_a_target_bounds_the_ratio_if_there_is_a_baseline_and_else_the_value(fields, met):
    assert Figure(row="warm", label="", unit="ms", **fields).met is met


def test_an_amount_keeps_three_digits_or_all_its_whole_ones():
    assert [amount(n, "ms") for n in (1.2345, 99.99, 12345.6)] == ["1.23 ms", "100 ms", "12,346 ms"]


def test_a_day_has_the_prompts_sessions_turns_and_failures_that_were_asked_for():
    day = arrivals(DAY)
    times = [arrival.at_s for arrival in day]
    assert len(day) == 1000
    assert times == sorted(times) and 0 <= times[0] < times[-1] < 50
    assert {arrival.session for arrival in day} == set(range(500))
    assert sum(arrival.turn_s for arrival in day) / 50 == pytest.approx(5, rel=0.05)
    assert sum(arrival.send_fails for arrival in day) == pytest.approx(100, rel=0.3)


def test_the_seed_alone_picks_the_arrivals():
    assert arrivals(DAY) == arrivals(replace(DAY, max_live=1)) != arrivals(replace(DAY, seed=1))


def test_only_the_sessions_that_a_policy_keeps_live_must_fit_in_memory():
    assert why_too_big(DAY, "defer", 200, 12_000) is None
    assert "lower --sessions to 25," in why_too_big(DAY, "never", 200, 10_000)
    assert "lower --max-live to 12," in why_too_big(DAY, "defer", 200, 5_000)


@pytest.mark.parametrize(
    ("outcome", "status", "posted", "expected"),
    [
        ("replied", "sent", ["echo: mine"], "delivered"),
        ("replied", "sent", [], "lost"),
        ("replied", "sent", ["echo: another's"], "lost"),
        ("replied", "sent", ["echo: mine"] * 2, "repeated"),
        ("replied", "failed", [], "send_failed"),
        ("silent", None, [], "lost"),
        ("interrupted", None, [], "cut"),
        ("failed", None, [], "turn_failed"),
    ],
)
def test_a_reply_is_judged_by_what_the_platform_has(outcome, status, posted, expected):
    reply = Reply(session_id="chat", turn_id="turn", outcome=Outcome(outcome))
    deliveries = [Delivery(handle="m1", status=DeliveryStatus(status))] if status else []
    assert fate("mine", reply, deliveries, posted) == expected


def test_a_reply_that_was_cut_does_not_count_as_a_quick_one():
    samples = [Sample(0, 3, 10), Sample(1, 2, 50)]
    result = add_up("kill", samples, [("cut", 0.5, 0), ("delivered", 1, 0.25)], 2)
    assert (result.peak_live, result.peak_memory_mb, result.cut_at_s) == (3, 50, [0.5])
    assert result.wait_ms["p50"] == 250
    assert add_up("kill", samples, [("cut", 0.5, 0)], 1).wait_ms["p50"] is None


def test_a_cli_of_an_experiment_gets_no_key_of_another_vendor():
    assert agent("pi").env == {"ANTHROPIC_API_KEY": None, "GEMINI_API_KEY": None}
    assert "ANTHROPIC_API_KEY" not in agent("claude").env
