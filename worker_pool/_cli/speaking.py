"""`send`, `edit` and `recall`: how an agent speaks during its turn. A model reads their output."""

import os
from urllib.parse import unquote

import click

from worker_pool._cli import options
from worker_pool._cli.client import Json, NoAnswer, Supervisor, session_path
from worker_pool._cli.text import Failure, line, print_json

SESSION_VARIABLE = "WORKER_POOL_SESSION_ID"
PATIENCE_S = 100
"""Less than a CLI gives its shell tool, so that the model gets to read what happened."""
ADVICE = {
    "failed": "the user did not get it",
    "unconfirmed": "the platform did not answer in time, so the user may or may not have it",
}


@click.command("send", context_settings=options.TAKES_TEXT)
@click.argument("text", callback=options.text_or_stdin)
@click.option("--final", is_flag=True, help="This is the answer: don't send the turn's own too.")
@options.one_pool
@options.as_json
def send_command(text: str, final: bool, supervisor: Supervisor, as_json: bool) -> None:
    """Send the user a message, from inside a turn.

    Prints each message's handle and status. A TEXT of - is read from standard input.
    """
    answer = _call(supervisor, "send", text=text, interim=True, final=final)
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
def edit_command(handle: str, text: str, supervisor: Supervisor, as_json: bool) -> None:
    """Change a sent message, from inside a turn.

    HANDLE is what `send` printed, such as m3. A TEXT of - is read from standard input.
    """
    answer = _call(supervisor, "edit", handle=handle, text=text)
    _confirm(answer, f"{handle} edited", as_json)


@click.command("recall")
@click.argument("handle")
@options.one_pool
@options.as_json
def recall_command(handle: str, supervisor: Supervisor, as_json: bool) -> None:
    """Take back a sent message, from inside a turn.

    HANDLE is what `send` printed, such as m3.
    """
    _confirm(_call(supervisor, "recall", handle=handle), f"{handle} recalled", as_json)


def _call(supervisor: Supervisor, action: str, **fields: object) -> Json:
    id = unquote(os.environ.get(SESSION_VARIABLE, ""))
    if not id:
        raise Failure(f"{SESSION_VARIABLE} is not set: `{action}` is for an agent inside a turn")
    try:
        return supervisor.post(session_path(id, action), PATIENCE_S, **fields)
    except NoAnswer as error:
        raise Failure(f"`{action}` is unconfirmed, as {error.message}") from None


def _confirm(answer: Json, words: str, as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        click.echo(line(words))
