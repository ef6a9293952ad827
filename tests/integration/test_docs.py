"""Every Python example of the manual runs as pasted, and every link leads somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# An example may be followed by a block that shows what it prints.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")
INLINE_CODE = re.compile(r"`[^`\n]+`")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


@pytest.mark.parametrize(
    ("code", "output"),
    [
        pytest.param(*example, id=f"{page.name}-{number}")
        for page in PAGES
        for number, example in enumerate(EXAMPLE.findall(page.read_text()), start=1)
    ],
)
def test_an_example_runs(code, output, cwd, state_dir, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # A reader may have no plugin.
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (cwd / "example.py").write_text(code)
    runner = ["-m", "pytest", "--basetemp", state_dir] if "def test_" in code else []
    command = [sys.executable, *runner, "example.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    if output:
        assert done.stdout == output


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit_and_can_enable_it(tmp_path):
    (unit,) = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)
    (path := tmp_path / "etc/systemd/system/pool.service").parent.mkdir(parents=True)
    path.write_text(unit.replace("/srv/pool/venv", sys.prefix))
    verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (verified.returncode, "pool.service" in verified.stderr) == (0, False), verified.stderr
    subprocess.run(["systemctl", "--root", tmp_path, "enable", "pool"], check=True)
    assert (path.parent / "multi-user.target.wants/pool.service").is_symlink()
    assert {"OOMPolicy=continue", "KillMode=process", "TimeoutStopSec=1h"} <= set(unit.split())


def test_the_readme_lists_every_page():
    listed = {path for path, _ in LINK.findall(PAGES[0].read_text().partition("## The manual")[2])}
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(INLINE_CODE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = HEADING.findall(target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
