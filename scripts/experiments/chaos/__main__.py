"""Deals random blows to a pool under load, and then audits every turn."""

import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from scripts.experiments.chaos import agents, isolation, upgrade
from scripts.experiments.chaos.audit import audit
from scripts.experiments.chaos.blows import Blows
from scripts.experiments.chaos.bot import BotSettings
from scripts.experiments.chaos.evidence import Evidence, Fault
from scripts.experiments.chaos.journal import StormFolder
from scripts.experiments.chaos.report import print_summary
from scripts.experiments.chaos.storm import Stalled, Storm, Targets
from scripts.experiments.chaos.workload import Workload

POSITIVE = click.IntRange(min=1)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--agent", default="demo", type=click.Choice(agents.NAMES), help="The CLI to run.")
@click.option("--turns", default=500, type=POSITIVE, help="The least number of turns.")
@click.option("--blows", type=POSITIVE, help="The least number of blows.  [default: 125]")
@click.option("--kills", type=POSITIVE, help="How many blows are SIGKILLs.  [default: 4 in 5]")
@click.option(
    "--without",
    multiple=True,
    type=click.Choice(["crashes", "disk", "descriptors"]),
    help="Kill no CLI and no worker, never fill the disk, or never use up the host's descriptors.",
)
@click.option("--plain", is_flag=True, help="Only queued prompts of text, and suspends.")
@click.option("--sessions", default=8, type=POSITIVE, help="How many sessions share the turns.")
@click.option(
    "--max-live",
    type=POSITIVE,
    help="The pool's max_live.  [default: 3 in 4 sessions on demo, and all on a real CLI]",
)
@click.option("--cluster", is_flag=True, help="Run three nodes on NATS, and keep draining them.")
@click.option("--servers", default="1", type=click.Choice(["1", "3"]), help="For --cluster.")
@click.option(
    "--upgrade",
    "upgrade_by",
    type=click.Choice(["SIGKILL", "SIGTERM", "close"]),
    help="Begin on the released version, and replace its host in this way after half the turns.",
)
@click.option("--seed", default=1, help="Fixes the prompts and the kinds of blow.")
def main(
    agent: str,
    turns: int,
    blows: int | None,
    kills: int | None,
    without: tuple[str, ...],
    plain: bool,
    sessions: int,
    max_live: int | None,
    cluster: bool,
    servers: str,
    upgrade_by: str | None,
    seed: int,
) -> None:
    if cluster and upgrade_by:
        raise click.UsageError("--upgrade runs on one pool, so leave --cluster out")
    isolation.enter(offline=cluster or agent != "demo")
    kills = kills or (blows or 125) * 4 // 5
    targets = Targets(turns, kills, blows - kills if blows else kills // 4, upgrade_by)
    max_live = max_live or (max(1, sessions * 3 // 4) if agent == "demo" else sessions)
    folder, began = StormFolder(Path(tempfile.mkdtemp(prefix="chaos-"))), time.monotonic()
    disk = isolation.Disk(folder.disk) if isolation.is_inside() else None
    if disk is None:
        print("Namespaces are not allowed here, so the disk is never filled.")
    if is_released := bool(upgrade_by):
        upgrade.unpack(folder.release)
    with agents.running(agent, folder) as settings, ExitStack() as stack:
        directive = partial(agents.tool_directive, agent, folder)
        workload = Workload(seed, sessions, agent, directive, plain=plain, is_released=is_released)
        bot = BotSettings(folder, settings, max_live, is_released=is_released)
        if cluster:  # A storm on one pool must run without NATS, so this is imported only here.
            from scripts.experiments.chaos.cluster import cluster_storm

            storm = stack.enter_context(cluster_storm(bot, seed, workload, int(servers), without))
        else:
            storm = Storm(bot, seed, workload, Blows(folder, seed, disk, without))
        faults = run_to_the_end(storm, targets)
    evidence = Evidence(agent, folder, is_cluster=cluster)
    faults += audit(evidence)
    print(f"{agent}, seed {seed}, {sessions} sessions, {time.monotonic() - began:.0f} s".ljust(40))
    print_summary(storm.blows, evidence, faults)
    if disk:
        disk.unmount(keep_files=bool(faults))
    if faults:
        sys.exit(f"The audit failed. Its record is kept in {folder.path}")
    shutil.rmtree(folder.path)


def run_to_the_end(storm: Storm, targets: Targets) -> list[Fault]:
    faults = []
    try:
        storm.run(targets, show_progress)
        storm.finish()
    except Stalled as error:
        faults.append(("loss", str(error)))
    finally:
        faults += [("survivor", process) for process in storm.close()]
    return faults


def show_progress(turns: int, blows: int) -> None:
    if sys.stdout.isatty():
        print(f"{turns} turns, {blows} blows", end="\r", flush=True)


main(prog_name="scripts/chaos")
