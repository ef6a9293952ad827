"""The options and arguments that several commands share."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from worker_pool._cli.client import TIMEOUT_S, PoolClient
from worker_pool._cli.text import CommandError

F = TypeVar("F", bound=Callable[..., Any])

LONG_TIMEOUT_S = 3600
MAX_STDIN_BYTES = 40_000_000
"""The longest text that a pool sends fits in this, in any script."""
STATE_DIR_VARIABLE = "WORKER_POOL_STATE_DIR"
STATE_DIR_HELP = f"The pool's state folder. Default: ${STATE_DIR_VARIABLE}."
NATS_VARIABLE = "WORKER_POOL_NATS"
NATS_HELP = f"A cluster's NATS servers, with commas between them. Default: ${NATS_VARIABLE}."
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
    if value != "-":
        return value
    if len(data := sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)) > MAX_STDIN_BYTES:
        raise CommandError(f"standard input has more than {MAX_STDIN_BYTES:,} bytes: use --file")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CommandError(f"standard input is not UTF-8: {error}") from None


def nats_url(given: str | None) -> str:
    """The variable is removed, since a URL may hold a login, which agents must not inherit."""
    inherited = os.environ.pop(NATS_VARIABLE, None)
    if not (url := inherited if given is None else given):
        raise CommandError(f"no cluster is named: give --nats, or set {NATS_VARIABLE}")
    return url


def _cluster_client(context: click.Context, state_dirs: list[str]) -> PoolClient | None:
    """Return None unless the command takes `--nats`, and the user has named a cluster."""
    if "cluster" not in context.meta:
        return None
    if (url := context.meta["nats"]) is not None and state_dirs:
        raise click.UsageError("give either --nats or --state-dir")
    has_folder = state_dirs or os.environ.get(STATE_DIR_VARIABLE)
    if url is None and (has_folder or not os.environ.get(NATS_VARIABLE)):
        return None
    from worker_pool._cli.cluster_client import connected

    return context.with_resource(connected(nats_url(url), context.meta["cluster"]))


def _one_client(
    context: click.Context, _parameter: click.Parameter, given: list[str]
) -> PoolClient:
    if len(given) > 1:
        raise click.BadParameter("this command takes only one")
    return _cluster_client(context, given) or PoolClient(folder(given[0] if given else None))


def _all_clients(
    context: click.Context, _parameter: click.Parameter, given: list[str]
) -> list[PoolClient]:
    if cluster := _cluster_client(context, given):
        return [cluster]
    folders = [folder(one) for one in given] or [folder(None)]
    return [PoolClient(one) for one in {os.path.realpath(one): one for one in folders}.values()]


def reject_nan(_context: click.Context, _parameter: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("nan is not a number")
    return value


def nats(command: F, **settings: Any) -> F:
    """Add `--nats` and `--cluster-name`."""
    words = "The cluster's name. Default: pool."
    name = click.option(
        "--cluster-name", "cluster", metavar="NAME", default="pool", help=words, **settings
    )
    return click.option("--nats", metavar="URL", help=NATS_HELP, **settings)(name(command))


def or_cluster(command: F) -> F:
    """Let `--nats` take the place of `--state-dir`, whose callback reads these options."""

    def note(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        context.meta[parameter.name or ""] = value

    return nats(command, is_eager=True, expose_value=False, callback=note)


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
turn_count = click.option(
    "--turns",
    "count",
    metavar="N",
    type=click.IntRange(1, 100),
    default=5,
    help="How many ended turns to show. Default: 5.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
