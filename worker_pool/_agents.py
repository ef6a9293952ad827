"""The agents. In the host an agent is plain data, and its driver runs in the worker."""

import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from worker_pool._errors import InvalidRequest

Word = str | os.PathLike[str]
Args = Sequence[Word]
Env = Mapping[str, Word | None]


@dataclass(frozen=True, kw_only=True)
class Start:
    """The argument of an agent's `args` and `env` functions. It describes one start of the CLI."""

    session_id: str
    generation: int
    options: Any
    cwd: str = field(default="", compare=False)
    """The session's working folder."""
    shared_dirs: tuple[str, ...] = field(default=(), compare=False)
    """The pool's folders that a sandbox must let the agent read, for its files and for `send`."""


@dataclass(frozen=True, kw_only=True)
class Agent:
    """The base class of the agents, for use in annotations.

    `command` replaces the program, and `args` are added to it. `env` is merged into the host's
    environment at each start, where None removes a variable. A CLI that is not `resumable` is
    never suspended.
    """

    command: Word | Args | None = None
    args: Args | Callable[[Start], Args | Awaitable[Args]] = field(default=(), repr=False)
    env: Env | Callable[[Start], Env | Awaitable[Env]] | None = field(default=None, repr=False)
    resumable: bool = True

    oldest_version: ClassVar[str | None] = None
    """The oldest version of the CLI that the pool will start."""

    _name: ClassVar[str]
    """The name of the agent's driver. In a pool with one agent, it is the agent's name too."""
    _program: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        if isinstance(self.args, str):
            raise InvalidRequest("args must be a list of arguments, not one string")
        if self.command is not None and not self.command:
            raise InvalidRequest("command is empty: give a program, or None for the usual one")


class ClaudeCode(Agent):
    """Claude Code, in its headless mode."""

    oldest_version = "2.1.309"
    _name = "claude"
    _program = ("claude",)


class Codex(Agent):
    """Codex, as `codex app-server`."""

    oldest_version = "0.153.0"
    _name = "codex"
    _program = ("codex",)


class Pi(Agent):
    """pi, in its RPC mode."""

    oldest_version = "0.73.1"
    _name = "pi"
    _program = ("pi",)


class Demo(Agent):
    """A small real process for testing a bot. It echoes its prompt, and needs no account."""

    _name = "demo"
    _program = (sys.executable, "-I", "-S", str(Path(__file__).parent / "_demo" / "agent.py"))


class Acp(Agent):
    """Any agent that speaks the Agent Client Protocol on stdio. `command` is its command line."""

    _name = "acp"
    _program: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.command or self._program):
            example = 'command = ["qwen", "--acp"]'
            raise InvalidRequest(f"an ACP agent needs its whole command line, such as {example}")


class Hermes(Acp):
    """Hermes, as `hermes acp`."""

    oldest_version = "0.19.0"
    _name = "hermes"
    _program = ("hermes",)


class Grok(Acp):
    """Grok, as `grok agent --no-leader stdio`."""

    oldest_version = "1.0.41"
    _name = "grok"
    _program = ("grok",)


class OpenCode(Acp):
    """OpenCode, as `opencode acp`."""

    oldest_version = "1.19.5"
    _name = "opencode"
    _program = ("opencode",)


class Gemini(Acp):
    """Gemini CLI, as `gemini --acp`."""

    oldest_version = "0.72.0"
    _name = "gemini"
    _program = ("gemini",)
