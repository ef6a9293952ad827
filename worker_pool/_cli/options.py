"""The options and arguments that several commands share."""

import math
import os
import sys
from pathlib import Path

import click

from worker_pool._cli.client import TIMEOUT_S, PoolClient
from worker_pool._cli.text import CommandError

LONG_TIMEOUT_S = 3600
STATE_DIR_VARIABLE = "WORKER_POOL_STATE_DIR"
STATE_DIR_HELP = f"The pool's state folder. Default: ${STATE_DIR_VARIABLE}."
TAKES_TEXT = {"ignore_unknown_options": True}
"""These settings let a text argument begin with a dash, as a Markdown list does."""


def folder(given: str | None) -> Path:
    path = os.environ.get(STATE_DIR_VARIABLE) if given is None else given
    if not path:
        raise CommandError(f"no pool is named: give --state-dir, or set {STATE_DIR_VARIABLE}")
    return Path(absolute(path))


def absolute(path: str) -> str:
    """Resolve a path here, since the pool would take a relative one from its own folder."""
    if not path:
        raise click.UsageError("a path is empty")
    return os.path.abspath(os.path.expanduser(path))


def text_or_stdin(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig") if value == "-" else value
    except UnicodeDecodeError as error:
        raise CommandError(f"standard input is not UTF-8: {error}") from None


def _one_client(
    _context: click.Context, _parameter: click.Parameter, given: list[str]
) -> PoolClient:
    if len(given) > 1:
        raise click.BadParameter("this command takes only one")
    return PoolClient(folder(given[0] if given else None))


def _all_clients(
    _: click.Context, _parameter: click.Parameter, given: list[str]
) -> list[PoolClient]:
    folders = [folder(one) for one in given] or [folder(None)]
    return [PoolClient(one) for one in {os.path.realpath(one): one for one in folders}.values()]


def reject_nan(_context: click.Context, _parameter: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("nan is not a number")
    return value


one_pool = click.option(
    "--state-dir", "client", metavar="DIR", multiple=True, callback=_one_client, help=STATE_DIR_HELP
)
many_pools = click.option(
    "--state-dir",
    "clients",
    metavar="DIR",
    multiple=True,
    callback=_all_clients,
    help=f"{STATE_DIR_HELP} Repeat it for several pools.",
)
timeout = click.option(
    "--timeout",
    "timeout_s",
    metavar="SECONDS",
    type=click.FloatRange(0, 3600, min_open=True),
    default=TIMEOUT_S,
    callback=reject_nan,
    help=f"How long a pool may take to list its sessions. Default: {TIMEOUT_S}.",
)
long_timeout = click.option(
    "--timeout",
    "timeout_s",
    metavar="SECONDS",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=LONG_TIMEOUT_S,
    callback=reject_nan,
    help=f"How long to wait for the pool to finish. Default: {LONG_TIMEOUT_S}.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
