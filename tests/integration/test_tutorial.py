"""The tutorial's bot is saved as a reader saves it, and its commands are typed into a shell."""

import os
import re
import shutil
import socket
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

from tests.support.operating import finished, started

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()


def blocks(*languages):
    """Return the tutorial's code blocks, with a free port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        text = TUTORIAL.replace("8080", str(free.getsockname()[1]))
    found = re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    return [[code for kind, code in found if kind == one] for one in languages]


async def test_the_tutorials_commands_print_what_it_shows(cwd, state_dir):
    if not shutil.which("curl", path=os.defpath):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("curl is not installed")
    (bot, _), sessions = blocks("py", "console")
    (cwd / "bot.py").write_text(bot)
    env = {"STARTED_FOR_TEST": os.environ["STARTED_FOR_TEST"]}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    steps = re.findall(r"^\$ (.*\n)((?:[^$].*\n)*)", "".join(sessions), re.MULTILINE)
    assert len(steps) > 5
    async with started("sh", env=env, stdin=PIPE) as shell:
        for command, shown in steps:
            shell.stdin.write(command.replace("curl", "curl --silent").encode())
            printed = [(await shell.stdout.readline()).decode() for _ in shown.splitlines()]
            # On a slow machine, a reply can come before the bot says that it is listening.
            assert sorted(printed) == sorted(shown.splitlines(keepends=True))
        rest = await finished(shell, b"exit\n")
    assert rest.out == ""
    assert rest.err == ""
