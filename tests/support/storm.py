"""Runs `scripts/chaos` from a test."""

import os
import re
import subprocess
import sys

from tests.support.host import ROOT


def run_storm(tmp_path, *arguments, root=ROOT):
    command = [sys.executable, "-P", "-m", "scripts.experiments.chaos", *arguments]
    env = os.environ | {"PYTHONPATH": str(root), "TMPDIR": str(tmp_path)}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)


def count(result, what):
    """Return the number that the storm's summary gives for this word, or 0."""
    found = re.search(rf"(\d+) {what}\b|^{what} +(\d+)", result.stdout, re.MULTILINE)
    return int(found[1] or found[2]) if found else 0
