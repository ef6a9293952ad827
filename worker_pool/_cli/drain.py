"""`drain`: brings a pool to rest, so that it can be stopped with no turn cut."""

import click

from worker_pool._cli import options
from worker_pool._cli.client import PoolClient
from worker_pool._cli.text import print_result


@click.command("drain")
@options.one_pool
@options.long_timeout
@options.as_json
def drain_command(client: PoolClient, timeout_s: float, as_json: bool) -> None:
    """Start no more turns, and wait for the running ones.

    New prompts are still stored, and run in the next pool.
    """
    answer = client.post("/api/drain", timeout_s)
    print_result(answer, "Drained: no turn runs, and the pool can be stopped", as_json)
