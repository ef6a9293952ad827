"""Measures what a session's home and its confinement add to a resume."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.sampling import interleave, steps, unpack_release
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.child import ROOT
from worker_pool import Demo

WITHOUT_HOMES = "fcfdd21"
HOST = Path(__file__).with_name("resuming_host.py")
SKILLS = 10


async def resume(size: Size) -> list[Figure]:
    """`sandbox`: a cold resume to the reply, less the same on another host in the same round.

    The agent is `ClaudeCode` with Demo's program, whose start varies far less than the real one's.
    The operator's home has settings, instructions and ten skills.
    """
    _furnish(folder := Path.home() / ".claude")
    agent = {"command": Demo._kind.program, "env": {"CLAUDE_CONFIG_DIR": str(folder)}}
    contenders: dict[str, tuple[Path, dict[str, None]]] = {
        "confined": (ROOT, {}),
        "sandbox=None": (ROOT, {"sandbox": None}),
        WITHOUT_HOMES: (unpack_release(WITHOUT_HOMES), {}),
    }
    with ExitStack() as stack:
        runs = {}
        for number, (name, (source, settings)) in enumerate(contenders.items()):
            host = subprocess.Popen(
                [sys.executable, "-P", HOST, f"state-{number}", json.dumps(agent | settings)],
                env=os.environ | {"PYTHONPATH": str(source)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            runs[name] = partial(_resume_ms, stack.enter_context(host))
        samples = await interleave(runs, steps(2 + size.starts))
    confined = samples.pop("confined")[2:]
    return [
        Figure(
            row="sandbox",
            label=f"What a confined resume takes over {name}",
            value=median(one - other for one, other in zip(confined, others[2:], strict=True)),
            unit="ms",
            at_most=5,
            samples=size.starts,
            details={"confined (ms)": median(confined), f"{name} (ms)": median(others[2:])},
        )
        for name, others in samples.items()
    ]


def _furnish(folder: Path) -> None:
    files = {"settings.json": '{"model": "sonnet"}', "CLAUDE.md": "Be brief."}
    files |= {f"skills/skill-{number}/SKILL.md": "Do it well." for number in range(SKILLS)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def _resume_ms(host: "subprocess.Popen[bytes]") -> float:
    assert host.stdin and host.stdout
    host.stdin.write(b"\n")
    return float(host.stdout.readline())
