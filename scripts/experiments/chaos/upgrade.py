"""Runs the storm's bot on the released version, whose code comes from the history."""

import subprocess
import sys
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from scripts.experiments.chaos.bot import BotSettings

RELEASE = "fcfdd21"
WRAPPER_WORDS = 4


def unpack(folder: Path) -> None:
    folder.mkdir()
    command = ["git", "archive", RELEASE, "worker_pool", "bridge"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[3])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def released_main(settings: BotSettings, seed: str, orders: Connection) -> None:
    """In a forked process, forget today's pool, and import the bot again on the released one."""
    for name in [*sys.modules]:
        if name.startswith(("worker_pool", f"{__package__}.")):
            del sys.modules[name]
    sys.path.insert(0, str(settings.folder.release))
    today = settings.agent
    kind = getattr(import_module("worker_pool"), type(today).__name__)
    assert isinstance(today.command, list | tuple)
    program = kind._program if kind.__name__ == "Demo" else today.command[WRAPPER_WORDS:]
    agent = kind(command=[*today.command[:WRAPPER_WORDS], *program], env=today.env)
    bot = import_module(f"{__package__}.bot")
    bot.main(bot.BotSettings(**vars(settings) | {"agent": agent}), seed, orders)
