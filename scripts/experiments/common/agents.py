"""The agents that experiments run on. A real one needs a process with a scratch environment."""

from pathlib import Path

from tests.support.real_clis import BIN, keys_to_withhold
from worker_pool import Agent, ClaudeCode, Codex, Demo, Pi

REAL = {"claude": ClaudeCode, "codex": Codex, "pi": Pi}


def program(name: str) -> Path:
    """Return the path of the pinned version, which the tests use too."""
    return BIN / name


def agent(name: str) -> Agent:
    if name == "demo":
        return Demo()
    return REAL[name](command=program(name), env=dict.fromkeys(keys_to_withhold(name)))


def why_missing(name: str) -> str | None:
    if name == "demo" or program(name).exists():
        return None
    return f"{program(name)} is missing: install npm, and this command will install it"
