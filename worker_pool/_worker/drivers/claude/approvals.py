"""Translates Claude Code's requests for a decision into approvals, and the answers back.

No answer asks the CLI to remember anything, because it would write that to the user's files.
"""

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, QuestionAsked
from worker_pool._records import replace
from worker_pool._worker.drivers.claude.steps import KINDS
from worker_pool._worker.drivers.decisions import PendingDecision, approval, read_mcp_form

SUBJECTS = {
    "Bash": "command",
    "Edit": "file_path",
    "NotebookEdit": "notebook_path",
    "Read": "file_path",
    "Write": "file_path",
}
"""For each built-in tool, the argument that makes two of its calls the same."""


def read_request(id: str, request: Row) -> PendingDecision | None:
    """Return None for a request that no approver can answer."""
    match request:
        case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(arguments)}:
            return _tool_call(id, tool, arguments, str(request.get("tool_use_id")))
        case {"subtype": "elicitation", "mcp_server_name": str(server), "message": str()}:
            schema = {"requestedSchema": request.get("requested_schema") or {}}
            return read_mcp_form(id, server, request | schema)
    return None


def _tool_call(id: str, tool: str, arguments: Row, step: str) -> PendingDecision:
    def result(answer: ApprovalAnswer) -> Row:
        if not answer.allow:
            return {"behavior": "deny", "message": answer.reason or "This was not approved."}
        answers = {text: ", ".join(labels) for text, labels in answer.answers.items()}
        added = {"answers": answers} if questions and answers else {}
        return {"behavior": "allow", "updatedInput": arguments | added}

    questions = list(map(_question, arguments["questions"])) if tool == "AskUserQuestion" else []
    # A command that leaves the sandbox is not the same call as one that stays inside.
    in_sandbox = not arguments.get("dangerouslyDisableSandbox")
    subject = arguments.get(SUBJECTS.get(tool, "")) if in_sandbox else None
    asked = approval(id, tool, arguments, subject=subject, questions=questions)
    return PendingDecision(replace(asked, kind=KINDS.get(tool, "other"), step=step), result)


def _question(question: Row) -> QuestionAsked:
    labels = [option["label"] for option in question.get("options", ())]
    return QuestionAsked(question["question"], labels, bool(question.get("multiSelect")))
