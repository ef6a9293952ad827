"""`scripts/load`: checks that the day fits in memory, runs it under each policy, and reports."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.table import Table

from scripts.experiments.common import agents, machine
from scripts.experiments.common.child import ChildFailed
from scripts.experiments.common.display import output, progress_bar
from scripts.experiments.load import monitor
from scripts.experiments.load.day import POLICIES, Day, why_too_big
from scripts.experiments.load.results import Result

Command = Callable[..., None]

COUNT = click.IntRange(1)
POSITIVE = click.FloatRange(0, min_open=True)
SECONDS = click.FloatRange(0)
MOST_PROMPTS = 1_000_000

# A real CLI takes far more memory and CPU than Demo, so its day is smaller.
ON_DEMO = {"sessions": 500, "rate": 20, "turn_s": 0.25, "max_live": 30, "idle_timeout_s": 3}
ON_REAL = {"sessions": 24, "rate": 1, "turn_s": 2, "max_live": 6, "idle_timeout_s": 5}
FATE_LABELS = {
    "delivered": "Replies delivered",
    "cut": "Replies cut",
    "lost": "Replies lost",
    "repeated": "Replies repeated",
    "send_failed": "Sends that failed, and were reported",
    "turn_failed": "Turns that failed",
}


def flag(
    name: str, field: str, kind: Any, text: str, default: float | None = None
) -> Callable[[Command], Command]:
    def finite(_context: object, _option: object, value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise click.BadParameter("it must be a finite number")
        return value

    shown = f"{ON_DEMO[field]}; {ON_REAL[field]} on a real CLI" if default is None else default
    text = f"{text} [default: {shown}]"
    return click.option(name, field, type=kind, default=default, callback=finite, help=text)


@click.command()
@click.option(
    "--agent",
    type=click.Choice(["demo", *agents.REAL]),
    default="demo",
    help="A real CLI runs against the mock model. [default: demo]",
)
@flag("--sessions", "sessions", COUNT, "Conversations in the day.")
@flag("--rate", "rate", POSITIVE, "Prompts a second, on average.")
@flag("--turn-length", "turn_s", SECONDS, "Seconds that the model takes, on average.")
@flag("--max-live", "max_live", COUNT, "The cap on live sessions.")
@flag("--idle-timeout", "idle_timeout_s", POSITIVE, "Seconds until an idle one is suspended.")
@flag("--rotate-every", "rotate_s", SECONDS, "Seconds between suspend_alls; 0 for none.", 12)
@flag("--sink-failure-rate", "sink_failure_rate", click.FloatRange(0, 1), "Of all sends.", 0.01)
@flag("--duration", "duration_s", POSITIVE, "Seconds that the day lasts, for each policy.", 50)
@flag("--seed", "seed", int, "Picks the arrivals.", 0)
@click.option(
    "--policy",
    "policies",
    type=click.Choice(list(POLICIES)),
    multiple=True,
    help="Play only this one. May be repeated.",
)
@click.option(
    "--picture",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    default="load.png",
    help="Where the PNG goes. [default: load.png]",
)
@click.option("--no-picture", is_flag=True, help="Draw none.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def main(
    policies: tuple[str, ...], picture: Path, no_picture: bool, as_json: bool, **flags: Any
) -> None:
    """Play a working day in minutes under three policies: never suspend, kill at once on a
    suspend, and defer it as this pool does. Rate times turn length is how many are busy at once.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    day = Day(**(ON_DEMO if flags["agent"] == "demo" else ON_REAL) | given)
    check(day)
    if not (no_picture or picture.parent.is_dir()):
        raise click.UsageError(f"there is no folder {picture.parent} for the picture")
    machine.raise_descriptor_limit()
    try:
        session_mb, results = play(day, tuple(dict.fromkeys(policies or POLICIES)))
    except ChildFailed as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        about = {"machine": machine.describe(), "day": asdict(day), "session_mb": session_mb}
        click.echo(json.dumps(about | {"results": [asdict(one) for one in results]}))
    else:
        output().print(table(day, results))
        click.echo(f"One more live session takes {session_mb:,.1f} MB.\n{machine.describe()}")
    if not no_picture:
        # The import is here so that a run with no picture needs no matplotlib.
        from scripts.experiments.load.chart import draw

        draw(day, results, title(day), picture)
        click.echo(f"The picture is in {picture}", err=True)


def check(day: Day) -> None:
    if missing := agents.why_missing(day.agent):
        raise click.ClickException(missing)
    if day.rate * day.duration_s > MOST_PROMPTS:
        raise click.UsageError(f"that is over {MOST_PROMPTS:,} prompts: lower --rate or --duration")
    if day.prompts < day.sessions:
        raise click.UsageError(
            f"{day.prompts:,} prompts can't reach {day.sessions:,} sessions: "
            "raise --rate or --duration, or lower --sessions"
        )


def play(day: Day, policies: tuple[str, ...]) -> tuple[float, list[Result]]:
    session_mb = monitor.session_mb(day)
    for policy in policies:
        if problem := why_too_big(day, policy, session_mb, machine.available_mb()):
            raise click.ClickException(problem)
    with progress_bar() as bar:

        def run(policy: str) -> Result:
            task = bar.add_task(POLICIES[policy], total=day.prompts)
            return monitor.play(day, policy, lambda done: bar.update(task, completed=done))

        return session_mb, [run(policy) for policy in policies]


def title(day: Day) -> str:
    return (
        f"{day.sessions:,} conversations on {day.agent}: {day.prompts:,} prompts, "
        f"{day.rate * day.turn_s:.3g} busy at once on average"
    )


def table(day: Day, results: list[Result]) -> Table:
    rows = Table("", title=title(day))
    for result in results:
        rows.add_column(POLICIES[result.policy], justify="right")

    def add(label: str, values: list[float | None]) -> None:
        rows.add_row(label, *("-" if value is None else f"{value:,.0f}" for value in values))

    add("Peak memory (MB)", [one.peak_memory_mb for one in results])
    add("Most live sessions", [one.peak_live for one in results])
    add("CLI starts", [one.starts for one in results])
    for rank in results[0].wait_ms:
        add(f"Wait beyond the model's, {rank} (ms)", [one.wait_ms[rank] for one in results])
    for fate, label in FATE_LABELS.items():
        add(label, [one.fates[fate] for one in results])
    return rows


if __name__ == "__main__":
    main(prog_name="scripts/load")
