"""`cancel` and `compact`."""

import click

from worker_pool._cli import options
from worker_pool._cli.client import PoolClient, session_path
from worker_pool._cli.text import CommandError, print_result
from worker_pool._cli.words import cause


@click.command("cancel")
@click.argument("id")
@click.argument("turn_id")
@options.one_pool
@options.long_timeout
@options.as_json
def cancel_command(
    id: str, turn_id: str, client: PoolClient, timeout_s: float, as_json: bool
) -> None:
    """End one turn, whether it waits or runs.

    Prints the turn's outcome. A turn that has already ended keeps the one that it has.
    """
    path = session_path(id, "turns", turn_id)
    client.post(f"{path}/cancel", timeout_s)
    reply = client.get(path, timeout_s, wait=True)
    print_result(reply, f"{turn_id} is {reply['outcome']}", as_json)


@click.command("compact")
@click.argument("id")
@click.option("--focus", metavar="TEXT", help="What the summary should keep.")
@options.one_pool
@options.long_timeout
@options.as_json
def compact_command(
    id: str, focus: str | None, client: PoolClient, timeout_s: float, as_json: bool
) -> None:
    """Have a session's CLI compact its context."""
    client.get(session_path(id))  # A misspelt id must not create a session.
    reply = client.post(session_path(id, "compact"), timeout_s, focus=focus, wait=True)
    if as_json or not reply["error"]:
        print_result(reply, f"Compacted {id}", as_json)
    if reply["error"]:
        raise CommandError(cause(reply))
