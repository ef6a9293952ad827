"""Reads the TOML file of `serve`, and names whatever is wrong in it."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from worker_pool import Acp, Agent, InvalidRequest, Limits, Sandbox
from worker_pool._agents import AGENTS
from worker_pool._cli.chosen_env import Choice, ChosenEnv
from worker_pool._cli.text import CommandError
from worker_pool._operations.codec import JSON_WORDS, FieldError, convert
from worker_pool._operations.requests import ConfigureOutbox

T = TypeVar("T")
Table = dict[str, Any]
OnTerm = Literal["detach", "drain"]

BUILT_IN = [name for name in AGENTS if AGENTS[name]._kind.program]
"""These need no settings. An `acp` agent needs a `command`, which only the file can give."""
MAX_FILE_BYTES = 1_000_000
LIMITS = [limit.name for limit in dataclasses.fields(Limits)]
TOML_WORDS = JSON_WORDS | {"object": "a table", "array": "a list of strings"}


class FileTable(msgspec.Struct, forbid_unknown_fields=True):
    """The top level of the file. `Limits` checks its own values."""

    state_dir: str | None = None
    work_dir: str | None = None
    port: int | None = None
    host: str | None = None
    on_term: OnTerm = "detach"
    agents: Table = {}
    limits: Table = {}
    outbox: Table = {}


class SandboxTable(msgspec.Struct, forbid_unknown_fields=True):
    read: list[str] = []
    write: list[str] = []


class AgentTable(msgspec.Struct, forbid_unknown_fields=True):
    kind: str | None = None
    command: str | list[str] | None = None
    args: list[str] = []
    env: Table | None = None
    pass_env: list[str] = []
    share: list[str] = []
    sandbox: bool | Table | None = None
    resumable: bool = True
    model: str | None = None
    instructions: str | None = None
    auth_method: str | None = None


@dataclass(frozen=True)
class Settings:
    state_dir: str | None = None
    work_dir: str | None = None
    port: int | None = None
    host: str | None = None
    on_term: OnTerm = "detach"
    agents: dict[str, Agent] = field(default_factory=dict)
    limits: Table = field(default_factory=dict)
    outbox: Table = field(default_factory=dict)


def read(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise CommandError(f"{path} has more than {MAX_FILE_BYTES:,} bytes")
        return _settings(tomllib.loads(data.decode("utf-8-sig")), path.absolute().parent)
    except RecursionError:
        raise CommandError(f"{path} is nested too deep") from None
    except OSError as error:
        raise CommandError(f"{path} can't be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CommandError(f"{path} is not UTF-8, which TOML must be: save it as that") from None
    except (tomllib.TOMLDecodeError, InvalidRequest) as error:
        raise CommandError(f"{path}: {error}") from None


def parse_limit(assignment: str) -> tuple[str, object]:
    """Parse `NAME=VALUE`, whose value is written as in the file."""
    name, _, value = assignment.partition("=")
    if name not in LIMITS:
        raise _unknown_key("", name, LIMITS)
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        raise InvalidRequest(f"the limit {name} needs a number, as in {name}=10") from None


def make_limits(given: Table) -> Limits:
    """TOML has no null, so `false` stands for None."""
    values: Table = {name: None if value is False else value for name, value in given.items()}
    return Limits(**values)


def _settings(data: Table, folder: Path) -> Settings:
    table = _convert(data, FileTable, "")
    for name in table.limits.keys() - LIMITS:
        raise _unknown_key("limits.", name, LIMITS)
    return Settings(
        state_dir=table.state_dir and _beside(folder, table.state_dir),
        work_dir=table.work_dir and _beside(folder, table.work_dir),
        port=table.port,
        host=table.host,
        on_term=table.on_term,
        agents={name: _agent(name, agent, folder) for name, agent in table.agents.items()},
        limits=table.limits,
        outbox=msgspec.structs.asdict(_convert(table.outbox, ConfigureOutbox, "outbox.")),
    )


def _agent(name: str, data: object, folder: Path) -> Agent:
    where = f"agents.{name}."
    table = _convert(data, AgentTable, where)
    if table.kind is None and name not in AGENTS:
        raise InvalidRequest(f"{where}kind is missing: give one of {', '.join(AGENTS)}")
    kind = name if table.kind is None else table.kind
    if kind not in AGENTS:
        raise InvalidRequest(f"{where}kind must be one of {', '.join(AGENTS)}, not {kind!r}")
    command = [table.command] if isinstance(table.command, str) else table.command
    if command and "/" in command[0]:
        command[0] = _beside(folder, command[0])
    env = table.env and _env(table.env, f"{where}env.", folder)
    given: Table = {name: getattr(table, name) or () for name in ("args", "pass_env", "share")}
    given |= {"model": table.model, "instructions": table.instructions}
    if table.sandbox is not None:
        given["sandbox"] = _sandbox(table.sandbox, f"{where}sandbox.", folder)
    if table.auth_method is not None:
        if not issubclass(AGENTS[kind], Acp):
            raise InvalidRequest(f"{where}auth_method is only for an ACP agent")
        given["auth_method"] = table.auth_method
    return AGENTS[kind](command=command, env=env, resumable=table.resumable, **given)


def _env(data: Table, where: str, folder: Path) -> Table | ChosenEnv:
    fixed: Table = {}
    choices: dict[str, Choice] = {}
    for name, value in data.items():
        if not isinstance(value, dict):
            fixed[name] = None if value is False else _convert(value, str, where + name)
            continue
        choice = choices[name] = _convert(value, Choice, f"{where}{name}.")
        if bool(choice.file) == bool(choice.variable) or choice.source.count("{}") != 1:
            raise InvalidRequest(f"{where}{name} needs one file or variable, with one {{}} in it")
        if choice.variable.startswith("{}"):
            raise InvalidRequest(f"{where}{name}.variable needs a prefix, as in KEY_{{}}")
        choice.file = choice.file and _beside(folder, choice.file)
    return ChosenEnv(fixed, choices) if choices else fixed


def _sandbox(data: bool | Table, where: str, folder: Path) -> Sandbox | None:
    if isinstance(data, bool):
        return Sandbox() if data else None
    table = _convert(data, SandboxTable, where)
    read, write = ([_beside(folder, path) for path in paths] for paths in (table.read, table.write))
    return Sandbox(read=read, write=write)


def _beside(folder: Path, path: str) -> str:
    return os.path.normpath(folder / os.path.expanduser(path))


def _convert(data: object, kind: type[T], where: str) -> T:
    try:
        return convert(data, kind, words=TOML_WORDS)
    except FieldError as error:
        if error.unknown:
            raise _unknown_key(where, error.field, getattr(kind, "__struct_fields__", ())) from None
        raise InvalidRequest(f"{(where + error.field).rstrip('.')} {error.problem}") from None


def _unknown_key(where: str, key: str, known: Collection[str]) -> InvalidRequest:
    close = difflib.get_close_matches(key, known, n=1)
    way_out = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
    return InvalidRequest(f"unknown key {where}{key}: {way_out}")
