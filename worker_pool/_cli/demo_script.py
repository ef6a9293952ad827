"""What both demos say to their agents, and how they print each step."""

from dataclasses import dataclass

import click

from worker_pool import Outcome, Reply
from worker_pool._cli.text import CommandError, excerpt

WORDS = ("walnut", "harbour", "violet", "lantern", "meadow")


@dataclass(frozen=True)
class Prompts:
    remember: str
    long: str
    recall: str


DEMO_PROMPTS = Prompts(
    remember="Remember the word {}.",
    long="A long answer, from first word to last. {{slow:2}}",
    recall="What did I tell you? {{recall}}",
)
MODEL_PROMPTS = Prompts(
    remember="The word for today is {}. Use no tools, and answer only: OK",
    long="Without using any tools, explain in about 150 words how tides work.",
    recall="What is the word for today? Use no tools, and answer with that word alone.",
)


def answer(reply: Reply) -> str:
    if reply.outcome is not Outcome.REPLIED:
        cause = reply.error.message if reply.error else "it gave no answer"
        raise CommandError(f"the turn of {reply.session_id} ended as {reply.outcome}: {cause}")
    return f'"{excerpt(reply.text, 46)}"'


def print_step(title: str) -> None:
    click.secho(f"\n{title}\n", bold=True)


def print_row(id: str, word: str, colour: str | None, remark: str) -> None:
    click.echo(f"   {id}  {click.style(f'{word:9}', fg=colour)}  {remark}")
