"""Calls the host's approver for one session. Anything but a yes in time is a no."""

import asyncio
import json
import logging
import uuid
from collections.abc import Callable
from typing import Any

from worker_pool import _json
from worker_pool._approvals import Allow, ApprovalRequest, Deny, Question
from worker_pool._core.inputs import ApproverAnswered
from worker_pool._delivery.sink import Activity
from worker_pool._host.context import PoolContext
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked
from worker_pool._tasks import bounded, error_name

log = logging.getLogger("worker_pool")


class ApproverCalls:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(
        self,
        asked: ApprovalAsked,
        activity: Activity,
        on_answer: Callable[[ApproverAnswered], None],
    ) -> None:
        request = ApprovalRequest(
            id=uuid.uuid4().hex,
            tool=asked.tool,
            input=_input(asked.input_json),
            summary=asked.summary,
            questions=tuple(
                Question(q.text, tuple(q.options), q.multiple) for q in asked.questions
            ),
            **vars(activity),
        )

        async def call() -> None:
            result = await self._ask(request)
            self._tasks.pop(asked.id, None)
            on_answer(_answered(asked.id, result))

        self._tasks[asked.id] = self._context.tasks.spawn(call())

    def cancel(self, id: str) -> None:
        if task := self._tasks.pop(id, None):
            task.cancel()

    async def _ask(self, request: ApprovalRequest) -> object:
        approver, timeout_s = self._context.approver, self._context.limits.approval_timeout_s
        assert approver
        try:
            result = await bounded(lambda: approver(request), timeout_s)
        except Exception as error:
            cause = error_name(error)
            log.warning("session %r: denied, as the approver gave %s", request.session_id, cause)
            return False
        if isinstance(result, Allow) and _misses_the_questions(result, request):
            cause = "a key of the approver's answers is not the text of a question"
            log.warning("session %r: denied, as %s", request.session_id, cause)
            return Deny("The user's answer could not be matched to the question.")
        return result


def _input(text: str) -> Any:
    """Return an input that is too deep to pass on as its text, so that a person still sees it."""
    try:
        value = json.loads(text)
        _json.check(value, max_chars=len(text))
    except (ValueError, RecursionError):
        return text
    return value


def _misses_the_questions(allow: Allow, request: ApprovalRequest) -> bool:
    """True if the CLI would drop an answer, and tell the model that the user gave none."""
    asked = {question.text for question in request.questions}
    return bool(asked) and not asked.issuperset(allow.answers or ())


def _answered(id: str, result: object) -> ApproverAnswered:
    match result:
        case Allow(answers, remember):
            lists = {
                question: [answer] if isinstance(answer, str) else list(answer)
                for question, answer in (answers or {}).items()
            }
            return ApproverAnswered(ApprovalAnswer(id, True, answers=lists), remember is True)
        case Deny(reason):
            return ApproverAnswered(ApprovalAnswer(id, False, reason or None))
    return ApproverAnswered(ApprovalAnswer(id, result is True))
