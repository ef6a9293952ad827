"""A short storm on each real CLI finds no fault."""

import pytest

from tests.support.storm import count, run_storm


@pytest.mark.parametrize("name", ["claude", "codex", "pi", "grok"])
def test_a_short_storm_finds_no_fault(name, make_agent, tmp_path, state_dir):
    make_agent(name)  # This skips the test if the CLI is not installed.
    result = run_storm(tmp_path, f"--agent={name}", "--sessions=2", "--turns=20", "--blows=8")
    assert result.returncode == 0, result.stdout
    assert count(result, "kills") + count(result, "others") >= 8
    assert count(result, "replied") >= 10 and count(result, "previews"), result.stdout
