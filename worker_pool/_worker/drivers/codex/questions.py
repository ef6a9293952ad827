"""The questions that Codex's model asks without waiting. It expects the answers as a prompt."""

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked, QuestionAsked
from worker_pool._worker.drivers.decisions import approval, denial_text


def read_questions(item: Row) -> ApprovalAsked:
    questions = [QuestionAsked(one["title"], one.get("options") or []) for one in item["questions"]]
    arguments = {"questions": item["questions"]}
    return approval(item["id"], "requestUserInput", arguments, subject=None, questions=questions)


def answer_text(answer: ApprovalAnswer) -> str | None:
    """Return what to tell the model, or None if the approver gave it nothing to go on."""
    if not answer.allow:
        return answer.reason and denial_text(answer.reason)
    lines = [f"{question}\n{', '.join(words)}" for question, words in answer.answers.items()]
    return "\n\n".join(lines) or None
