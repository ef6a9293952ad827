"""The `worker-pool` command. Each of its commands is loaded only when it is run."""

import importlib
import io
import sys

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


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if error.name != "nats":
                raise
            raise click.ClickException(str(error)) from None  # The text says what to install.


@click.group(cls=Commands)
@click.version_option(package_name="agent-worker-pool", message="%(version)s")
def commands() -> None:
    """Host agent CLI sessions, and operate a pool that is running."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Cron's locale may not be UTF-8.
    commands(prog_name="worker-pool")
