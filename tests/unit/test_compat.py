"""How `scripts/compat` turns pytest's report into a cell of its table, and what it installs."""

import pytest

from scripts.experiments.compat.__main__ import SuiteResult, read_report
from scripts.experiments.compat.dependencies import ROOT, lowest

PASSED = '<testcase name="a"/>'
SKIPPED = '<testcase name="b"><skipped/></testcase>'
FAILED_TWICE = '<testcase name="c"><failure/></testcase><testcase name="c"><error/></testcase>'


@pytest.mark.parametrize(
    ("cases", "result"),
    [
        (PASSED + SKIPPED, SuiteResult("passes", True)),
        (PASSED + SKIPPED + FAILED_TWICE, SuiteResult("1 of 2 tests fail", False)),
        (SKIPPED, SuiteResult("no test ran", False)),
    ],
)
def test_a_version_passes_only_if_tests_ran_and_none_failed(tmp_path, cases, result):
    (report := tmp_path / "report.xml").write_text(f"<testsuite>{cases}</testsuite>")
    assert read_report(report) == result


def test_every_dependency_has_a_lower_bound_and_is_installed_at_it():
    pyproject = (ROOT / "pyproject.toml").read_text()
    assert any(one.startswith("psutil==") for one in lowest(pyproject))
    with pytest.raises(ValueError, match="no lower bound: psutil"):
        lowest(pyproject.replace("psutil>=", "psutil<"))
