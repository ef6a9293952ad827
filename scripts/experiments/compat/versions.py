"""Chooses the versions of each CLI to test, and installs them."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from scripts.experiments.common.child import ROOT
from tests.support.real_clis import AGENT_TYPES

ROLES = ("oldest", "pinned", "newest")
PINNED_OUTSIDE_CI = {
    "opencode": "opencode-ai@1.19.5",
    "gemini": "@google/gemini-cli@0.72.0",
    "qwen": "@qwen-code/qwen-code@0.24.4",
}
RENAMED = {"@mariozechner/pi-coding-agent": "@earendil-works/pi-coding-agent"}
NODE_MAJOR = 22


@dataclass(frozen=True)
class Release:
    program: str
    package: str
    version: str

    @property
    def is_from_pypi(self) -> bool:
        return self.program == "hermes"

    @property
    def requirement(self) -> str:
        return self.package + ("==" if self.is_from_pypi else "@") + self.version


def pinned(program: str) -> Release:
    in_ci = dict(line.split() for line in os.environ["PINNED_CLIS"].splitlines())
    package, version = re.split(r"==|(?<=.)@", (in_ci | PINNED_OUTSIDE_CI)[program])
    return Release(program, package, version)


def choose(program: str, role: str, folder: Path) -> Release:
    release = pinned(program)
    if role == "oldest":
        return replace(release, version=AGENT_TYPES[program].oldest_version or release.version)
    return _newest(release, folder) if role == "newest" else release


def install(release: Release, folder: Path) -> Path:
    """Return a folder whose `bin` has this release. The tests' own copy is used if it is that."""
    target = ROOT / ".clis"
    if release != pinned(release.program) or release.program in PINNED_OUTSIDE_CI:
        target = folder / f"{release.program}-{release.version}"
    script = ["sh", "-euc", '. "$0"; install_cli "$@"', str(ROOT / "scripts/setup.sh")]
    subprocess.run([*script, str(target), release.program, release.requirement], check=True)
    return target


def put_tools_on_path(folder: Path) -> None:
    """Qwen Code and newer versions of pi need Node 22, and OpenCode downloads a missing `rg`."""
    tools = folder / "tools"
    if not (tools / "bin/node").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"install micromamba, or put Node {NODE_MAJOR}, npm and rg in {tools}/bin")
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(tools)]
        packages = ["--override-channels", "-c", "conda-forge", f"nodejs={NODE_MAJOR}", "ripgrep"]
        scratch = {"HOME": str(folder), "MAMBA_ROOT_PREFIX": str(folder / "mamba")}
        subprocess.run([*create, *packages], env=os.environ | scratch, check=True)
    os.environ["PATH"] = f"{tools}/bin{os.pathsep}{os.environ['PATH']}"


def _newest(release: Release, folder: Path) -> Release:
    package = RENAMED.get(release.package, release.package)
    if release.is_from_pypi:
        dry_run = "install --quiet --no-cache-dir --no-deps --dry-run --ignore-installed --report -"
        report = _output(sys.executable, "-m", "pip", *dry_run.split(), package)
        version = json.loads(report)["install"][0]["metadata"]["version"]
    else:
        version = _output("npm", "view", "--cache", str(folder / "npm"), package, "version")
    return Release(release.program, package, version)


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()
