"""Translates Codex's requests for a decision into approvals, and the answers back.

No answer asks Codex to remember anything, because Codex would write that to the user's files.
"""

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked, QuestionAsked
from worker_pool._records import replace
from worker_pool._worker.drivers.decisions import (
    PendingDecision,
    approval,
    mcp_action,
    read_mcp_form,
)


def read_request(
    id: str, method: str, params: Row, items: dict[str, Row]
) -> PendingDecision | None:
    """Return None for a request that no approver can answer. `items` are the running calls."""
    match method, params:
        case "item/commandExecution/requestApproval", _:
            # A request to reach a host, or to type into a running command, gets no subject.
            # Otherwise a remembered approval of the command would cover that request too.
            runs = params.get("kind", "command") == "command"
            is_plain = runs and not params.get("networkApprovalContext")
            subject = params.get("command") if is_plain else None
            details = {key: value for key, value in params.items() if value is not None}
            asked = approval(
                id, "commandExecution", params if subject else details, subject=subject
            )
            return PendingDecision(replace(asked, kind="execute"), _decision)
        case "item/fileChange/requestApproval", _:
            changes = items.get(params["itemId"], {}).get("changes", [])
            subject = ", ".join(map(_changed_paths, changes))
            asked = approval(id, "fileChange", params | {"changes": changes}, subject=subject)
            return PendingDecision(replace(asked, kind="edit"), _decision)
        case "item/permissions/requestApproval", {"permissions": permissions}:
            arguments = {"permissions": permissions, "reason": params.get("reason")}
            return PendingDecision(
                approval(id, "requestPermissions", arguments, subject=None),
                lambda answer: {"permissions": permissions if answer.allow else {}},
            )
        case "item/tool/requestUserInput", {"questions": list(questions)}:
            return _user_input(id, questions)
        case "mcpServer/elicitation/request", {"_meta": {"codex_approval_kind": "mcp_tool_call"}}:
            asked = _mcp_tool_call(id, params, items)
            return PendingDecision(asked, lambda answer: mcp_action(answer.allow, {}))
        case "mcpServer/elicitation/request", {"mode": "form" | "url"}:
            return read_mcp_form(id, params["serverName"], params)
    return None


def _decision(answer: ApprovalAnswer) -> Row:
    return {"decision": "accept" if answer.allow else "decline"}


def _changed_paths(change: Row) -> str:
    destination = (change.get("kind") or {}).get("move_path")
    return f"{change['path']} -> {destination}" if destination else str(change["path"])


def _mcp_tool_call(id: str, params: Row, items: dict[str, Row]) -> ApprovalAsked:
    """Older versions leave the tool's name out of the request, so the running call supplies it."""
    meta, server = params["_meta"], params["serverName"]
    arguments = meta.get("tool_params") or {}
    calls = [item for item in items.values() if item.get("server") == server]
    running = {call["tool"] for call in calls if (call.get("arguments") or {}) == arguments}
    if tool := meta.get("tool_name") or (running.pop() if len(running) == 1 else None):
        return approval(id, f"mcp__{server}__{tool}", arguments, subject=None)
    described = {"message": params["message"], "arguments": arguments}
    return approval(id, f"mcp__{server}", described, subject=None)


def _user_input(id: str, questions: list[Row]) -> PendingDecision:
    def result(answer: ApprovalAnswer) -> Row:
        given = answer.answers if answer.allow else {}
        answered = [question for question in questions if question["question"] in given]
        return {"answers": {one["id"]: {"answers": given[one["question"]]} for one in answered}}

    asked = [
        QuestionAsked(one["question"], [option["label"] for option in one.get("options") or []])
        for one in questions
    ]
    arguments = {"questions": questions}
    return PendingDecision(
        approval(id, "requestUserInput", arguments, subject=None, questions=asked), result
    )
