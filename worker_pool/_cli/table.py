"""Lays sessions out in columns, for `list` and `top`."""

from collections import Counter

import click
from rich.cells import cell_len, set_cell_size

from worker_pool._cli.client import Json
from worker_pool._cli.text import age, line, size

HEADINGS = ("SESSION", "AGENT", "STATE", "MEMORY", "QUEUE", "SUSPEND PENDING", "ACTIVE")
STATE_COLUMN, PENDING_COLUMN = 2, 5
COLOURS = {
    "starting": "cyan",
    "working": "green",
    "waiting": "yellow",
    "limited": "red",
    "background": "blue",
    "retiring": "magenta",
}
GAP = "  "
WIDEST_PADDED_ID = 48
NARROWEST_ID = 12


def lines(sessions: list[Json], screen_width: int | None) -> list[str]:
    """Return the table's lines. Long ids are cut to fit a screen, and kept whole in a pipe."""
    rows = [HEADINGS, *map(_cells, sessions)]
    if any(info["node"] for info in sessions):
        nodes = ["NODE", *(line(info["node"]) for info in sessions)]
        rows = [(*row, node) for row, node in zip(rows, nodes, strict=True)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if screen_width is None:
        widths[0] = min(widths[0], WIDEST_PADDED_ID)
    else:
        room = screen_width - sum(width + len(GAP) for width in widths[1:])
        widths[0] = min(widths[0], max(room, NARROWEST_ID))
        rows = [(_cut(row[0], widths[0]), *row[1:]) for row in rows]
    heading, *rest = (_padded(row, widths) for row in rows)
    return [click.style(GAP.join(heading), bold=True), *map(_coloured, rest)]


def summary(sessions: list[Json], more_dormant: int) -> str:
    states = Counter(info["state"] for info in sessions) + Counter(dormant=more_dormant)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    memory = size(sum(info["memory_bytes"] or 0 for info in sessions))
    queued = sum(info["queued"] for info in sessions)
    return f"{counts or 'no sessions'}; {memory}; {queued} queued"


def _cells(info: Json) -> tuple[str, ...]:
    return (
        line(info["id"]),
        line(info["agent"]),
        info["state"],
        size(info["memory_bytes"]),
        str(info["queued"]),
        age(info["suspend_pending_since"]),
        f"{age(info['last_active'])} ago",
    )


def _cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _padded(row: tuple[str, ...], widths: list[int]) -> list[str]:
    """Words go to the left of their columns, and figures to the right."""
    pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
    return [
        cell + pad if column <= STATE_COLUMN else pad + cell
        for column, (cell, pad) in enumerate(zip(row, pads, strict=True))
    ]


def _coloured(cells: list[str]) -> str:
    state, pending = cells[STATE_COLUMN], cells[PENDING_COLUMN]
    cells[STATE_COLUMN] = click.style(state, fg=COLOURS.get(state.strip()))
    if pending.strip() != "-":
        cells[PENDING_COLUMN] = click.style(pending, fg="yellow", bold=True)
    return GAP.join(cells)
