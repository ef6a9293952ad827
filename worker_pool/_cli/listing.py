"""`list`: the sessions of one pool or of several."""

from concurrent.futures import as_completed

import click

from worker_pool._cli import options, table, threads
from worker_pool._cli.client import Json, PoolClient
from worker_pool._cli.requests import requests_of
from worker_pool._cli.text import CommandError, line, print_json, screen_width


@click.command("list")
@click.option("--live", is_flag=True, help="Leave out the dormant sessions.")
@click.option("--closed", is_flag=True, help="List the closed sessions instead of the open ones.")
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help="List N at most.")
@click.option("--after", metavar="ID", help="Begin after this session, the last of a page.")
@options.many_pools
@options.or_cluster
@options.timeout
@options.as_json
def list_command(
    live: bool,
    closed: bool,
    limit: int | None,
    after: str | None,
    clients: list[PoolClient],
    timeout_s: float,
    as_json: bool,
) -> None:
    """List the sessions: state, memory, queue and what each is doing."""
    if after is not None and len(clients) > 1:
        raise click.UsageError("--after names a session of one pool, so give one --state-dir")
    query = {"live_only": live, "closed": closed, "limit": limit, "after": after}
    asked = {threads.start(one.sessions, timeout_s, **query): one for one in clients}
    everything: list[Json] = []
    unread: list[Json] = []
    for future in asked if as_json else as_completed(asked):
        client = asked[future]
        try:
            sessions = future.result()
            requests = [] if as_json else requests_of(client, sessions)
        except CommandError as failure:
            failure.show()
            unread.append(client.origin | {"message": failure.message})
            continue
        everything += [client.origin | info for info in sessions]
        for gap in client.gaps:
            CommandError(message := f"{gap}, so its sessions are left out").show()
            unread.append(client.origin | {"message": message})
        if not as_json:
            if len(clients) > 1:
                click.secho(f"{line(client.label)}:", underline=True)
            print_sessions(sessions, requests)
    if as_json:
        print_json({"sessions": everything, "errors": unread})
    if unread:
        raise SystemExit(1)


def print_sessions(sessions: list[Json], requests: list[Json]) -> None:
    lines = (text for block in table.blocks(sessions, requests, screen_width()) for text in block)
    click.echo("\n".join(lines) if sessions else "No sessions.")
