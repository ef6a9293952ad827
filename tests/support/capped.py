"""Runs a command under a cap on memory and processor time, which a bomb would break."""

import resource
import sys
from pathlib import Path

from tests.support.operating import environment, finished, started

MAX_MEMORY_BYTES = 400 * 1024 * 1024
MAX_CPU_S = 10


def apply_caps():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_S,) * 2)


async def run_capped(*words, **streams):
    env = environment({"PYTHONPATH": Path(__file__).parents[2]})
    async with started(*words, env=env, preexec_fn=apply_caps, **streams) as process:
        return await finished(process)


async def call_capped(function, *arguments):
    """Await an importable function of these strings in a capped process, where it must succeed."""
    module, name = function.__module__, function.__name__
    program = f"import asyncio, sys, {module} as it; asyncio.run(it.{name}(*sys.argv[1:]))"
    result = await run_capped(sys.executable, "-c", program, *arguments)
    assert result.status == 0, result.err
