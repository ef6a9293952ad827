"""The real agent CLIs, as agents that see the mock model and nothing of this environment.

`scripts/compat` sets two variables: `TEST_CLIS_DIR` is another folder of installed CLIs, and
`TEST_CLI` names the one to test.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from tests.support.mock_model import MockModel
from worker_pool import Acp, Agent, ClaudeCode, Codex, Gemini, Grok, Hermes, OpenCode, Pi
from worker_pool._worker.drivers.programs import npm_version, parse_version

BIN = Path(os.environ.get("TEST_CLIS_DIR") or Path(__file__).parents[2] / ".clis") / "bin"
PYTHON = sys.executable
AGENT_TYPES = {
    "claude": ClaudeCode,
    "codex": Codex,
    "pi": Pi,
    "grok": Grok,
    "hermes": Hermes,
    "opencode": OpenCode,
    "gemini": Gemini,
    "qwen": Acp,
}
VENDOR_KEYS = {"claude": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY"}
ONLY = os.environ.get("TEST_CLI")
ACP_AGENTS = [name for name, kind in AGENT_TYPES.items() if issubclass(kind, Acp)]
AGENTS = [ONLY] if ONLY else ["claude", "codex", "pi", "grok", "hermes"]
"""The CLIs that the contract suite runs on. The others are too large for CI."""


def is_installed(name):
    return (BIN / name).exists()


def is_old_codex(name):
    """Versions before the pinned one lack some of its features, which the manual names."""
    version = name == "codex" and parse_version(npm_version(str(BIN / name), "@openai/codex"))
    return bool(version) and version < (0, 177)


def command(name):
    """Return the agent's `command` setting, which for plain `Acp` is the whole command line."""
    return [BIN / name, "--acp"] if name == "qwen" else BIN / name


def scratch_env(model: MockModel, home: Path) -> dict[str, str]:
    """Return all the variables that a real CLI gets. It writes only under `home`."""
    return model.configure(home) | {"PATH": path_with_node()}


def keys_to_withhold(name: str) -> list[str]:
    """Given another CLI's key, pi or Hermes may fall back from the mock model to that vendor."""
    return [key for owner, key in VENDOR_KEYS.items() if owner != name]


def path_with_node() -> str:
    node = shutil.which("node")
    folders = [os.path.dirname(os.path.realpath(node))] if node else []
    return os.pathsep.join([*folders, "/usr/bin", "/bin"])


def skip_claude_dialogs(home: Path, cwd: Path, api_key: str) -> None:
    """Answer the questions that Claude Code's terminal UI asks at its first run."""
    answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [api_key]},
        "projects": {str(cwd): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(answers))


def real_agent(
    name: str,
    model: MockModel,
    home: Path,
    *,
    env: Any = None,
    inherits: Any = (),
    without: Any = (),
    **settings: Any,
) -> Agent:
    """`env`, a mapping or a plain function of the `Start`, is merged into the scratch one.

    Of the host's variables, only those in `inherits` are left for the pool to judge.
    """
    scratch = scratch_env(model, home) | dict.fromkeys(keys_to_withhold(name))

    def from_nothing(start):
        extra = env(start) if callable(env) else env or {}
        return (
            dict.fromkeys(os.environ.keys() - inherits) | scratch | extra | dict.fromkeys(without)
        )

    share = [".qwen/settings.json"] if name == "qwen" else []
    return AGENT_TYPES[name](
        env=from_nothing, **{"command": command(name), "share": share} | settings
    )
