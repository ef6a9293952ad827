"""`send`, `edit` and `recall`: how an agent speaks during its turn. A model reads their output."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from worker_pool._cli import gateway, options
from worker_pool._cli.client import Json, PoolClient, Unreachable
from worker_pool._cli.local_file import LocalFile
from worker_pool._cli.text import CommandError, print_json, print_result
from worker_pool._gateway_protocol import CODE_VARIABLE, FOLDER_VARIABLE, GatewayRequest

SESSION_VARIABLE = "WORKER_POOL_SESSION_ID"
TIMEOUT_S = 100
"""Less than a CLI gives its shell tool, so that the model gets to read what happened."""
ADVICE = {
    "failed": "the user did not get it",
    "unconfirmed": "the platform did not answer in time, so the user may or may not have it",
}


@click.command("send", context_settings=options.TAKES_TEXT)
@click.argument("text", default="", callback=options.text_or_stdin)
@click.option("--file", "paths", metavar="PATH", multiple=True, help="A file to send. Repeatable.")
@click.option("--final", is_flag=True, help="This is the answer: don't send the turn's own too.")
@options.one_pool
@options.as_json
def send_command(
    text: str, paths: tuple[str, ...], final: bool, client: PoolClient, as_json: bool
) -> None:
    """Send the user a message or files, from inside a turn.

    Prints each message's handle and status. A TEXT of - is read from standard input.
    """
    answer = _call(client, "send", [LocalFile.find(path) for path in paths], text=text, final=final)
    if as_json:
        print_json(answer)
    else:
        for delivery in answer["deliveries"]:
            status = delivery["status"]
            advice = f": {ADVICE[status]}" if status in ADVICE else ""
            click.echo(f"{delivery['handle']} {status}{advice}")
    if any(delivery["status"] in ADVICE for delivery in answer["deliveries"]):
        raise SystemExit(1)


@click.command("edit", context_settings=options.TAKES_TEXT)
@click.argument("handle")
@click.argument("text", callback=options.text_or_stdin)
@options.one_pool
@options.as_json
def edit_command(handle: str, text: str, client: PoolClient, as_json: bool) -> None:
    """Change a sent message, from inside a turn.

    HANDLE is what `send` printed, such as m3. A TEXT of - is read from standard input.
    """
    answer = _call(client, "edit", [], handle=handle, text=text)
    print_result(answer, f"{handle} edited", as_json)


@click.command("recall")
@click.argument("handle")
@options.one_pool
@options.as_json
def recall_command(handle: str, client: PoolClient, as_json: bool) -> None:
    """Take back a sent message, from inside a turn.

    HANDLE is what `send` printed, such as m3.
    """
    print_result(_call(client, "recall", [], handle=handle), f"{handle} recalled", as_json)


def _call(client: PoolClient, action: str, files: list[LocalFile], **fields: Any) -> Json:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        raise CommandError(
            f"`{action}` is for an agent inside a turn: {FOLDER_VARIABLE} is not set"
        )
    request = GatewayRequest(
        action=action,
        state_dir=str(client.state_dir),
        session_id=unquote(os.environ.get(SESSION_VARIABLE, "")),
        files=[(file.name, file.size) for file in files],
        **fields,
    )
    code = os.environ.get(CODE_VARIABLE, "")

    def contents() -> Iterator[bytes]:
        for file in files:
            yield from file.chunks()

    try:
        return gateway.call(Path(folder), code, request, contents, TIMEOUT_S)
    except Unreachable as error:
        raise CommandError(f"`{action}` is unconfirmed, as {error.message}") from None
