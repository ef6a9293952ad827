"""The agent of a storm: `Demo`, or a real CLI with a mock model that keeps a record."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scripts.experiments.chaos import processes
from scripts.experiments.chaos.journal import StormFolder
from worker_pool import Agent, Demo, Sandbox

NAMES = ["demo", "claude", "codex", "pi", "grok"]


def tool_directive(name: str, folder: StormFolder, tool: str, turn: str) -> str:
    """Return the words that have this agent run a `shell` command, or call that host tool."""
    if tool == "shell":  # Some agents ask only about a risky command.
        command = f"echo {turn} >>{folder.commands_run} && rm -rf nothing && sleep 0.2"
        return "{{" + f"{'risky' if name == 'codex' else 'tool'}:{command}" + "}}"
    prefix = {"demo": "", "codex": "mcp__host."}.get(name, "mcp__host__")
    arguments: dict[str, Any] = {"turn": turn}
    if name == "grok":
        prefix, tool, arguments = (
            "",
            "use_tool",
            {"tool_name": f"host__{tool}", "tool_input": arguments},
        )
    return "{{" + f"call:{prefix}{tool} {json.dumps(arguments, indent=0)} " + "}}"


@contextmanager
def running(name: str, folder: StormFolder) -> Iterator[Agent]:
    script = Path(__file__).with_name("wrapper.sh")
    wrapper = [Path("/bin/sh"), script, folder.locks, folder.overlaps]
    settings: dict[str, Any] = {
        "env": {processes.MARK: str(folder.path)},
        "sandbox": Sandbox(write=[folder.locks, folder.overlaps, folder.commands_run]),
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
