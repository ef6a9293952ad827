"""Makes a Python environment with the lowest version of each dependency that the package allows."""

import subprocess
import sys
import tomllib
from pathlib import Path

from scripts.experiments.common.child import ROOT

NOT_FOR_PYTEST = ("agent-worker-pool[cluster]", "import-linter", "mypy", "ruff")
"""The linters are left out, since they need newer versions of some of the same libraries."""


def lowest(pyproject: str) -> list[str]:
    """Return what the tests need, with each lower bound as an exact version."""
    project = tomllib.loads(pyproject)["project"]
    extras = project["optional-dependencies"]
    for_users = [*project["dependencies"], *extras["cluster"]]
    if unbounded := [one for one in for_users if ">=" not in one]:
        raise ValueError(f"these dependencies have no lower bound: {', '.join(unbounded)}")
    needed = (one for one in (*for_users, *extras["test"]) if one not in NOT_FOR_PYTEST)
    return [one.replace(">=", "==") for one in needed]


def install(folder: Path) -> Path:
    """Return the environment's Python."""
    venv = folder / "lowest"
    subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
    pip = [str(venv / "bin/pip"), "install", "--quiet", "--disable-pip-version-check"]
    requirements = lowest((ROOT / "pyproject.toml").read_text())
    subprocess.run([*pip, "--no-cache-dir", "--editable", str(ROOT), *requirements], check=True)
    return venv / "bin/python"
