"""Kills hosts, templates, workers and CLIs at random under load, and then audits every turn."""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from scripts.experiments.chaos.audit import FAULTS, Audit
from scripts.experiments.chaos.record import Site
from scripts.experiments.chaos.storm import Stalled, Storm

FAULTS_SHOWN = 20
POSITIVE = click.IntRange(min=1)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--turns", default=500, type=POSITIVE, help="The least number of turns.")
@click.option("--kills", default=100, type=POSITIVE, help="The least number of SIGKILLs.")
@click.option("--sessions", default=8, type=POSITIVE, help="Three in four may be live at once.")
@click.option("--seed", default=1, help="Fixes the prompts and the kinds of blow.")
def main(turns: int, kills: int, sessions: int, seed: int) -> None:
    site, began = Site(Path(tempfile.mkdtemp(prefix="chaos-"))), time.monotonic()
    storm, faults = Storm(site, seed, sessions), []
    try:
        storm.rage(turns, kills, show_progress)
        storm.calm()
    except Stalled as error:
        faults.append(("loss", str(error)))
    finally:
        faults += [("survivor", process) for process in storm.end()]
    audit = Audit(site)
    faults += audit.faults
    counts = Counter(kind for kind, _ in faults)
    print(f"seed {seed}, {sessions} sessions, {time.monotonic() - began:.0f} s".ljust(40))
    print(f"kills   {storm.kills.total()}: {listed(storm.kills)}")
    print(f"turns   {len(audit.turns)}: {listed(audit.outcomes())}")
    print(f"sends   {listed(audit.sends())}")
    print(f"faults  {', '.join(f'{counts[kind]} {kind}' for kind in FAULTS)}")
    for kind, detail in faults[:FAULTS_SHOWN]:
        print(f"  {kind}: {detail}")
    if faults:
        sys.exit(f"The audit failed. Its record is kept in {site.path}")
    shutil.rmtree(site.path)


def show_progress(turns: int, kills: int) -> None:
    if sys.stdout.isatty():
        print(f"{turns} turns, {kills} kills", end="\r", flush=True)


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


main(prog_name="scripts/chaos")
