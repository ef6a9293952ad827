"""The load experiment's command, on a tiny day."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def load(state_dir):
    """Run the experiment inside the test's folder, so that the check for leftovers covers it."""

    def run(flags):
        return subprocess.run(
            [sys.executable, "-m", "scripts.experiments.load", "--no-picture", *flags.split()],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TMPDIR": str(state_dir.parent)},
            capture_output=True,
            text=True,
        )

    return run


def test_rotation_costs_no_reply_when_it_is_deferred(load):
    day = "--sessions 3 --rate 4 --duration 1 --turn-length 0.5 --rotate-every 0.6 --max-live 2"
    done = load(f"{day} --sink-failure-rate 0 --policy never --policy defer --json")
    assert done.returncode == 0, done.stderr
    never, defer = json.loads(done.stdout)["results"]
    assert never["fates"]["delivered"] == defer["fates"]["delivered"] == 4
    assert never["starts"] == never["peak_live"] == 3
    assert defer["peak_live"] <= 2
    assert never["peak_memory_mb"] > 0


def test_killing_at_once_cuts_a_turn_that_would_have_gone_on(load):
    day = "--sessions 1 --rate 10 --duration 0.1 --turn-length 999 --rotate-every 1"
    done = load(f"{day} --policy kill")
    assert done.returncode == 0, done.stderr
    assert re.search(r"Replies cut\W+1\W", done.stdout)


def test_a_day_too_big_for_the_machine_is_refused_before_it_begins(load):
    done = load("--sessions 1000000 --rate 1000 --duration 1000")
    assert done.returncode == 1
    assert "lower --sessions to" in done.stderr
