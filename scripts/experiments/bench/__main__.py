"""`scripts/bench`: runs each measure in a fresh process, and prints the figures."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict

import click
from rich.table import Table
from rich.text import Text

from scripts.experiments.bench.figures import Figure, amount
from scripts.experiments.bench.plan import ROWS
from scripts.experiments.common import agents, machine
from scripts.experiments.common.child import ChildFailed, child
from scripts.experiments.common.display import output, progress_bar
from scripts.experiments.common.scratch import scratch


@click.command(epilog=f"The rows: {', '.join(ROWS)}.")
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("--quick", is_flag=True, help="Small sizes and few samples: a check, not a result.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def main(rows: tuple[str, ...], quick: bool, as_json: bool) -> None:
    """Measure what the pool costs, against its targets: these rows, or all.

    A missed target is a result. The exit code is 1 only if a row could not be measured.
    """
    if sys.platform != "linux":
        raise click.ClickException("the benchmark reads PSS and CPU clocks that only Linux has")
    machine.raise_descriptor_limit()
    rows = rows or tuple(ROWS)
    failures: dict[str, str] = {}
    figures = [figure for figure in measure(rows, quick, failures) if figure.row in rows]
    if as_json:
        results = [asdict(one) | {"ratio": one.ratio, "met": one.met} for one in figures]
        about = {"machine": machine.describe(), "quick": quick, "failures": failures}
        click.echo(json.dumps(about | {"figures": results}, indent=2))
    elif figures:
        output().print(table(figures, quick))
    if failures:
        raise click.ClickException("\n".join(f"{row}: {why}" for row, why in failures.items()))


def measure(rows: tuple[str, ...], quick: bool, failures: dict[str, str]) -> Iterator[Figure]:
    """Run the measures. One that fails is noted in `failures`, and the others go on."""
    with progress_bar() as bar:
        tasks = {}
        for name in dict.fromkeys(name for row in rows for name in ROWS[row].split()):
            title = ", ".join(row for row in rows if name in ROWS[row].split())
            tasks[name] = title, bar.add_task(title, total=1, start=False)
        for name, (title, task) in tasks.items():
            module = name.partition(":")[0]
            real = module in agents.REAL
            if real and (missing := agents.why_missing(module)):
                failures[title] = missing
                continue
            bar.start_task(task)
            with scratch(with_model=real) as (folder, env):
                request = {"measure": name, "quick": quick, "folder": str(folder)}
                try:
                    with child("bench.measures", request, env) as running:
                        for report in running.reports:
                            bar.update(task, completed=report["done"])
                            yield from (Figure(**one) for one in report.get("figures", ()))
                except ChildFailed as error:
                    failures[title] = str(error)


def table(figures: list[Figure], quick: bool) -> Table:
    caption = machine.describe() + ("; quick sizes, so no verdict counts" if quick else "")
    result = Table("Row", "Measure", caption=caption)
    for heading in ("Figure", "Against", "Ratio", "Target", "Verdict"):
        result.add_column(heading, justify="right")
    for figure in figures:
        label = Text(figure.label)
        for name, value in figure.details.items():
            label.append(f"\n  {name}: {amount(value)}", "dim")
        against = "" if figure.baseline is None else amount(figure.baseline, figure.unit)
        result.add_row(
            figure.row,
            label,
            amount(figure.value, figure.unit),
            f"{figure.baseline_name}: {against}" if against else "",
            "" if figure.ratio is None else f"{figure.ratio:.2f}",
            figure.target,
            _verdict(figure),
        )
    return result


def _verdict(figure: Figure) -> Text:
    if not figure.target:
        return Text()
    return Text("met", "green") if figure.met else Text("missed", "bold red")


if __name__ == "__main__":
    main(prog_name="scripts/bench")
