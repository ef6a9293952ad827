"""Each process is killed at each step of a turn and of a retirement."""

import pytest

from tests.support.faults import hide_linux
from tests.support.kills import EXPECTED_OUTCOMES, VICTIMS, expected_outcome, kill_at, outcome_of
from worker_pool import Demo


@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("step", EXPECTED_OUTCOMES)
async def test_a_turn_ends_once_whichever_process_dies(step, victim, state_dir, cwd):
    assert outcome_of(await kill_at(step, victim, Demo(), state_dir, cwd)) == expected_outcome(
        step, victim
    )


@pytest.mark.parametrize(
    ("step", "victim"), [("running", "host"), ("answered", "all"), ("stopping_its_cli", "worker")]
)
async def test_a_turn_ends_once_without_the_features_of_linux(
    step, victim, state_dir, cwd, monkeypatch
):
    hide_linux(monkeypatch, state_dir.parent)
    assert outcome_of(await kill_at(step, victim, Demo(), state_dir, cwd)) == expected_outcome(
        step, victim
    )
