"""`approvals` and `answer`: the requests that wait for a person."""

from datetime import UTC, datetime

import click

from worker_pool._cli import options
from worker_pool._cli.client import TIMEOUT_S, Json, PoolClient
from worker_pool._cli.text import (
    CommandError,
    duration,
    line,
    paragraphs,
    pasteable,
    print_json,
    print_result,
    wrapped,
)


def open_requests(client: PoolClient) -> list[Json]:
    return list(client.get("/api/open-requests")["approvals"])


def requests_of(client: PoolClient, sessions: list[Json]) -> list[Json]:
    """Return the open requests of these sessions, with no call if none of them is waiting."""
    waiting = {info["id"] for info in sessions if info["state"] == "waiting"}
    return [one for one in open_requests(client) if one["session_id"] in waiting] if waiting else []


@click.command("approvals")
@options.one_pool
@options.or_cluster
@options.as_json
def approvals_command(client: PoolClient, as_json: bool) -> None:
    """List the requests that wait for an answer."""
    requests = open_requests(client)
    if as_json:
        print_json({"approvals": requests})
    else:
        click.echo("\n\n".join(map(describe_request, requests)) or "No request is open.")


@click.command("answer")
@click.argument("request_id")
@click.argument("decision", type=click.Choice(["allow", "deny"]))
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@click.option("--remember", is_flag=True, help="Allow the same call from now on.")
@options.one_pool
@options.or_cluster
@options.as_json
def answer_command(
    request_id: str,
    decision: str,
    texts: tuple[str, ...],
    remember: bool,
    client: PoolClient,
    as_json: bool,
) -> None:
    """Allow or deny an open request.

    After `deny`, TEXT is the reason for the model. After `allow`, give one TEXT for each of the
    request's questions.
    """
    request = next((one for one in open_requests(client) if one["id"] == request_id), None)
    if request is None:
        raise CommandError(f"no open request has the id {request_id!r}")
    fields: Json = {"allow": decision == "allow", "remember": remember}
    questions = [question["text"] for question in request["questions"]]
    if decision == "deny":
        fields["reason"] = " ".join(texts) or None
    elif len(texts) != len(questions):
        raise click.UsageError(f"give one TEXT for each question: it has {len(questions)}")
    elif questions:
        fields["answers"] = dict(zip(questions, texts, strict=True))
    result = client.post(f"/api/approvals/{request_id}", TIMEOUT_S, **fields)
    print_result(result, f"{request_id} is {'allowed' if fields['allow'] else 'denied'}", as_json)


def describe_request(request: Json) -> str:
    """Show all of the call, since the reader may be about to allow it."""
    left = datetime.fromisoformat(request["expires_at"]) - datetime.now(UTC)
    heading = f"request {request['id']}, denied in {duration(left.total_seconds())}"
    heading = f"{click.style(heading, bold=True)}\n  session: {pasteable(request['session_id'])}"
    body = [f"author: {line(request['author'])}"] if request.get("author") else []
    for question in request["questions"]:
        body += [line(question["text"]), *(f"- {line(label)}" for label in question["options"])]
    if not request["questions"]:
        body += paragraphs(request["details"]).split("\n")
    return "\n".join([heading, *(wrapped(text, "  ", "    ") for text in body)])
