"""Checks each agent by starting it in a pool of its own. No prompt is sent."""

import asyncio
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Mapping
from pathlib import Path

from worker_pool import Agent, Limits, Pool, StartFailed, StoreError
from worker_pool._cli.chosen_env import ChosenEnv
from worker_pool._cli.doctor.finding import Finding


def find_program(agent: Agent) -> tuple[str, str | None]:
    """Return the agent's program, and its path if it can be run with the agent's own `PATH`."""
    command = agent.command or agent._kind.program
    program = os.fspath(command if isinstance(command, str | os.PathLike) else command[0])
    env = agent.env.fixed if isinstance(agent.env, ChosenEnv) else agent.env
    search = env.get("PATH") if isinstance(env, Mapping) else None
    return program, shutil.which(program, path=search)


async def check_all(agents: dict[str, Agent], limits: Limits) -> list[Finding]:
    sqlite = f"version {sqlite3.sqlite_version}"
    with tempfile.TemporaryDirectory(prefix="worker-pool-doctor-") as name:
        try:
            async with Pool(agents, state_dir=Path(name, "state"), limits=limits) as pool:
                each = await asyncio.gather(*(_check(pool, *item) for item in agents.items()))
        except StoreError as error:  # Its text names the cure, also for an SQLite that is too old.
            message = f"with {sqlite}, a store in {tempfile.gettempdir()} fails"
            return [Finding("SQLite", "version", "problem", message, str(error))]
    findings = [finding for of_one_agent in each for finding in of_one_agent]
    return [Finding("SQLite", "version", "ok", f"{sqlite} is supported"), *findings]


async def _check(pool: Pool, name: str, agent: Agent) -> list[Finding]:
    subject, (program, path) = f"agent {name}", find_program(agent)
    if path is None:
        cure = "install it, add its folder to PATH, or set the agent's `command`"
        return [Finding(subject, "program", "problem", f"{program} was not found", cure)]
    found = Finding(subject, "program", "ok", path)
    session = pool.session(name, agent=name)
    try:
        await session.wake()
        info = await session.info()
    except StartFailed as error:
        if "too old" in str(error):
            cure = "upgrade it, or set the agent's `command` to a newer one"
            return [found, Finding(subject, "version", "problem", str(error), cure)]
        cure = f"run {program} as this user, mend what it reports, and check the agent's `args`"
        return [found, Finding(subject, "start", "problem", str(error), cure)]
    if info and info.cli_version:
        version = Finding(subject, "version", "ok", f"{info.cli_version} is supported")
    else:
        version = Finding(subject, "version", "skipped", "it does not tell its version")
    return [found, version, Finding(subject, "start", "ok", "it starts")]
