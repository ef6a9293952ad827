"""`top`: shows the sessions live, the most urgent first."""

import math
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from worker_pool._cli import options, table
from worker_pool._cli.client import Json, PoolClient
from worker_pool._cli.listing import print_sessions
from worker_pool._cli.requests import requests_of
from worker_pool._cli.text import CommandError, line, print_json, warn, wrapped

REFRESH_S = 1
DORMANT_IN_A_PIPE = 1000
LINES_BESIDE_TABLE = 3
CLEAR_SCREEN = "\x1b[H\x1b[J"
RESTING_RANKS = {"idle": 1, "dormant": 2}


@click.command("top")
@options.one_pool
@options.or_cluster
@options.as_json
def top_command(client: PoolClient, as_json: bool) -> None:
    """Watch the sessions live. Press q to leave.

    In a pipe it prints them once.
    """
    if sys.stdout.isatty() and not as_json:
        with suppress(KeyboardInterrupt):
            _watch(client)
        return
    sessions, requests, more_dormant = _read(client, DORMANT_IN_A_PIPE)
    if as_json:
        print_json({"sessions": sessions, "more_dormant": more_dormant})
    else:
        print_sessions(sessions, requests)
    for gap in client.gaps:
        warn(f"{gap}, so its sessions are left out")
    if more_dormant:
        warn(f"{more_dormant:,} dormant sessions are left out: `list` shows them all")


def _read(client: PoolClient, most_dormant: int) -> tuple[list[Json], list[Json], int]:
    """Return the active and some dormant sessions, their requests, and how many others exist."""
    oldest = client.sessions(limit=most_dormant, memory=False)
    by_id = {info["id"]: info for info in (*oldest, *client.sessions(active_only=True))}
    count = client.get("/api/session-count")["count"] if len(oldest) == most_dormant else 0
    sessions = sorted(by_id.values(), key=_urgency)
    return sessions, requests_of(client, sessions), max(0, count - len(by_id))


def _watch(client: PoolClient) -> None:
    console, problem = Console(), None
    found = _read(client, console.height)
    with console.screen(), _single_keys():
        while True:
            title = f"{time.strftime('%H:%M:%S')}  q to leave  {line(client.label)}"
            title = "; ".join([title, *map(line, client.gaps)])
            body = problem or "\n".join(_frame(*found, *console.size))
            heading = click.style(set_cell_size(title, console.width), dim=True)
            # The terminal itself wraps a long id, so that a copy of it has no line break.
            click.echo(f"{CLEAR_SCREEN}{heading}\n{body}", nl=False)
            if _wants_to_leave():
                return
            try:
                found, problem = _read(client, console.height), None
            except CommandError as failure:  # The pool may be restarting, so keep watching.
                problem = click.style(failure.format_message(), fg="red")


def _frame(
    sessions: list[Json], requests: list[Json], more_dormant: int, width: int, height: int
) -> list[str]:
    heading, *blocks = table.blocks(sessions[:height], requests, width)
    lines, hidden = heading, len(sessions) + more_dormant
    summary = wrapped(table.summary(sessions, more_dormant)).split("\n")
    room = height - LINES_BESIDE_TABLE - len(summary) - len(heading)
    for block in blocks:
        needed = sum(math.ceil(cell_len(click.unstyle(text)) / width) for text in block)
        if needed <= room:
            lines, room, hidden = lines + block, room - needed, hidden - 1
        elif needed < height / 2:  # A less urgent session must not take this one's place.
            break
    more = [f"and {hidden:,} more"] if hidden else []
    return [*summary, "", *lines, *more]


def _urgency(info: Json) -> tuple[object, ...]:
    """Sort the oldest pending suspend first, and then busy, failed, idle and dormant sessions."""
    pending = info["suspend_pending_since"]
    rest = 0 if info["queued"] else RESTING_RANKS.get(info["state"], 0)
    return pending is None, pending, rest > 0, not table.has_failed(info), rest, info["id"]


@contextmanager
def _single_keys() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


def _wants_to_leave() -> bool:
    """Wait for a key until the next frame is due, and return whether it was q."""
    keyboard = [sys.stdin] if sys.stdin.isatty() else []
    if not select.select(keyboard, [], [], REFRESH_S)[0]:
        return False
    keys = os.read(sys.stdin.fileno(), 64)
    return not keys or b"q" in keys.lower()
