"""`doctor`: checks an installation, with no call to a model."""

import asyncio
import os
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

import click

from worker_pool import Agent, InvalidRequest
from worker_pool._agents import AGENTS
from worker_pool._cli import options, settings
from worker_pool._cli.doctor import agents, folders, isolation
from worker_pool._cli.doctor.finding import Finding
from worker_pool._cli.settings import Settings
from worker_pool._cli.text import CommandError, line, print_json

COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "problem": "red"}


@click.command("doctor")
@click.option("--config", type=click.Path(path_type=Path), help="The settings file of `serve`.")
@click.option(
    "--agent",
    "names",
    metavar="NAME",
    multiple=True,
    help="An agent to check. Default: the file's, or each that is installed.",
)
@click.option("--state-dir", metavar="DIR", help=options.STATE_DIR_HELP)
@click.option("--work-dir", metavar="DIR", help="The --work-dir of `serve`.")
@options.as_json
def doctor_command(
    config: Path | None,
    names: tuple[str, ...],
    state_dir: str | None,
    work_dir: str | None,
    as_json: bool,
) -> None:
    """Check the agents, their confinement and the state folder.

    No model is called, so a login is not checked. The status is 1 if anything would stop a turn.
    """
    try:
        file = settings.read(config) if config else Settings()
        limits = settings.make_limits(file.limits)
    except (CommandError, InvalidRequest) as error:
        findings = [Finding("settings", "file", "problem", str(error), "correct the file")]
    else:
        state_dir = state_dir or os.environ.get(options.STATE_DIR_VARIABLE) or file.state_dir
        findings = _check_folders(state_dir, work_dir or file.work_dir)
        chosen, absent = _choose_agents(names, file.agents)
        is_needed = any(agent.sandbox for agent in chosen.values())
        findings += asyncio.run(isolation.check_machine(is_needed=is_needed))
        findings += asyncio.run(agents.check_all(chosen, limits))
        if absent:
            message = f"not installed: {', '.join(absent)}"
            findings.append(Finding("other agents", "program", "skipped", message))
    problems = sum(finding.status == "problem" for finding in findings)
    if as_json:
        print_json({"ok": not problems, "checks": [asdict(finding) for finding in findings]})
    else:
        _print(findings, problems)
    if problems:
        raise SystemExit(1)


def _check_folders(state_dir: str | None, work_dir: str | None) -> list[Finding]:
    if not state_dir:
        return [Finding(folders.STATE, "rights", "skipped", "none is named: give --state-dir")]
    work = options.folder(work_dir) if work_dir else None
    state = options.folder(state_dir)
    return [*folders.check_all(state, work), *isolation.check_sessions(state / "pool.db")]


def _choose_agents(
    names: tuple[str, ...], in_file: dict[str, Agent]
) -> tuple[dict[str, Agent], list[str]]:
    """Return the agents to check. If none is named, also return those that are not installed."""
    built_in = {name: AGENTS[name]() for name in settings.BUILT_IN}
    known = built_in | in_file
    for name in set(names) - known.keys():
        raise click.UsageError(f"unknown agent {name!r}: use one of {', '.join(known)}")
    if names or in_file:
        return {name: known[name] for name in names or in_file}, []
    installed = {name: agent for name, agent in built_in.items() if agents.find_program(agent)[1]}
    return installed, [name for name in built_in if name not in installed]


def _print(findings: list[Finding], problems: int) -> None:
    for subject, group in groupby(findings, key=lambda finding: finding.subject):
        click.secho(line(subject), bold=True)
        for finding in group:
            status = click.style(f"{finding.status:7}", fg=COLOURS[finding.status])
            click.echo(f"  {status}  {finding.check:7}  {line(finding.message)}")
            if finding.cure:
                click.echo(f"{'':11}cure:    {line(finding.cure)}")
    click.echo(f"\nProblems: {problems}" if problems else "\nNothing here would stop a turn.")
