"""What an approver is asked, what it may answer, and the one check of its answer."""

import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from worker_pool._errors import InvalidRequest
from worker_pool._tasks import bounded, error_name

log = logging.getLogger("worker_pool")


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
    details: str = field(init=False, default="")
    """The tool and all of its input, as text. Show this to the person who decides."""
    session_id: str
    turn_id: str | None
    route: str
    metadata: Any
    questions: tuple[Question, ...] = ()
    expires_at: datetime | None = None
    """When the request is denied if nobody has answered. A pool always sets it."""
    redelivered: bool = False
    """True if this same request may have been given before, as to an earlier run of the bot."""
    author: str | None = None
    """Who wrote the running turn's prompt."""
    kind: str = "other"
    """What the call does, as in `Step`, so that one rule serves every agent."""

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


@dataclass(frozen=True)
class AskUser:
    """Leave the request open, and post it with `Sink.approval`. `Pool.answer` then decides it."""


class LeaveOpen(AskUser):
    """This is `AskUser` for a request that somebody sees in a list, so that it needs no sink."""


Decision = bool | Allow | Deny
Approver = Callable[[ApprovalRequest], Awaitable[Decision | AskUser]]


def check_decision(decision: object, questions: Sequence[Question] = ()) -> None:
    """Refuse what is no decision, and answers that the CLI would drop in silence."""
    if not isinstance(decision, Decision):
        kind = type(decision).__name__
        raise InvalidRequest(f"the decision must be True, False, an Allow or a Deny, not {kind}")
    asked = [question.text for question in questions]
    if asked and isinstance(decision, Allow) and not set(decision.answers or ()) <= set(asked):
        raise InvalidRequest(f"answers has a key that is no question's text: use {asked}")


async def consult(approver: Approver, request: ApprovalRequest) -> Decision | AskUser:
    """Call the approver, with no timeout. A failure, or a result that is no decision, is a no."""
    try:
        result = await bounded(lambda: approver(request), None)
    except Exception as error:
        cause = error_name(error)
        log.warning("session %r: denied, as the approver gave %s", request.session_id, cause)
        return False
    if not isinstance(result, Allow):
        return result if isinstance(result, Decision | AskUser) else False
    try:
        check_decision(result, request.questions)
    except InvalidRequest:
        cause = "a key of the approver's answers is not the text of a question"
        log.warning("session %r: denied, as %s", request.session_id, cause)
        return Deny("The user's answer could not be matched to the question.")
    return result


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
