"""The order of a session's waiting prompts, and which of them run together."""

from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Literal

from worker_pool._records import record

WhenBusy = Literal["queue", "merge", "steer"]

MAX_MERGED_FILES = 20


@record
class OpenPrompt:
    """What the machine knows of a prompt that has no outcome yet. It never sees the text."""

    key: str
    """The pool's own unique name for the prompt, which the worker and the CLI also get. The caller
    knows the turn by its `id`, and the store by its `number`."""
    when_busy: WhenBusy = "queue"
    chars: int = 0
    files: int = 0
    compacts: bool = False
    """This is a call of `compact`, which no prompt can steer."""
    author: str | None = None
    runs_alone: bool = False
    """Its turn is no plain part of the chat, so it takes no other prompt and joins none."""
    schema: str | None = None
    """The turn's JSON Schema, if it describes an object. No CLI can enforce any other."""

    def can_join(self, other: "OpenPrompt") -> bool:
        """A turn has one author, so that nobody's words run under another's rights."""
        is_plain = not (self.runs_alone or other.runs_alone or other.compacts)
        return is_plain and self.author == other.author


Queue = deque[OpenPrompt]


def next_turn(queue: Queue, max_chars: int) -> list[OpenPrompt]:
    """Return the prompts of the next turn. Together they are no larger than one prompt may be."""
    merged: list[OpenPrompt] = []
    chars = files = 0
    for prompt in takewhile(lambda prompt: prompt.when_busy == "merge", queue):
        chars, files = chars + prompt.chars, files + prompt.files
        if chars > max_chars or files > MAX_MERGED_FILES or not prompt.can_join(queue[0]):
            break
        merged.append(prompt)
    return merged or list(islice(queue, 1))


def add(queue: Queue, prompt: OpenPrompt, *, current: int) -> None:
    """Queue a prompt. A steer goes behind only the first `current` prompts and earlier steers."""
    if prompt.when_busy != "steer":
        queue.append(prompt)
        return
    queue.insert(current + len(leading_steers(islice(queue, current, None))), prompt)


def leading_steers(waiting: Iterable[OpenPrompt]) -> list[OpenPrompt]:
    return list(takewhile(lambda prompt: prompt.when_busy == "steer", waiting))


def keys(prompts: list[OpenPrompt]) -> tuple[str, ...]:
    return tuple(prompt.key for prompt in prompts)
