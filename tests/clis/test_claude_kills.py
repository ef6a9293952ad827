"""The real Claude Code, with a process killed at each step of a turn and of a retirement."""

import os
from itertools import product

import pytest

from tests.support.kills import EXPECTED_OUTCOMES, VICTIMS, expected_outcome, kill_at, outcome_of

SOME = [
    ("starting", "cli"),
    ("dispatched", "worker"),
    ("written", "host"),
    ("running", "cli"),
    ("running", "host"),
    ("answered", "all"),
    ("reported", "template"),
    ("asked_to_retire", "worker"),
    ("stopping_its_cli", "host"),
]
CASES = list(product(EXPECTED_OUTCOMES, VICTIMS)) if os.environ.get("EVERY_KILL") else SOME


@pytest.mark.parametrize(("step", "victim"), CASES)
async def test_a_turn_ends_once_whichever_process_dies(step, victim, make_agent, state_dir, cwd):
    reply = await kill_at(step, victim, make_agent("claude"), state_dir, cwd)
    assert outcome_of(reply) == expected_outcome(step, victim)
