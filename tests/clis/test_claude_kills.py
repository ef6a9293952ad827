"""The real Claude Code, with a process killed at each step of a turn and of a retirement."""

from itertools import product

import pytest

from tests.support.kills import EXPECTED_OUTCOMES, VICTIMS, expected_outcome, kill_at, outcome_of


@pytest.mark.parametrize(("step", "victim"), list(product(EXPECTED_OUTCOMES, VICTIMS)))
async def test_a_turn_ends_once_whichever_process_dies(step, victim, make_agent, state_dir, cwd):
    reply = await kill_at(step, victim, make_agent("claude"), state_dir, cwd)
    assert outcome_of(reply) == expected_outcome(step, victim)
