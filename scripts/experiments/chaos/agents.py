"""The agent of a storm: `Demo`, or a real CLI with a mock model that keeps a record."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scripts.experiments.chaos import processes
from scripts.experiments.chaos.journal import StormFolder
from worker_pool import Agent, Demo, Sandbox

NAMES = ["demo", "claude", "codex", "pi", "grok"]


@contextmanager
def running(name: str, folder: StormFolder) -> Iterator[Agent]:
    script = Path(__file__).with_name("wrapper.sh")
    wrapper = [Path("/bin/sh"), script, folder.locks, folder.overlaps]
    settings: dict[str, Any] = {
        "env": {processes.MARK: str(folder.path)},
        "sandbox": Sandbox(write=[folder.locks, folder.overlaps]),
    }
    if name == "demo":
        yield Demo(command=[*wrapper, *Demo._kind.program], **settings)
        return
    # A storm on `Demo` must run without the tests' folder, so these are imported only here.
    from scripts.experiments.chaos.model import serving
    from scripts.experiments.common.agents import program, why_missing
    from tests.support.real_clis import real_agent

    if problem := why_missing(name):
        sys.exit(problem)
    with serving(folder) as model:
        yield real_agent(name, model, folder.home, command=[*wrapper, program(name)], **settings)
