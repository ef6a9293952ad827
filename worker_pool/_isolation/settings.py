"""Reads the CLIs' settings files, and finds the variables, providers and paths that they name."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

from worker_pool._agents.kind import Json
from worker_pool._system import files

SUFFIXES = (".json", ".jsonc", ".toml")
MAX_BYTES = 64 * 1024 * 1024
JSON_EXTRAS = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*[]}])', re.DOTALL)
"""Some CLIs allow comments and trailing commas. The group keeps a string as it is.

A string or a comment that never ends matches too, or each would be searched for again and again.
"""
REFERENCE = re.compile(r"(?:\$\{?(?:env:)?|\{env:)([A-Za-z_]\w*)")
FILE_REFERENCE = re.compile(r"\{file:([^}]+)\}")
PRINTS_KEY = re.compile(
    r"""!?(?:cat ["']?(?P<file>[^\s"']+)|echo (?:-n )?"?\$\{?(?P<variable>\w+)\}?)["']?"""
)
"""All that such a command reads is the CLI's own key. Any other may read more than it prints."""

# Each of these is searched for in the dotted keys that lead to a value.
FORBIDS = re.compile(
    r"deny|disabled|exclude|permission(?!s\.additional|Request)|sandbox|^projects|environment_policy",
    re.IGNORECASE,
)
SHELL_COMMAND = re.compile(r"hook|helper|status_?line|auth_?refresh|auth_provider", re.IGNORECASE)
PATH = re.compile(
    r"(^|\.)(mcp\w*|lsp\w*|notify|env|extensions|skills|plugins?|packages|prompts|instructions"
    r"|extraKnownMarketplaces|additionalDirectories|\w+_file|\w+_json)(\.|$)"
)
VARIABLE = re.compile(r"env_|_env|envKey|env$|api_?key|headers|\.key$", re.IGNORECASE)
PROVIDER = re.compile(r"provider|model|auth", re.IGNORECASE)


@dataclass
class Named:
    """What some settings name. A path is as it was written, and may not exist."""

    variables: set[str] = field(default_factory=set)
    providers: set[str] = field(default_factory=set)
    paths: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    """The words of shell commands. A guard may name a secret, so not every path here counts."""


def load(path: str) -> Json | None:
    """Return a file's settings, or None if it is broken. The caller must not change them."""
    try:
        status = os.stat(path)
        return _load(path, status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError:
        return None


def parse(text: str, suffix: str) -> Json | None:
    try:
        found = _parse(text, suffix)
    except Exception:  # Each parser has errors of its own. The CLI will report the file.
        return None
    return found if isinstance(found, dict) else None


def dump(settings: Json, suffix: str) -> bytes:
    if suffix == ".toml":
        import tomli_w

        return tomli_w.dumps(settings).encode()
    if suffix == ".yaml":
        import yaml

        return yaml.safe_dump(settings, sort_keys=False).encode()
    return json.dumps(settings, indent=2).encode()


def named_in(settings: Json) -> Named:
    named = Named()
    for keys, value in _strings(settings, ""):
        is_server = keys.lower().startswith("mcp")  # Its name may be any word.
        if FORBIDS.search(keys) and not is_server:
            continue
        if (SHELL_COMMAND.search(keys) and not is_server) or value[:1] == "!":
            named.scripts += shell_words(value.removeprefix("!"))
            if (keys == "apiKeyHelper" or value[:1] == "!") and (
                key := PRINTS_KEY.fullmatch(value)
            ):
                named.paths += filter(None, [key["file"]])
                named.variables.update(filter(None, [key["variable"]]))
            continue
        named.variables.update(REFERENCE.findall(value), [value] * bool(VARIABLE.search(keys)))
        named.paths += FILE_REFERENCE.findall(value)
        if PATH.search(keys):
            named.paths.append(value.removeprefix("file://").removeprefix("file:"))
            named.paths += [value.partition("=")[2]] * value.startswith("-")
            named.scripts += shell_words(value) if " " in value else []
        if PROVIDER.search(keys):
            named.providers.update([value.partition("/")[0], *keys.split(".")[:2]])
        elif keys.startswith("env.") and is_on(value):
            named.providers.add(keys.removeprefix("env."))
    return named


def is_on(value: str) -> bool:
    return value.lower() not in ("", "0", "false", "no", "off")


def shell_words(command: str) -> list[str]:
    """Return a command's words, without the files that it writes to."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = ["", *lexer]
    except ValueError:
        words = ["", *command.split()]
    read = [word for before, word in pairwise(words) if ">" not in before and before != "-a"]
    folders = [word for before, word in pairwise(words) if before == "cd"]
    read += [os.path.join(folder, word) for folder in folders for word in read]
    return [part for word in read for part in {word, *word.split()}]  # As in `sh -c '...'`.


@lru_cache(maxsize=128)
def _load(path: str, *_version: int) -> Json | None:
    with files.open_regular(path) as file:
        text = file.read(MAX_BYTES).decode("utf-8-sig", "replace")
    return parse(text, os.path.splitext(path)[1])


def _parse(text: str, suffix: str) -> Any:
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix == ".yaml":
        import yaml

        return yaml.safe_load(text)
    return json.loads(JSON_EXTRAS.sub(r"\1", text).strip() or "{}")


def _strings(value: Any, keys: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not FORBIDS.match(inner := f"{keys}.{key}".removeprefix(".")):
                yield from _strings(item, inner)
