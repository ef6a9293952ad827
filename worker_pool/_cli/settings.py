"""Reads the TOML file of `serve`. Whatever is wrong in it is named."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from worker_pool import Agent, ClaudeCode, Codex, Demo, InvalidRequest, Limits, Pi
from worker_pool._cli.text import CommandError

Table = dict[str, Any]

AGENTS: dict[str, type[Agent]] = {"demo": Demo, "claude": ClaudeCode, "codex": Codex, "pi": Pi}
LIMITS = [limit.name for limit in dataclasses.fields(Limits)]
TOP_KEYS = {"state_dir": str, "port": int, "host": str, "agents": dict, "limits": dict}
AGENT_KEYS = {"kind": str, "command": list, "args": list, "env": dict, "resumable": bool}
KINDS = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
    list: "a list of strings",
}


@dataclass(frozen=True)
class Settings:
    state_dir: str | None = None
    port: int | None = None
    host: str | None = None
    agents: dict[str, Agent] = field(default_factory=dict)
    limits: Table = field(default_factory=dict)


def read(path: Path) -> Settings:
    try:
        return _settings(tomllib.loads(path.read_text("utf-8-sig")), path.absolute().parent)
    except OSError as error:
        raise CommandError(f"{path} can't be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CommandError(f"{path} is not UTF-8, which TOML must be: save it as that") from None
    except (tomllib.TOMLDecodeError, InvalidRequest) as error:
        raise CommandError(f"{path}: {error}") from None


def parse_limit(assignment: str) -> tuple[str, object]:
    """From `NAME=VALUE`, whose value is written as in the file."""
    name, _, value = assignment.partition("=")
    _check_known([name], LIMITS, "")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise InvalidRequest(f"the limit {name} needs a number, as in {name}=10") from None


def make_limits(given: Table) -> Limits:
    """TOML has no null, so `false` stands for None."""
    values: Table = {name: None if value is False else value for name, value in given.items()}
    return Limits(**values)


def _settings(table: Table, folder: Path) -> Settings:
    _check(table, TOP_KEYS, "")
    _check_known(table.get("limits", {}), LIMITS, "limits.")
    agents = table.get("agents", {})
    _check(agents, dict.fromkeys(agents, dict), "agents.")
    table["agents"] = {name: _agent(name, agent, folder) for name, agent in agents.items()}
    if table.get("state_dir"):
        table["state_dir"] = _beside(folder, table["state_dir"])
    return Settings(**table)


def _agent(name: str, table: Table, folder: Path) -> Agent:
    where = f"agents.{name}."
    if isinstance(table.get("command"), str):
        table["command"] = [table["command"]]
    _check(table, AGENT_KEYS, where)
    if "kind" not in table and name not in AGENTS:
        raise InvalidRequest(f"{where}kind is missing: give one of {', '.join(AGENTS)}")
    kind = table.pop("kind", name)
    if kind not in AGENTS:
        raise InvalidRequest(f"{where}kind must be one of {', '.join(AGENTS)}, not {kind!r}")
    if table.get("command") and "/" in table["command"][0]:
        table["command"][0] = _beside(folder, table["command"][0])
    for variable, value in table.get("env", {}).items():
        if value is False:
            table["env"][variable] = None
        elif not isinstance(value, str):
            raise InvalidRequest(f"{where}env.{variable} must be a string, or false to remove it")
    return AGENTS[kind](**table)


def _beside(folder: Path, path: str) -> str:
    return os.path.normpath(folder / os.path.expanduser(path))


def _check(table: Table, kinds: Mapping[str, type], where: str) -> None:
    _check_known(table, kinds, where)
    for key, value in table.items():
        items = value if isinstance(value, list) else []
        if type(value) is not kinds[key] or not all(isinstance(item, str) for item in items):
            raise InvalidRequest(f"{where}{key} must be {KINDS[kinds[key]]}")


def _check_known(keys: Collection[str], known: Collection[str], where: str) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            way_out = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
            raise InvalidRequest(f"unknown key {where}{key}: {way_out}")
