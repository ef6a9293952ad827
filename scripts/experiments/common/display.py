"""The progress bar, which keeps to standard error so that `--json` can be piped."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

PIPED_WIDTH = 140


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        *(TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        refresh_per_second=2,  # Drawing takes from the cores that are being measured.
        disable=not console.is_terminal,
    )


def output() -> Console:
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console
