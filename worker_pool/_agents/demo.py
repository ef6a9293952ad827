"""The demo agent's record."""

import os
import sys
from dataclasses import dataclass

from worker_pool._agents import claude
from worker_pool._agents.base import Agent, Sandbox
from worker_pool._agents.kind import Home, Kind, Variables

PROGRAM = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_demo", "run.py")


@dataclass(frozen=True, kw_only=True)
class Demo(Agent):
    """A small real process for testing a bot. It echoes its prompt, and needs no account.

    It runs no tool, so it is confined only if it is given a `sandbox`.
    """

    sandbox: Sandbox | None = None

    _kind = Kind(
        name="demo",
        program=[sys.executable, "-I", "-S", PROGRAM],
        oldest_version=None,
        driver="claude.ClaudeDriver",
        format="claude",
        home=Home(
            folders={"CLAUDE_CONFIG_DIR": claude.FOLDER},
            locate=None,
            linked=[],
            copied=[],
            settings=[],
            login=None,
            left_out=[],
            tied_to_path=[],
            filed_by_cwd=[],
            transcripts=claude.TRANSCRIPTS,
        ),
        variables=Variables(passed=[], providers=[], withheld=[]),
    )
