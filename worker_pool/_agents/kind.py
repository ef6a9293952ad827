"""The record of one kind of agent. No field has a default, so that none can be forgotten.

A path in a record is a place in a session's home, and may be a glob. The operator's file for that
place lies at the same place in the operator's home, unless a variable has moved its folder.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from worker_pool._records import record

Json = dict[str, Any]

INSTRUCTIONS = ".worker-pool/instructions.md"
"""The place for a session's instructions, if its CLI can be told to read them from any file."""


@record
class Copy:
    """A file of which each session gets a copy, since its CLI writes it or must read another."""

    place: str
    edit: Callable[[Json], Json] | None = None
    """Makes the copy from the operator's settings. A broken file is copied as it is."""
    merge: Callable[[Json, Json, str], Json] | None = None
    """For JSON in which the CLI keeps its state, so that the operator's is never copied whole.

    It takes the operator's state, the session's own and its working folder.
    """
    added: str = ""
    """Text that follows the operator's own. The copy is then made even if the operator has none."""


@record
class LinkedLogin:
    """A login that the CLI refreshes through a link, so that every session can have one."""

    place: str
    lock: str | None
    """The name of the CLI's own lock file, if a link to that keeps two refreshes apart."""
    expires_at: Callable[[Json], float] | None
    """When the CLI will next refresh this login, if the pool must keep two refreshes apart."""


@record
class RenamedLogin:
    """A login that the CLI refreshes by renaming a new file over it, which would replace a link."""

    place: str
    variable: str
    """Tells the CLI where the login is."""
    names_folder: bool
    """True if the variable names the login's folder, and False if it names the file."""


@record
class Provider:
    """What a CLI needs only if it is set up for this provider of models."""

    signs: Sequence[str]
    """Any of these shows that it is: a variable that is set, or a name in its settings or args."""
    variables: Sequence[str]
    linked: Sequence[str] = ()


@record
class Transcripts:
    """Where a CLI keeps its conversations, if the start of a transcript is itself a transcript."""

    folder: str
    pattern: str
    """The glob in that folder for one transcript, with `{}` for its conversation's id."""
    indexes: Sequence[str]
    """What the CLI rebuilds from its transcripts, and so must go when one is cut."""


@record
class Home:
    """Where a CLI keeps its files, and which of the operator's appear in each session's home."""

    _: KW_ONLY
    folders: Mapping[str, str]
    """The place of each folder that a variable can move, by that variable's name."""
    locate: Callable[[list[str], dict[str, str]], None] | None
    """Corrects the operator's path for each place, given the CLI's arguments."""
    linked: Sequence[str]
    copied: Sequence[Copy]
    settings: Sequence[str]
    """The files that may name scripts and variables, which the CLI must then get too."""
    login: LinkedLogin | RenamedLogin | None
    left_out: Sequence[str]
    """What may hold a key, or is only a cache. No export, backup or snapshot carries it."""
    tied_to_path: Sequence[str]
    """Indexes that name the home's own path. The CLI rebuilds them after the home has moved."""
    filed_by_cwd: Sequence[str]
    """Where the CLI names folders after the working folder, whose path may change."""
    transcripts: Transcripts | None
    """With None, a rewind gives the model the earlier turns as text, and `take_over` is refused."""


@record
class Variables:
    """Which of the host's variables a CLI gets, beyond those that every CLI gets."""

    _: KW_ONLY
    passed: Sequence[str]
    providers: Sequence[Provider]
    withheld: Sequence[str]
    """These would lead the CLI to a place that sessions share, or break one of its promises."""


@record
class Kind:
    _: KW_ONLY
    name: str
    """Stored with each conversation. In a pool with one agent, it is the agent's name too."""
    program: Sequence[str]
    oldest_version: str | None
    """The oldest version of the CLI that passes the contract suite."""
    driver: str
    """The driver's module and class, under `_worker.drivers`."""
    format: str
    """The name of the transcript's format in `bridge.formats`."""
    home: Home
    variables: Variables


def under(folder: str, names: str) -> list[str]:
    return [f"{folder}/{name}" for name in names.split()]


def pop_flag(args: list[str], *flags: str) -> str | None:
    """Remove the first use of any of these flags from the arguments, and return its value."""
    for index, word in enumerate(args):
        flag, equals, value = word.partition("=")
        if flag in flags and (equals or index + 1 < len(args)):
            del args[index]
            return value if equals else args.pop(index)
    return None
