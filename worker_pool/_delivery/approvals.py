"""Converts an approval between its stored, its public and its worker's form.

The keys of the JSON here are a stored format.
"""

import json
from typing import Any

from worker_pool import _json
from worker_pool._approvals import Allow, ApprovalRequest, Decision, Deny, Question
from worker_pool._core.inputs import ApproverAnswered
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked
from worker_pool._store.requests import RequestRow
from worker_pool._store.values import from_json, to_datetime

TOOL_CALL = '"call"'
"""The stored content of a host tool's call. It has no arguments, as no stored call is ever run."""


def content_json(asked: ApprovalAsked) -> str:
    if asked.is_call:
        return TOOL_CALL
    questions = [[one.text, one.options, one.multiple] for one in asked.questions]
    call = {"tool": asked.tool, "input": asked.input_json, "summary": asked.summary}
    return json.dumps(call | {"kind": asked.kind, "questions": questions})


def to_request(
    row: RequestRow, session_id: str, route: str, *, redelivered: bool
) -> ApprovalRequest:
    content = json.loads(row.content_json)
    return ApprovalRequest(
        id=row.id,
        tool=content["tool"],
        input=_input(content["input"]),
        summary=content["summary"],
        session_id=session_id,
        turn_id=row.turn_id,
        route=route,
        metadata=from_json(row.metadata_json),
        questions=tuple(
            Question(text, tuple(options), multiple)
            for text, options, multiple in content["questions"]
        ),
        expires_at=to_datetime(row.expires_at),
        redelivered=redelivered,
        author=row.author,
        kind=content.get("kind", "other"),
    )


def answer_json(decision: Decision) -> str:
    match decision:
        case Allow(answers, remember):
            lists = {
                question: [answer] if isinstance(answer, str) else list(answer)
                for question, answer in (answers or {}).items()
            }
            return json.dumps({"allow": True, "answers": lists, "remember": remember is True})
        case Deny(reason):
            return json.dumps({"allow": False, "reason": reason or None})
    return json.dumps({"allow": decision})


def to_answer(id: str, stored: str) -> ApproverAnswered:
    fields = json.loads(stored)
    remember = fields.pop("remember", False)
    return ApproverAnswered(ApprovalAnswer(id, **fields), remember)


def _input(text: str) -> Any:
    """Return an input that is too deep to pass on as its text, so that a person still sees it."""
    try:
        value = json.loads(text)
        _json.check(value, max_chars=len(text))
    except (ValueError, RecursionError):
        return text
    return value
