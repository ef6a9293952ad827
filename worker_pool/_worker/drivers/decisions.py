"""A CLI's request that waits for the approver, and the MCP forms that several CLIs pass on."""

import json
import math
from collections.abc import Callable, Sequence

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked, QuestionAsked
from worker_pool._records import record
from worker_pool._worker.drivers.base import SUMMARY_CHARS, one_line

YES, NO = "Yes", "No"


@record
class PendingDecision:
    asked: ApprovalAsked
    result: Callable[[ApprovalAnswer], Row]
    """Returns the result that gives the CLI this answer."""


def approval(
    id: str, tool: str, arguments: Row, *, subject: object, questions: Sequence[QuestionAsked] = ()
) -> ApprovalAsked:
    """Build a request whose summary is one line, with nothing that could hide or reorder its text.

    `subject` is the call's command or file. A remembered approval covers every call of this tool
    with the same subject, so pass None unless the subject says all that the approver must know.
    """
    shown = subject or " ".join(question.text for question in questions)
    summary = one_line(
        f"{tool}: {shown or json.dumps(arguments, ensure_ascii=False)}", SUMMARY_CHARS
    )
    same_call = str(subject) if subject else None
    return ApprovalAsked(id, tool, json.dumps(arguments), summary, same_call, list(questions))


def denial_text(reason: str) -> str:
    """Return the steer that tells the model why, for a CLI whose denial has no field for that."""
    return f"That request was denied: {reason}"


def read_mcp_form(id: str, server: str, params: Row) -> PendingDecision:
    """An MCP server's own form becomes one question for each of its fields."""
    schema, message = params.get("requestedSchema") or {}, params["message"]
    fields: dict[str, Row] = schema.get("properties") or {}
    texts = {name: f"{message} ({name})" if len(fields) > 1 else message for name in fields}
    questions = [
        QuestionAsked(texts[name], list(_choices(field)), field.get("type") == "array")
        for name, field in fields.items()
    ]

    def result(answer: ApprovalAnswer) -> Row:
        given = {name: words for name in fields if (words := answer.answers.get(texts[name]))}
        try:
            content = {name: _field_value(fields[name], words) for name, words in given.items()}
        except ValueError:
            return mcp_action(False, {})
        is_complete = set(schema.get("required") or ()) <= set(content)
        return mcp_action(answer.allow and is_complete, content)

    shown = ("message", "url", "requestedSchema")
    arguments = {key: value for key, value in params.items() if key in shown}
    asked = approval(id, f"mcp__{server}", arguments, subject=None, questions=questions)
    return PendingDecision(asked, result)


def mcp_action(accept: bool, content: Row) -> Row:
    return {"action": "accept", "content": content} if accept else {"action": "decline"}


def _choices(field: Row) -> Row:
    """Return a form field's values by their labels. A field for free text has none."""
    if field.get("type") == "boolean":
        return {YES: True, NO: False}
    field = field.get("items") or field
    titled = field.get("oneOf") or field.get("anyOf") or []
    return {one["title"]: one["const"] for one in titled} or {v: v for v in field.get("enum") or []}


def _field_value(field: Row, words: list[str]) -> object:
    """Convert an answer to the field's type. A `ValueError` means that it does not fit."""
    if choices := _choices(field):
        if not set(words) <= set(choices):
            raise ValueError("the answer is not one of the choices")
        values = [choices[word] for word in words]
        return values if field.get("type") == "array" else values[0]
    if field.get("type") == "integer":
        return int(words[0])
    if field.get("type") == "number":
        number = float(words[0])
        if not math.isfinite(number):
            raise ValueError("the answer is not a finite number")
        return number
    return words[0]
