"""The settings that every agent takes."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from worker_pool._agents.kind import Copy, Kind
from worker_pool._errors import InvalidRequest

Word = str | os.PathLike[str]
Args = Sequence[Word]
Env = Mapping[str, Word | None]


def _check_words(name: str, words: object) -> None:
    if isinstance(words, str) or not isinstance(words, Sequence):
        raise InvalidRequest(f"{name} must be a list, not {type(words).__name__}")
    for word in words:
        if not isinstance(word, str | os.PathLike) or not word or "\0" in os.fsdecode(word):
            raise InvalidRequest(f"{name} has {word!r}, which is neither a name nor a path")


@dataclass(frozen=True, kw_only=True)
class Start:
    """The argument of an agent's `args`, `env` and `sandbox` functions: one start of the CLI."""

    session_id: str
    generation: int
    options: Any
    cwd: str
    """The session's working folder."""
    home: str
    """The session's own home folder."""
    shared_dirs: tuple[str, ...]
    """The pool's folders that a wrapper must let the agent read, for its files and for `send`."""


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Confines an agent to its session. `read` and `write` name more paths that it may use."""

    read: Sequence[Word] = ()
    write: Sequence[Word] = ()

    def __post_init__(self) -> None:
        _check_words("Sandbox.read", self.read)
        _check_words("Sandbox.write", self.write)


@dataclass(frozen=True, kw_only=True)
class Agent:
    """The base class of the agents, for use in annotations.

    `command` replaces the program, and `args` are added to it. The CLI gets those of the host's
    variables that it needs or that `pass_env` names, and then `env`, where None removes one.
    `share` names more of the operator's files that appear in each session's home. With
    `sandbox=None` the CLI is not confined. A CLI that is not `resumable` is never suspended.
    `instructions` are added to the CLI's system prompt. A session may have its own, and its own
    `model`.
    """

    command: Word | Args | None = None
    args: Args | Callable[[Start], Args | Awaitable[Args]] = field(default=(), repr=False)
    env: Env | Callable[[Start], Env | Awaitable[Env]] | None = field(default=None, repr=False)
    pass_env: Sequence[str] = ()
    share: Sequence[Word] = ()
    sandbox: Sandbox | Callable[[Start], Sandbox | Awaitable[Sandbox | None] | None] | None = (
        Sandbox()
    )
    resumable: bool = True
    model: str | None = None
    instructions: str | None = field(default=None, repr=False)

    oldest_version: ClassVar[str | None] = None
    """The oldest version of the CLI that the pool will start."""

    _kind: ClassVar[Kind]

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_kind"):
            cls.oldest_version = cls._kind.oldest_version

    @staticmethod
    def _copies_for(model: str | None, instructions: str) -> list[Copy]:
        """Return the files from which the CLI takes these, unless its driver can pass them."""
        return []

    def __post_init__(self) -> None:
        from worker_pool import _checks as checks  # A worker loads this module, and needs no check.

        checks.model(self.model)
        checks.instructions(self.instructions)
        if isinstance(self.args, str):
            raise InvalidRequest("args must be a list of arguments, not one string")
        if self.command is not None and not self.command:
            raise InvalidRequest("command is empty: give a program, or None for the usual one")
        _check_words("pass_env", self.pass_env)
        _check_words("share", self.share)
        if not (isinstance(self.sandbox, Sandbox | None) or callable(self.sandbox)):
            raise InvalidRequest("sandbox must be a Sandbox, a function that gives one, or None")
