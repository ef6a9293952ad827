"""Runs a pool with the code of an earlier release, in a process of its own."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMITS = {1: "4f6d3ef", 2: "fcfdd21"}
"""The commit of each released format."""
HOST = """
import asyncio, json, os, sys
import worker_pool
from worker_pool import *

kind, settings, places = json.loads(sys.argv[1])
agent = getattr(worker_pool, kind)(**settings)

async def allow(request):
    return True

async def main():
    async with Pool(agent, approver=allow, **places) as pool:
{body}

asyncio.run(main())
"""


def unpack(format, folder):
    """Return a folder with that release's code."""
    code = folder / f"release-{format}"
    if not code.exists():
        command = ["git", "archive", COMMITS[format], "worker_pool", "bridge"]
        packed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        if packed.returncode:
            pytest.skip(f"this checkout lacks the commit of format {format}")
        code.mkdir()
        subprocess.run(["tar", "-x"], input=packed.stdout, cwd=code, check=True)
    return code


async def run(format, folder, agent, lines, **places):
    """Run these lines with a `pool` of that release, whose agent has this one's settings."""
    env = agent.env(None) if callable(agent.env) else agent.env
    settings = {"command": agent.command, "args": agent.args, "env": env}
    arguments = json.dumps([type(agent).__name__, settings, places], default=str)
    script = HOST.format(body="".join(f"        {line}\n" for line in lines))
    env = os.environ | {"PYTHONPATH": str(unpack(format, folder))}
    host = await asyncio.create_subprocess_exec(sys.executable, "-c", script, arguments, env=env)
    assert await host.wait() == 0
