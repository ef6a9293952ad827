"""`ask`: submits a prompt, and shows the reply as it comes."""

import sys
from collections.abc import Callable
from datetime import datetime

import click

from worker_pool._cli import options
from worker_pool._cli.client import ErrorResponse, Json, PoolClient, Unreachable, session_path
from worker_pool._cli.text import CommandError, excerpt, paragraphs, print_json
from worker_pool._cli.words import cause

SUBMIT_TIMEOUT_S = 30


def _parse_time(_: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    try:
        return None if value is None else datetime.fromisoformat(value).astimezone().isoformat()
    except (ValueError, OverflowError):
        raise click.BadParameter("write it as in 2030-01-31T09:00") from None


@click.command("ask", context_settings=options.TAKES_TEXT)
@click.argument("id")
@click.argument("prompt", default="", callback=options.text_or_stdin)
@click.option("--file", "files", metavar="PATH", multiple=True, help="A file for the agent.")
@click.option(
    "--when-busy",
    type=click.Choice(["queue", "merge", "steer"]),
    help="What the prompt does if a turn is running. Default: queue.",
)
@click.option(
    "--not-before",
    metavar="TIME",
    callback=_parse_time,
    help="Run the prompt no sooner than this ISO 8601 time. With no offset, it is local time.",
)
@click.option("--agent", metavar="NAME", help="A new session's agent. Default: the pool's first.")
@click.option("--cwd", metavar="DIR", help="A new session's folder. Default: the pool's own.")
@click.option("--turn-id", metavar="ID", help="With an id seen before, show that turn's reply.")
@options.one_pool
@options.or_cluster
@options.as_json
def ask_command(
    id: str,
    prompt: str,
    files: tuple[str, ...],
    when_busy: str | None,
    not_before: str | None,
    agent: str | None,
    cwd: str | None,
    turn_id: str | None,
    client: PoolClient,
    as_json: bool,
) -> None:
    """Ask a session something, and stream its reply.

    The session is created if it is new. A PROMPT of - is read from standard input.
    """
    if not (prompt or files):
        raise click.UsageError("give a PROMPT, or a --file")
    cwd = cwd and options.absolute(cwd)
    fields = {"prompt": prompt, "agent": agent, "cwd": cwd, "turn_id": turn_id}
    paths = [options.absolute(file) for file in files]
    extras = {"files": paths, "when_busy": when_busy, "not_before": not_before}
    used = {name: value for name, value in extras.items() if value}
    turn = client.post(session_path(id, "turns"), SUBMIT_TIMEOUT_S, **fields, **used)["turn_id"]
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
    if reply["outcome"] in ("silent", "merged"):
        click.echo(cause(reply), err=True)
    elif reply["outcome"] != "replied":
        raise CommandError(cause(reply))
    elif reply["truncated"]:
        click.echo("the answer stopped at a limit, so it is not whole", err=True)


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
        """Print one item. After a `reset` the old text stays, and a new line begins."""
        if progress["kind"] == "text":
            self.write(progress["text"])
            return
        if progress["kind"] in ("step", "plan"):
            return
        self.end_line()
        if progress["kind"] == "tool":
            tool = progress["text"]
            title = progress["step"]["title"] if progress.get("step") else tool
            click.secho(f"[{excerpt(tool if title == tool else f'{tool}: {title}', 78)}]", dim=True)
        elif progress["kind"] == "retry":
            click.secho(f"[retrying: {excerpt(progress['text'], 200)}]", dim=True)

    def write(self, text: str) -> None:
        if text:
            click.echo(paragraphs(text), nl=False)
            self._in_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._in_line:
            self.write("\n")
