"""`nodes`: lists a cluster's nodes, and drains or evicts one."""

import asyncio
from typing import TYPE_CHECKING

import click
from rich.cells import cell_len, set_cell_size

from worker_pool import PoolError
from worker_pool._cli import options
from worker_pool._cli.text import CommandError, line, print_json

if TYPE_CHECKING:
    from worker_pool.cluster import NodeInfo


@click.command("nodes")
@click.option("--drain", metavar="NAME", help="Move every session off this running node.")
@click.option("--evict", metavar="NAME", help="Declare this node lost, and restore its sessions.")
@options.nats
@options.as_json
def nodes_command(
    drain: str | None, evict: str | None, nats: str | None, cluster: str, as_json: bool
) -> None:
    """List a cluster's nodes, after draining or evicting one.

    A drain waits for running turns. Evict a node only if it is certain to run nothing more.
    """
    if drain is not None and evict is not None:
        raise click.UsageError("give either --drain or --evict")
    try:
        nodes = asyncio.run(_run(options.nats_url(nats), cluster, drain, evict))
    except PoolError as error:
        raise CommandError(str(error)) from None
    if as_json:
        print_json({"nodes": [vars(node) for node in nodes]})
    elif not nodes:
        click.echo("No nodes.")
    else:
        width = max(len("NODE"), *(cell_len(line(node.name)) for node in nodes))
        click.secho(f"{'NODE':{width}}  STATE     LIVE  SESSIONS", bold=True)
        for node in nodes:
            state = "down" if not node.up else "draining" if node.draining else "up"
            live, sessions = (node.live, node.sessions) if node.up else ("-", "-")
            click.echo(f"{set_cell_size(line(node.name), width)}  {state:8}{live:>6}{sessions:>10}")


async def _run(url: str, name: str, drain: str | None, evict: str | None) -> "list[NodeInfo]":
    from worker_pool.cluster import Cluster

    async with Cluster(url, name=name) as cluster:
        if drain is not None:
            await cluster.drain_node(drain)
        if evict is not None:
            await cluster.evict_node(evict)
        return await cluster.nodes()
