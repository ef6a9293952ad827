"""Lays sessions out in columns, for `list` and `top`."""

from collections import Counter

import click
from rich.cells import cell_len, set_cell_size

from worker_pool._cli.client import Json
from worker_pool._cli.text import age, excerpt, line, pasteable, size
from worker_pool._cli.words import CURES, context_use, cost, describe_step

HEADINGS = ("SESSION", "AGENT", "STATE", "MEMORY", "QUEUE", "SUSPEND", "ACTIVE", "CONTEXT", "COST")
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


def blocks(sessions: list[Json], requests: list[Json], screen_width: int | None) -> list[list[str]]:
    """Return the lines of the heading, and then those of each session. No id is ever cut.

    On a screen, an id that is too long for its column gets a line of its own, and so does each
    note. In a pipe a session is one line.
    """
    rows = [HEADINGS, *map(_cells, sessions)]
    if any(info["node"] for info in sessions):
        nodes = ["NODE", *(line(info["node"]) for info in sessions)]
        rows = [(*row, node) for row, node in zip(rows, nodes, strict=True)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    room = WIDEST_PADDED_ID
    if screen_width is not None:
        room = screen_width - sum(width + len(GAP) for width in widths[1:])
    widths[0] = max((cell_len(row[0]) for row in rows if cell_len(row[0]) <= room), default=0)
    result = []
    for info, row in zip([None, *sessions], rows, strict=True):
        above = []
        if screen_width is not None and cell_len(row[0]) > widths[0]:
            above, row = [row[0]], ("", *row[1:])
        if info is None:
            result.append([*above, click.style(GAP.join(_padded(row, widths)), bold=True)])
            continue
        cells, notes = _coloured(_padded(row, widths)), _notes(info, requests)
        if screen_width is None:
            result.append([GAP.join([cells, *notes])])
        else:
            result.append([*above, cells, *(_cut(GAP + note, screen_width) for note in notes)])
    return result


def summary(sessions: list[Json], more_dormant: int) -> str:
    states = Counter(info["state"] for info in sessions) + Counter(dormant=more_dormant)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    memory = size(sum(info["memory_bytes"] or 0 for info in sessions))
    queued = sum(info["queued"] for info in sessions)
    failed = sum(map(has_failed, sessions))
    errors = f"; {failed} with an error" if failed else ""
    return f"{counts or 'no sessions'}; {memory}; {queued} queued{errors}"


def has_failed(info: Json) -> bool:
    return bool(info.get("last_error")) and info["last_error"]["code"] in CURES


def _cells(info: Json) -> tuple[str, ...]:
    return (
        pasteable(info["id"]),
        line(info["agent"]),
        info["state"],
        size(info["memory_bytes"]),
        str(info["queued"]),
        age(info["suspend_pending_since"]),
        age(info["last_active"]),
        context_use(info),
        cost(info),
    )


def _notes(info: Json, requests: list[Json]) -> list[str]:
    """Say what a session is busy with, or else what went wrong in its last turn."""
    if asked := [one for one in requests if one["session_id"] == info["id"]]:
        return [f"request {asked[0]['id']}: {line(asked[0]['summary'])}"]
    if step := info.get("step"):
        return [describe_step(step)]
    if info["delayed_by"]:
        return [line(info["delayed_by"])]
    if has_failed(info):
        code, message = info["last_error"]["code"], excerpt(info["last_error"]["message"], 200)
        return [f"last error ({code}): {message}", f"cure: {CURES[code]}"]
    return []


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
