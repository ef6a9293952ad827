"""The real agent CLIs, as agents that see the mock model and nothing of this environment."""

import os
import shutil
from pathlib import Path
from typing import Any

from tests.support.mock_model import MockModel
from worker_pool import Agent, ClaudeCode, Codex, Pi

BIN = Path(__file__).parents[2] / ".clis/node_modules/.bin"
AGENTS = {"claude": ClaudeCode, "codex": Codex, "pi": Pi}


def is_installed(name):
    return (BIN / name).exists()


def scratch_env(model: MockModel, home: Path) -> dict[str, str]:
    """All the variables that a real CLI gets. It writes only under `home`."""
    node = shutil.which("node")
    folders = [os.path.dirname(os.path.realpath(node))] if node else []
    return model.configure(home) | {"PATH": os.pathsep.join([*folders, "/usr/bin", "/bin"])}


def real_agent(
    name: str, model: MockModel, home: Path, *, env: Any = None, **settings: Any
) -> Agent:
    """`env`, a mapping or a plain function of the `Start`, is laid over the scratch one."""
    scratch = scratch_env(model, home)

    def from_nothing(start):
        extra = env(start) if callable(env) else env or {}
        return dict.fromkeys(os.environ) | scratch | extra

    return AGENTS[name](env=from_nothing, **{"command": BIN / name} | settings)
