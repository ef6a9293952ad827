"""A short run of random kills finds no fault, and its audit does notice a broken pool."""

import shutil

import pytest

from tests.support import releases
from tests.support.host import ROOT
from tests.support.storm import count, run_storm

HITS_MANY_RUNNING_TURNS = ["--turns=100", "--kills=25", "--plain", "--max-live=8", "--seed=14047"]
"""This seed kills four hosts, and about ten turns need recovery. A few kills might all miss."""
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


def test_a_short_storm_finds_no_fault(tmp_path, state_dir):
    result = run_storm(tmp_path, "--turns=120", "--kills=30")
    assert result.returncode == 0, result.stdout
    assert "0 loss, 0 duplicate, 0 rerun, 0 misdirected, 0 survivor" in result.stdout
    assert count(result, "kills") >= 30
    for feature in ("others", "files in", "files out", "merged", "cancelled", "previews"):
        assert count(result, feature), result.stdout
    for feature in ("host calls", "commands", "allowed", "forks", "rewinds"):
        assert count(result, feature), result.stdout


def test_no_turn_crashes_in_a_storm_that_kills_only_hosts_and_templates(tmp_path, state_dir):
    result = run_storm(tmp_path, "--turns=60", "--kills=10", "--without=crashes", "--without=disk")
    assert result.returncode == 0, result.stdout
    assert count(result, "kills") >= 10 and "crashed" not in result.stdout


def test_a_short_storm_across_an_upgrade_finds_no_fault(tmp_path, state_dir):
    releases.unpack(2, tmp_path)  # This skips the test if the history lacks that release.
    result = run_storm(tmp_path, "--upgrade=SIGTERM", "--turns=60", "--blows=10")
    assert result.returncode == 0, result.stdout
    assert 0 < count(result, "turns ended by the released version") < count(result, "turns")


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
    result = run_storm(tmp_path, *HITS_MANY_RUNNING_TURNS, root=copy)
    assert result.returncode == 1
    assert count(result, fault), result.stdout
