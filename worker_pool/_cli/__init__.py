"""The `worker-pool` command. Each of its commands is loaded only when it is run."""

import importlib
import io
import re
import sys
from itertools import islice

import click

MODULES = {
    "demo": "demo",
    "serve": "serve",
    "ask": "ask",
    "list": "listing",
    "top": "top",
    "suspend": "suspend",
    "why": "why",
    "history": "history",
    "approvals": "requests",
    "answer": "requests",
    "cancel": "turns",
    "compact": "turns",
    "fork": "branches",
    "rewind": "branches",
    "take-over": "branches",
    "drain": "drain",
    "nodes": "nodes",
    "doctor": "doctor",
    "export": "data",
    "import": "data",
    "backup": "data",
    "purge": "data",
    "send": "speaking",
    "edit": "speaking",
    "recall": "speaking",
}
NEGATIVE_ID = re.compile(r"-[0-9]")
"""The id of a Telegram group begins so, and must not be taken for an option."""


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and "--" not in rest and any(map(NEGATIVE_ID.match, rest)):
            rest = _options_first(command.get_params(ctx), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if error.name != "nats":
                raise
            raise click.ClickException(str(error)) from None  # The text says what to install.


def _options_first(parameters: list[click.Parameter], words: list[str]) -> list[str]:
    """Return the options with their values, then `--`, and then all the other words."""
    known = {name: one for one in parameters if isinstance(one, click.Option) for name in one.opts}
    options, arguments, remaining = [], [], iter(words)
    for word in remaining:
        if word in known and not known[word].is_flag:
            options += [word, *islice(remaining, 1)]
        elif word.partition("=")[0] in known:
            options.append(word)
        else:
            arguments.append(word)
    return [*options, "--", *arguments]


@click.group(cls=Commands)
@click.version_option(package_name="agent-worker-pool", message="%(version)s")
def commands() -> None:
    """Host agent CLI sessions, and operate a pool that is running."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Cron's locale may not be UTF-8.
    commands(prog_name="worker-pool")
