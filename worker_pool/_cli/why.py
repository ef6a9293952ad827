"""`why`: what a session is doing, and what became of its last turns."""

from collections.abc import Iterator

import click

from worker_pool._cli import options, threads
from worker_pool._cli.client import Json, PoolClient, Unreachable, session_path
from worker_pool._cli.prefixes import find_session
from worker_pool._cli.requests import describe_request, requests_of
from worker_pool._cli.text import age, excerpt, line, pasteable, print_json, wrapped
from worker_pool._cli.turn_reading import list_turns, read_turn, turn_heading
from worker_pool._cli.words import CURES, cause, context_use, cost, describe_step

SETTLING_S = 2
"""Messages that take longer than this to settle are shown as still on their way."""
STATES = {
    "dormant": "no process runs, and the next prompt resumes it",
    "starting": "its CLI is starting",
    "idle": "it is ready for a prompt",
    "working": "a turn is running",
    "waiting": "a turn is waiting for an approval",
    "limited": "its last turn met a rate or usage limit",
    "background": "its turn is over, and tasks are still running",
    "retiring": "its worker is being stopped",
}


@click.command("why")
@click.argument("id")
@options.turn_count
@options.one_pool
@options.or_cluster
@options.as_json
def why_command(id: str, count: int, client: PoolClient, as_json: bool) -> None:
    """Tell what became of a session's last turns.

    ID is a session's id, or a start that only one id has.
    """
    info = find_session(client, id)
    id = info["id"]
    requests = requests_of(client, [info])
    listed = list_turns(client, id, count)
    shown = [turn for turn in listed if not turn["open"]] + [
        turn for turn in listed if turn["open"]
    ][:1]
    asked = [threads.start(_with_deliveries, client, id, turn) for turn in shown]
    turns = [future.result() for future in asked]
    for turn in turns:
        # A pool with no sink reports no deliveries for a reply that an earlier pool left unsent.
        if info["unsent"] and turn["deliveries"] == [] and turn["reply"]["text"]:
            turn["deliveries"] = None
    if as_json:
        print_json({"session": info, "turns": turns, "approvals": requests})
        return
    click.secho(wrapped(f"{pasteable(id)} is {_state_summary(info)}."), bold=True)
    for fact in _facts(info):
        click.echo(wrapped(fact))
    for request in requests:
        click.echo(f"\n{describe_request(request)}")
        click.echo(f"  worker-pool answer {request['id']} <allow or deny>")
    for turn in turns:
        click.echo(turn_heading(turn))
        if turn["prompt"]:
            click.echo(f"  > {excerpt(turn['prompt'], 72)}")
        if turn["reply"] and turn["reply"]["text"]:
            click.echo(f"  < {excerpt(turn['reply']['text'], 72)}")
        click.secho(
            wrapped(line(verdict(turn["reply"], turn["deliveries"])), "  ", "    "), bold=True
        )
    if not turns:
        click.echo("It has had no turns.")


def _facts(info: Json) -> Iterator[str]:
    if node := info["node"]:
        yield f"It lives on node {line(node)}."
    if delay := info["delayed_by"]:
        yield line(delay)
    if unsent := info["unsent"]:
        waiting = "1 message waits" if unsent == 1 else f"{unsent:,} messages wait"
        yield f"{waiting} for a sink to send {'it' if unsent == 1 else 'them'}."
    if since := info["suspend_pending_since"]:
        yield f"A suspend has been pending for {age(since)}."
    if step := info.get("step"):
        yield f"Step: {describe_step(step)}"
    if (error := info.get("last_error")) and error["code"] in CURES:
        yield f"Its last error is {error['code']}: {excerpt(error['message'], 200)}"
        yield f"Cure: {CURES[error['code']]}."
    if tokens := info.get("context_tokens"):
        share = f", which is {context_use(info)} of its limit" if info["context_limit"] else ""
        yield f"Its context holds {tokens:,} tokens{share}."
    if info["usage"]["cost_usd"] is not None:
        yield f"Its turns have cost {cost(info)}."


def verdict(reply: Json | None, deliveries: list[Json] | None) -> str:
    if reply is None:
        return "not ended yet"
    words = _delivery_summary(deliveries) if reply["outcome"] == "replied" else cause(reply)
    if deliveries:
        words += " (" + ", ".join(f"{one['handle']} {one['status']}" for one in deliveries) + ")"
    if reply["context_lost"]:
        words += "; it ran without the earlier context, as the transcript was gone"
    return words


def _delivery_summary(deliveries: list[Json] | None) -> str:
    """Say whether the reply was sent. Its messages follow any that the agent sent earlier."""
    if deliveries is None:
        return "answered but not sent yet: the sink is slow or absent, or a transfer is under way"
    statuses = [delivery["status"] for delivery in deliveries] or ["sent"]
    if statuses[-1] == "suppressed":
        return "answered with the agent's own message, which took the reply's place"
    if set(statuses) == {"sent"}:
        return "answered and sent"
    if statuses[-1] == "unconfirmed":
        return "answered but perhaps not sent: the sink did not return in time"
    if statuses[-1] == "failed":
        return "answered but not sent: the sink failed"
    return "answered, but not every message was sent"


def _state_summary(info: Json) -> str:
    state, queued = info["state"], info["queued"]
    if state == "dormant" and queued:
        return f"dormant, with {queued} queued"
    meaning = f": {STATES[state]}" if state in STATES else ""
    return f"{state}, with {queued} queued{meaning}" if queued else f"{state}{meaning}"


def _with_deliveries(client: PoolClient, id: str, listed: Json) -> Json:
    turn = read_turn(client, id, listed)
    path = session_path(id, "turns", turn["turn_id"], "deliveries")
    try:
        return turn | {"deliveries": turn["reply"] and client.get(path, SETTLING_S)["deliveries"]}
    except Unreachable:
        return turn | {"deliveries": None}
