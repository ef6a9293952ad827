"""`ask`: submits a prompt, and shows the reply as it comes."""

import sys
from collections.abc import Callable

import click

from worker_pool._cli import options
from worker_pool._cli.client import ErrorResponse, Json, PoolClient, Unreachable, session_path
from worker_pool._cli.text import CommandError, excerpt, paragraphs, print_json
from worker_pool._cli.why import cause

SUBMIT_TIMEOUT_S = 30


@click.command("ask", context_settings=options.TAKES_TEXT)
@click.argument("id")
@click.argument("prompt", callback=options.text_or_stdin)
@click.option("--agent", metavar="NAME", help="A new session's agent. Default: the pool's first.")
@click.option("--cwd", metavar="DIR", help="A new session's folder. Default: the pool's own.")
@click.option("--turn-id", metavar="ID", help="With an id seen before, show that turn's reply.")
@options.one_pool
@options.as_json
def ask_command(
    id: str,
    prompt: str,
    agent: str | None,
    cwd: str | None,
    turn_id: str | None,
    client: PoolClient,
    as_json: bool,
) -> None:
    """Ask a session something, and stream its reply.

    The session is created if it is new. A PROMPT of - is read from standard input.
    """
    cwd = cwd and options.absolute(cwd)
    fields = {"prompt": prompt, "agent": agent, "cwd": cwd, "turn_id": turn_id}
    turn = client.post(session_path(id, "turns"), SUBMIT_TIMEOUT_S, **fields)["turn_id"]
    printer, live = ReplyPrinter(), sys.stdout.isatty() and not as_json
    try:
        reply = _follow(client, id, turn, printer.show if live else lambda _: None)
        if as_json:
            print_json(reply)
        elif not live:  # A pipe gets only the final answer, since narration can't be unprinted.
            printer.write(reply["text"])
    except (KeyboardInterrupt, Unreachable, ErrorResponse) as error:
        problem = error.message if isinstance(error, CommandError) else "stopped waiting"
        raise CommandError(f"{problem}; for the reply, ask again with --turn-id {turn}") from None
    finally:
        printer.end_line()
    if reply["outcome"] == "silent":
        click.echo(cause(reply), err=True)
    elif reply["outcome"] != "replied":
        raise CommandError(cause(reply))


def _follow(client: PoolClient, id: str, turn: str, show: Callable[[Json], None]) -> Json:
    for name, data in client.stream(session_path(id, "turns", turn, "stream")):
        if name == "Reply":
            return data
        if name == "Progress":
            show(data)
        elif name == "Error":
            raise ErrorResponse(data)
    raise Unreachable("the pool closed before the turn ended")


class ReplyPrinter:
    """Prints a turn's progress, and remembers whether the last line is still open."""

    def __init__(self) -> None:
        self._in_line = False

    def show(self, progress: Json) -> None:
        """Print one step. After a `reset` the old text stays, and a new line begins."""
        if progress["kind"] == "text":
            self.write(progress["text"])
            return
        self.end_line()
        if progress["kind"] == "tool":
            click.secho(f"[{excerpt(progress['text'])}]", dim=True)

    def write(self, text: str) -> None:
        if text:
            click.echo(paragraphs(text), nl=False)
            self._in_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._in_line:
            self.write("\n")
