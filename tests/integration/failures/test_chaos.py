"""A short run of random kills finds no fault, and its audit does notice a broken pool."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.host import ROOT

KILLS_THREE_HOSTS = 14047
"""With this seed, each of the first three kills leaves running turns to recover."""
RECOVERY_THAT_RERUNS = """
def recover(host, lock, job):
    lock.take_over_turn(None)
    return ExitReport(unwritten=True)
"""
RECOVERY_THAT_LOSES_REPLIES = """
def recover(host, lock, job):
    lock.take_over_turn(None)
    return ExitReport()
"""
CLEANUP_THAT_KILLS_NOTHING = """
def kill_all(find):
    return True
"""


def run_storm(root, tmp_path, *arguments):
    command = [sys.executable, "-P", "-m", "scripts.experiments.chaos", *arguments]
    env = os.environ | {"PYTHONPATH": str(root), "TMPDIR": str(tmp_path)}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_short_storm_finds_no_fault(tmp_path, state_dir):
    result = run_storm(ROOT, tmp_path, "--turns=120", "--kills=30")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 loss, 0 duplicate, 0 rerun, 0 misdirected, 0 survivor" in result.stdout
    assert int(re.search(r"kills +(\d+)", result.stdout)[1]) >= 30


@pytest.mark.parametrize(
    ("module", "override", "fault"),
    [
        ("_worker/recovery.py", RECOVERY_THAT_RERUNS, "rerun"),
        ("_worker/recovery.py", RECOVERY_THAT_LOSES_REPLIES, "loss"),
        ("_system/processes.py", CLEANUP_THAT_KILLS_NOTHING, "survivor"),
    ],
    ids=["rerun", "loss", "survivor"],
)
def test_the_audit_fails_on_a_broken_copy_of_the_pool(module, override, fault, tmp_path, state_dir):
    copy = tmp_path / "copy"
    for package in ("worker_pool", "bridge", "scripts/experiments/chaos"):
        shutil.copytree(ROOT / package, copy / package)
    with open(copy / "worker_pool" / module, "a") as source:
        source.write(override)
    result = run_storm(copy, tmp_path, "--turns=40", "--kills=3", f"--seed={KILLS_THREE_HOSTS}")
    assert result.returncode == 1
    assert re.search(rf"[1-9]\d* {fault}", result.stdout), result.stdout + result.stderr
