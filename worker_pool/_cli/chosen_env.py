"""Lets a session's options choose a variable's value, such as a key, among those that are allowed.

The value is read at each start, and never stored.
"""

import asyncio
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

import msgspec

from worker_pool import Start, StartFailed
from worker_pool._system import files

NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)
MAX_VALUE_BYTES = 64_000


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    """The option's value takes the place of `{}` in the file's path or the variable's name."""

    option: str
    file: str = ""
    variable: str = ""

    @property
    def source(self) -> str:
        return self.file or self.variable

    def value(self, options: object) -> str:
        chosen = options.get(self.option) if isinstance(options, dict) else None
        if not (isinstance(chosen, str) and NAME.fullmatch(chosen)):
            raise StartFailed(
                f"the option {self.option} must be a name of letters, digits, _ and -"
            )
        source = self.source.replace("{}", chosen)
        if value := (_read(source) if self.file else os.environ.get(source)):
            return value
        raise StartFailed(f"the option {self.option} chooses {source}, which is missing or empty")


@dataclass(frozen=True)
class ChosenEnv:
    """This is an agent's `env` function."""

    fixed: dict[str, str | None]
    choices: dict[str, Choice]

    async def __call__(self, start: Start) -> dict[str, str | None]:
        # Otherwise `pass_env` or the CLI's own list could give it the other sessions' values.
        patterns = [choice.variable.replace("{}", "*") for choice in self.choices.values()]
        hidden = [name for name in os.environ if any(fnmatchcase(name, one) for one in patterns)]
        env = dict.fromkeys(hidden) | self.fixed
        for name, choice in self.choices.items():
            env[name] = await asyncio.to_thread(choice.value, start.options)
        return env


def _read(path: str) -> str:
    try:
        with files.open_regular(path) as file:
            return file.read(MAX_VALUE_BYTES).decode("utf-8-sig").strip()
    except FileNotFoundError:
        return ""
    except (OSError, ValueError) as error:
        raise StartFailed(f"{path} can't be read: {type(error).__name__}") from None
