"""Runs the contract suite on several versions of each CLI, the other tests on the lowest
version of each dependency, and the slow cases that scripts/test leaves out, on the pinned CLIs.
It prints a table of the results."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from scripts.experiments.common.child import ROOT
from scripts.experiments.compat import dependencies, versions
from scripts.experiments.compat.versions import ROLES, Release
from tests.support.real_clis import AGENT_TYPES

DEPENDENCIES, SLOW = "dependencies", "slow"
SUBJECTS = (*AGENT_TYPES, DEPENDENCIES, SLOW)


@dataclass(frozen=True)
class SuiteResult:
    summary: str
    passed: bool


def read_report(path: Path) -> SuiteResult:
    """Read pytest's JUnit report. A test that fails and then fails its teardown counts once."""
    tests = {"passed": set[str](), "failed": set[str](), "skipped": set[str]()}
    for case in ElementTree.parse(path).iter("testcase"):
        tags = {child.tag for child in case}
        verdict = "skipped" if "skipped" in tags else "passed"
        name = f"{case.get('classname')}.{case.get('name')}"
        tests["failed" if tags & {"failure", "error"} else verdict].add(name)
    failed, ran = len(tests["failed"]), len(tests["failed"] | tests["passed"])
    summary = f"{failed} of {ran} tests fail" if failed else "passes"
    return SuiteResult(summary if ran else "no test ran", bool(ran) and not failed)


def run_suite(release: Release, folder: Path, tests: list[str] | None) -> SuiteResult:
    try:
        installed = versions.install(release, folder)
    except subprocess.CalledProcessError:
        return SuiteResult("not installed", passed=False)
    report = folder / f"{release.program}-{release.version}.xml"
    # With CI set, a missing program fails its tests instead of skipping them.
    env = {"TEST_CLIS_DIR": str(installed), "TEST_CLI": release.program, "CI": "1"}
    return run_pytest(sys.executable, tests or ["tests/clis"], report, env)


def run_on_lowest(folder: Path, tests: list[str] | None) -> SuiteResult:
    try:
        python = dependencies.install(folder)
    except subprocess.CalledProcessError:
        return SuiteResult("not installed", passed=False)
    env = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    tests = tests or ["tests/unit", "tests/integration"]
    return run_pytest(str(python), tests, folder / "lowest.xml", env)


def run_slow_cases(folder: Path, tests: list[str] | None) -> SuiteResult:
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "CI": "1"}
    arguments = ["-m", "slow", "--numprocesses=3", "--dist=loadfile", *(tests or [])]
    return run_pytest(sys.executable, arguments, folder / "slow.xml", env)


def run_pytest(python: str, tests: list[str], report: Path, env: dict[str, str]) -> SuiteResult:
    report.unlink(missing_ok=True)
    pytest = [python, "-m", "pytest", "--quiet", "--tb=short", f"--junitxml={report}"]
    command = ["scripts/offline", *pytest, *tests]
    subprocess.run(command, cwd=ROOT, env=os.environ | env, stdout=sys.stderr)
    return read_report(report) if report.exists() else SuiteResult("pytest failed", passed=False)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compat", description=__doc__)
    programs = f"any of {', '.join(SUBJECTS)} (default: all)"
    parser.add_argument("programs", nargs="*", metavar="CLI", help=programs)
    parser.add_argument("--tests", nargs="+", metavar="PATH", help="run only these tests")
    parser.add_argument("--only", choices=ROLES, action="append", help="test only this version")
    folder = "where other versions are installed, and reports are kept (default: .clis/compat)"
    parser.add_argument("--folder", type=Path, default=ROOT / ".clis/compat", help=folder)
    arguments = parser.parse_args()
    for program in set(arguments.programs) - set(SUBJECTS):
        parser.error(f"unknown CLI {program!r}: give {programs}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    chosen = arguments.programs or SUBJECTS
    results: dict[Release | str, SuiteResult] = {}
    if SLOW in chosen:  # These run first, on the same Node as in scripts/test.
        results[SLOW] = run_slow_cases(folder, arguments.tests)
    if programs := [one for one in chosen if one in AGENT_TYPES]:
        versions.put_tools_on_path(folder)
    table = ["| CLI | Oldest supported | Pinned | Newest |", "|---|---|---|---|"]
    for program in programs:
        cells = dict.fromkeys(ROLES, "not run")
        for role in arguments.only or ROLES:
            release = versions.choose(program, role, folder)
            if release not in results:
                print(f"Testing {release.requirement}", file=sys.stderr, flush=True)
                results[release] = run_suite(release, folder, arguments.tests)
            cells[role] = f"{release.version}: {results[release].summary}"
        table.append(f"| `{program}` | {' | '.join(cells.values())} |")
    if DEPENDENCIES in chosen:
        results[DEPENDENCIES] = run_on_lowest(folder, arguments.tests)
        table.append(f"| Python dependencies | {results[DEPENDENCIES].summary} | | |")
    if SLOW in chosen:
        table.append(f"| Slow cases | | {results[SLOW].summary} | |")
    print("\n".join(table))
    return 0 if all(result.passed for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
