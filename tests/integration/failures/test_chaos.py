"""A short storm, and the proof that its audit notices a pool that is broken."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.host import ROOT

KILLS_THREE_HOSTS = 14047
"""A seed whose first blows all leave running turns to recover."""
RERUNS = """
def recover(parent, lock, job):
    lock.take_over_turn(None)
    return ExitReport(unwritten=True)
"""
FORGETS = """
def recover(parent, lock, job):
    lock.take_over_turn(None)
    return ExitReport()
"""
SPARES = """
def kill_all(find):
    return True
"""


def storm(root, tmp_path, *arguments):
    command = [sys.executable, "-P", "-m", "scripts.experiments.chaos", *arguments]
    env = os.environ | {"PYTHONPATH": str(root), "TMPDIR": str(tmp_path)}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_short_storm_finds_no_fault(tmp_path, state_dir):
    result = storm(ROOT, tmp_path, "--turns=120", "--kills=30")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 loss, 0 duplicate, 0 rerun, 0 misdirected, 0 survivor" in result.stdout
    assert int(re.search(r"kills +(\d+)", result.stdout)[1]) >= 30


@pytest.mark.parametrize(
    ("module", "sabotage", "fault"),
    [
        ("_worker/recovery.py", RERUNS, "rerun"),
        ("_worker/recovery.py", FORGETS, "loss"),
        ("_system/processes.py", SPARES, "survivor"),
    ],
    ids=["reruns", "forgets", "spares"],
)
def test_the_audit_fails_on_a_broken_copy_of_the_pool(module, sabotage, fault, tmp_path, state_dir):
    copy = tmp_path / "copy"
    for package in ("worker_pool", "bridge", "scripts/experiments/chaos"):
        shutil.copytree(ROOT / package, copy / package)
    with open(copy / "worker_pool" / module, "a") as source:
        source.write(sabotage)
    result = storm(copy, tmp_path, "--turns=40", "--kills=3", f"--seed={KILLS_THREE_HOSTS}")
    assert result.returncode == 1
    assert re.search(rf"[1-9]\d* {fault}", result.stdout), result.stdout + result.stderr
