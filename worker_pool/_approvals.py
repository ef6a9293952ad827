"""What an approver is asked, and what it may answer."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from worker_pool._errors import InvalidRequest


@dataclass(frozen=True)
class Question:
    """A question from the agent. With `multiple`, the answer may be several of its `options`."""

    text: str
    options: tuple[str, ...] = ()
    multiple: bool = False


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """A tool call that waits for a yes or a no, or questions that wait for their answers."""

    id: str
    """The id is unique across sessions and restarts, so an old button answers no new request."""
    tool: str
    input: Any
    summary: str
    """One short line, for a list or a log. It may lack the end of a command."""
    details: str = field(init=False)
    """The tool and all of its input, as text. Show this to the person who decides."""
    session_id: str
    turn_id: str | None
    route: str
    metadata: Any
    questions: tuple[Question, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "details", _describe(self.tool, self.input))


@dataclass(frozen=True)
class Allow:
    """A yes. With `remember`, the session is not asked about the same call again.

    `answers` maps the text of each question to a label, a list of labels, or free text.
    """

    answers: Mapping[str, str | Sequence[str]] | None = None
    remember: bool = False

    def __post_init__(self) -> None:
        answers = {} if self.answers is None else self.answers
        if not (isinstance(answers, Mapping) and all(map(_is_answer, answers.items()))):
            raise InvalidRequest("answers must map each question's text to a string or strings")


@dataclass(frozen=True)
class Deny:
    """A no. The model is told the reason."""

    reason: str

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise InvalidRequest(f"reason must be a string, not {type(self.reason).__name__}")


Approver = Callable[[ApprovalRequest], Awaitable[bool | Allow | Deny]]


def _describe(tool: str, input: Any) -> str:
    """Give each argument a line. Its later lines are indented, so none can pass for another."""
    entries = [tool]
    for name, value in input.items() if isinstance(input, dict) else [("input", input)]:
        if value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            entries.append(f"{name}: {text}")
    return "\n".join("\n  ".join(map(_visible, entry.split("\n"))) for entry in entries)


def _visible(line: str) -> str:
    """Spell out each character that could hide or reorder text, such as `\\x1b` or `\\u202e`."""
    if line.replace("\t", " ").isprintable():
        return line
    return "".join(c if c.isprintable() or c == "\t" else repr(c)[1:-1] for c in line)


def _is_answer(item: tuple[object, object]) -> bool:
    question, answer = item
    return isinstance(answer, Sequence) and all(isinstance(s, str) for s in (question, *answer))
