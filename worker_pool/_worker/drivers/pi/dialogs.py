"""Translates the dialogs of pi's extensions into approvals, and the answers back."""

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked, QuestionAsked
from worker_pool._worker.drivers.decisions import approval

DIALOGS = ("confirm", "editor", "input", "select")
CANCELLED: Row = {"cancelled": True}


def read_dialog(request: Row) -> ApprovalAsked:
    """A `confirm` is a plain approval, and each other dialog is one question."""
    id, method, title = request["id"], request["method"], str(request.get("title") or "")
    names = ("title", "message", "options", "placeholder", "prefill")
    arguments: Row = {name: request[name] for name in names if name in request}
    if method == "confirm":
        subject = f"{title} {request.get('message') or ''}".strip()
        return approval(id, method, arguments, subject=subject)
    question = QuestionAsked(title, list(map(str, request.get("options") or [])))
    return approval(id, method, arguments, subject=None, questions=[question])


def dialog_result(dialog: ApprovalAsked, answer: ApprovalAnswer) -> Row:
    if not dialog.questions:
        return {"confirmed": answer.allow}
    (question,) = dialog.questions
    words = answer.answers.get(question.text) if answer.allow else None
    # An extension expects one of its options, and may take any other text for a yes.
    if not words or (question.options and words[0] not in question.options):
        return CANCELLED
    return {"value": words[0]}
