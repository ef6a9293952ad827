"""Deals random blows to a pool under load, and then audits every turn."""

import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import click

from scripts.experiments.chaos import agents, isolation
from scripts.experiments.chaos.audit import FAULTS, Fault, audit
from scripts.experiments.chaos.blows import Blows
from scripts.experiments.chaos.bot import BotSettings
from scripts.experiments.chaos.evidence import Evidence
from scripts.experiments.chaos.journal import StormFolder
from scripts.experiments.chaos.storm import Stalled, Storm, Targets
from scripts.experiments.chaos.workload import Workload

FAULTS_SHOWN = 20
POSITIVE = click.IntRange(min=1)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--agent", default="demo", type=click.Choice(agents.NAMES), help="The CLI to run.")
@click.option("--turns", default=500, type=POSITIVE, help="The least number of turns.")
@click.option("--blows", type=POSITIVE, help="The least number of blows.  [default: 125]")
@click.option("--kills", type=POSITIVE, help="How many blows are SIGKILLs.  [default: 4 in 5]")
@click.option(
    "--without",
    multiple=True,
    type=click.Choice(["disk", "descriptors"]),
    help="Never fill the disk, or never use up the host's descriptors.",
)
@click.option("--plain", is_flag=True, help="No files, merging, steering, cancels or exports.")
@click.option("--sessions", default=8, type=POSITIVE, help="How many sessions share the turns.")
@click.option(
    "--max-live",
    type=POSITIVE,
    help="The pool's max_live.  [default: 3 in 4 sessions on demo, and all on a real CLI]",
)
@click.option("--cluster", is_flag=True, help="Run three nodes on NATS, and keep draining them.")
@click.option("--servers", default="1", type=click.Choice(["1", "3"]), help="For --cluster.")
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
    seed: int,
) -> None:
    isolation.enter(offline=cluster or agent != "demo")
    kills = kills or (blows or 125) * 4 // 5
    targets = Targets(turns, kills, blows - kills if blows else kills // 4)
    max_live = max_live or (max(1, sessions * 3 // 4) if agent == "demo" else sessions)
    folder, began = StormFolder(Path(tempfile.mkdtemp(prefix="chaos-"))), time.monotonic()
    disk = isolation.Disk(folder.disk) if isolation.is_inside() else None
    if disk is None:
        print("Namespaces are not allowed here, so the disk is never filled.")
    with agents.running(agent, folder) as settings, ExitStack() as stack:
        workload = Workload(seed, sessions, is_demo=agent == "demo", plain=plain)
        bot = BotSettings(folder, settings, max_live)
        if cluster:  # A storm on one pool must run without NATS, so this is imported only here.
            from scripts.experiments.chaos.cluster import cluster_storm

            storm = stack.enter_context(cluster_storm(bot, seed, workload, int(servers)))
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


def print_summary(blows: Blows, evidence: Evidence, faults: list[Fault]) -> None:
    journal, counts = evidence.journal, Counter(kind for kind, _ in faults)
    ended = [turn for turn in evidence.turns.values() if turn.stored]
    repeats = sum(offer["redelivered"] for offer in journal["offered"])
    also = {
        "files in": sum(bool(turn.asked.get("file")) for turn in ended),
        "files out": len(journal["file"]),
        "steers that joined": sum(
            (turn.asked.get("when_busy"), turn.stored["outcome"]) == ("steer", "merged")
            for turn in ended
        ),
        "cancelled": sum(turn.stored["error"] == "stopped" for turn in ended),
        "previews": len({entry["id"] for entry in journal["previewed"]}),
        "turns read from archives": len(journal["archived"]),
        "calls refused": len(journal["refused"]),
        "replies that say context_lost": sum(turn.stored["context_lost"] for turn in ended),
    }
    if evidence.is_cluster:
        also |= {"drains": len(journal["drained"]), "moves": evidence.moves}
    print(f"kills   {listed(blows.kills.elements())}")
    print(f"others  {listed(blows.others.elements())}")
    print(f"turns   {listed(turn.stored['outcome'] for turn in ended)}")
    print(f"errors  {listed(filter(None, (turn.stored['error'] for turn in ended)))}")
    print(f"sends   {listed(offer['fate'] for offer in journal['offered'])}; {repeats} redelivered")
    print(f"also    {', '.join(f'{count} {name}' for name, count in also.items())}")
    print(f"faults  {', '.join(f'{counts[kind]} {kind}' for kind in FAULTS)}")
    for kind, detail in faults[:FAULTS_SHOWN]:
        print(f"  {kind}: {detail}")


def listed(names: Iterable[str]) -> str:
    counts = Counter(names)
    return f"{counts.total()}: " + ", ".join(f"{n} {name}" for name, n in counts.most_common())


main(prog_name="scripts/chaos")
