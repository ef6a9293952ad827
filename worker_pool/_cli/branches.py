"""`fork`, `rewind` and `take-over`."""

import click

from worker_pool._cli import options
from worker_pool._cli.client import PoolClient, session_path
from worker_pool._cli.text import print_result

agent = click.option("--agent", metavar="NAME", help="The new session's agent.")
route = click.option("--route", metavar="ROUTE", help="Where its messages go. Default: its id.")


@click.command("fork")
@click.argument("id")
@click.argument("new_id")
@click.option("--at", metavar="TURN_ID", help="The last turn to keep. Default: the last one.")
@agent
@route
@options.one_pool
@options.long_timeout
@options.as_json
def fork_command(
    id: str, client: PoolClient, timeout_s: float, as_json: bool, **fields: str | None
) -> None:
    """Make a new session from a session's conversation."""
    answer = client.post(session_path(id, "fork"), timeout_s, **fields)
    print_result(answer, f"Forked {id} as {fields['new_id']}", as_json)


@click.command("rewind")
@click.argument("id")
@click.argument("turn_id")
@options.one_pool
@options.long_timeout
@options.as_json
def rewind_command(
    id: str, turn_id: str, client: PoolClient, timeout_s: float, as_json: bool
) -> None:
    """Have a session forget a turn and all later ones."""
    answer = client.post(session_path(id, "rewind"), timeout_s, turn_id=turn_id)
    print_result(answer, f"Rewound {id} to before {turn_id}", as_json)


@click.command("take-over")
@click.argument("id")
@click.argument("conversation")
@click.option("--cwd", metavar="DIR", help="The new session's folder.")
@agent
@route
@options.one_pool
@options.long_timeout
@options.as_json
def take_over_command(
    id: str,
    conversation: str,
    cwd: str | None,
    client: PoolClient,
    timeout_s: float,
    as_json: bool,
    **fields: str | None,
) -> None:
    """Make a session from a copy of a CLI's own conversation.

    CONVERSATION is its id, or the path of its transcript in the CLI's folder.
    """
    is_path = "/" in conversation or conversation.endswith(".jsonl")
    fields["conversation"] = options.absolute(conversation) if is_path else conversation
    fields["cwd"] = cwd and options.absolute(cwd)
    answer = client.post(session_path(id, "take-over"), timeout_s, **fields)
    print_result(answer, f"Took over {conversation} as {id}", as_json)
