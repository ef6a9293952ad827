"""Translates Codex's requests for a decision into approvals, and the answers back.

No answer asks Codex to remember anything, because Codex would write that to the user's files.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked, QuestionAsked
from worker_pool._worker.drivers.base import approval

YES, NO = "Yes", "No"


@dataclass(frozen=True)
class CodexApproval:
    asked: ApprovalAsked
    result: Callable[[ApprovalAnswer], Row]
    """Returns the JSON-RPC result that gives Codex this answer."""


def read_request(id: str, method: str, params: Row, changes: list[Row]) -> CodexApproval | None:
    """Return None for a request that no approver can answer. `changes` are those of a patch."""
    match method, params:
        case "item/commandExecution/requestApproval", _:
            # Leave to reach a host, or to type into a running command, is not leave to run it.
            runs = params.get("kind", "command") == "command"
            is_plain = runs and not params.get("networkApprovalContext")
            subject = params.get("command") if is_plain else None
            details = {key: value for key, value in params.items() if value is not None}
            asked = approval(
                id, "commandExecution", params if subject else details, subject=subject
            )
            return CodexApproval(asked, _decision)
        case "item/fileChange/requestApproval", _:
            subject = ", ".join(map(_changed_paths, changes))
            asked = approval(id, "fileChange", params | {"changes": changes}, subject=subject)
            return CodexApproval(asked, _decision)
        case "item/permissions/requestApproval", {"permissions": permissions}:
            arguments = {"permissions": permissions, "reason": params.get("reason")}
            return CodexApproval(
                approval(id, "requestPermissions", arguments, subject=None),
                lambda answer: {"permissions": permissions if answer.allow else {}},
            )
        case "item/tool/requestUserInput", {"questions": list(questions)}:
            return _user_input(id, questions)
        case "mcpServer/elicitation/request", {"_meta": {"tool_name": tool} as meta} if (
            meta.get("codex_approval_kind") == "mcp_tool_call"
        ):
            name = f"mcp__{params['serverName']}__{tool}"
            asked = approval(id, name, meta.get("tool_params") or {}, subject=None)
            return CodexApproval(asked, lambda answer: _action(answer.allow, {}))
        case "mcpServer/elicitation/request", {"mode": "form" | "url"}:
            return _elicitation(id, params)
    return None


def _decision(answer: ApprovalAnswer) -> Row:
    return {"decision": "accept" if answer.allow else "decline"}


def _changed_paths(change: Row) -> str:
    destination = (change.get("kind") or {}).get("move_path")
    return f"{change['path']} -> {destination}" if destination else str(change["path"])


def _user_input(id: str, questions: list[Row]) -> CodexApproval:
    def result(answer: ApprovalAnswer) -> Row:
        given = answer.answers if answer.allow else {}
        answered = [question for question in questions if question["question"] in given]
        return {"answers": {one["id"]: {"answers": given[one["question"]]} for one in answered}}

    asked = [
        QuestionAsked(one["question"], [option["label"] for option in one.get("options") or []])
        for one in questions
    ]
    arguments = {"questions": questions}
    return CodexApproval(
        approval(id, "requestUserInput", arguments, subject=None, questions=asked), result
    )


def _elicitation(id: str, params: Row) -> CodexApproval:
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
            return _action(False, {})
        is_complete = set(schema.get("required") or ()) <= set(content)
        return _action(answer.allow and is_complete, content)

    shown = ("message", "url", "requestedSchema")
    arguments = {key: value for key, value in params.items() if key in shown}
    tool = f"mcp__{params['serverName']}"
    return CodexApproval(approval(id, tool, arguments, subject=None, questions=questions), result)


def _action(accept: bool, content: Row) -> Row:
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
