"""`history`: a session's prompts, steps and replies, once or as they come."""

import time
from collections.abc import Iterator
from contextlib import suppress

import click

from worker_pool._cli import options
from worker_pool._cli.client import Json, NotRunning, PoolClient, Unreachable, session_path
from worker_pool._cli.prefixes import find_session
from worker_pool._cli.text import line, paragraphs, print_json, wrapped
from worker_pool._cli.turn_reading import list_turns, read_turn, turn_heading
from worker_pool._cli.words import cause, describe_step

POLL_S = 1
FOLLOWED_TURNS = 100


@click.command("history")
@click.argument("id")
@options.turn_count
@click.option("--follow", "-f", is_flag=True, help="Go on with what happens next, until Ctrl-C.")
@options.one_pool
@options.or_cluster
@options.as_json
def history_command(id: str, count: int, follow: bool, client: PoolClient, as_json: bool) -> None:
    """Print a session's last turns in full, with their steps.

    ID is a session's id, or a start that only one id has.
    """
    if follow and as_json:
        raise click.UsageError("--json prints one document, so it can't --follow")
    id = find_session(client, id)["id"]
    if follow:
        with suppress(KeyboardInterrupt):
            _follow(client, id, count)
        return
    turns = [_with_steps(client, id, turn) for turn in list_turns(client, id, count)]
    if as_json:
        print_json({"turns": turns})
    else:
        texts = (text for turn in turns for _, text in _paragraphs(turn))
        click.echo("\n".join(texts).lstrip() or "It has had no turns.")


def _follow(client: PoolClient, id: str, count: int) -> None:
    """Print each part of a turn once. This polls, so that it goes on through a restart."""
    listed = list_turns(client, id, FOLLOWED_TURNS)
    ended = {*[turn["turn_id"] for turn in listed if not turn["open"]][:-count]}
    printed: dict[str, set[object]] = {}
    while True:
        with suppress(NotRunning, Unreachable):
            for summary in list_turns(client, id, FOLLOWED_TURNS):
                if (turn_id := summary["turn_id"]) in ended:
                    continue
                parts = dict(_paragraphs(turn := _with_steps(client, id, summary)))
                before = printed.pop(turn_id, set())
                for key in (key for key in parts if key not in before):
                    click.echo(parts[key])
                if turn["reply"]:
                    ended.add(turn_id)
                else:
                    printed[turn_id] = set(parts)
        time.sleep(POLL_S)


def _with_steps(client: PoolClient, id: str, listed: Json) -> Json:
    path = session_path(id, "turns", listed["turn_id"], "steps")
    return read_turn(client, id, listed) | client.get(path)


def _paragraphs(turn: Json) -> Iterator[tuple[object, str]]:
    """Yield each part of a turn, with a key that changes only if the part has news."""
    yield "heading", turn_heading(turn)
    if turn["prompt"]:
        yield "prompt", _quoted("  > ", turn["prompt"])
    for step in turn["steps"]:
        yield (
            (step["id"], step["status"], step["title"]),
            wrapped(describe_step(step), "  ", "    "),
        )
    if (reply := turn["reply"]) and reply["text"]:
        yield "reply", _quoted("  < ", reply["text"])
    elif reply:
        yield "reply", click.style(wrapped(line(cause(reply)), "  ", "    "), bold=True)


def _quoted(mark: str, text: str) -> str:
    return "\n".join(wrapped(one, mark, mark) for one in paragraphs(text).splitlines())
