"""Takes requests for approval from each node, and gives them to the bot's approver."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from worker_pool import Allow, ApprovalRequest, Deny, PoolError
from worker_pool._tasks import bounded
from worker_pool.cluster._client.link import RETRY_S, Link
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._tasks import TaskOwner
from worker_pool.cluster._wire import RemoteError, typed

log = logging.getLogger("worker_pool")


class ApprovalTaker:
    def __init__(self, link: Link, approver: Callable[[ApprovalRequest], Awaitable[Any]]) -> None:
        self._link, self._approver = link, approver

    async def follow(self, node: str) -> None:
        """Keep one call of the approver going for each request that the node has leased to us."""
        asking: dict[str, asyncio.Task[None]] = {}
        async with TaskOwner() as tasks:
            while True:
                try:
                    leased = await self._link.try_node(
                        node, "take_approvals", bot=self._link.bot_id, holding=[*asking]
                    )
                except (Unavailable, PoolError):
                    await asyncio.sleep(RETRY_S)
                    continue
                requests = {one.id: one for one in typed(leased, list[ApprovalRequest])}
                for id in asking.keys() - requests.keys():
                    asking.pop(id).cancel()
                for id, request in requests.items():
                    if id not in asking:
                        asking[id] = tasks.spawn(self._answer(node, request))

    async def _answer(self, node: str, request: ApprovalRequest) -> None:
        call = bounded(lambda: self._approver(request), None)
        [answer] = await asyncio.gather(call, return_exceptions=True)
        if isinstance(answer, BaseException):
            cause, answer = type(answer).__name__, False
            log.warning("session %r: denied, as the approver gave %s", request.session_id, cause)
        if isinstance(answer, Allow) and _misses_the_questions(answer, request):
            # The node would refuse this answer, and the turn would wait for another in vain.
            cause = "a key of the approver's answers is not the text of a question"
            log.warning("session %r: denied, as %s", request.session_id, cause)
            answer = Deny("The user's answer could not be matched to the question.")
        fields = _fields(answer)
        while True:  # A person's answer outlasts an outage. The request's withdrawal cancels this.
            with suppress(Unavailable):
                try:
                    await self._link.try_node(node, "answer_approval", id=request.id, **fields)
                except RemoteError:
                    pass  # The request has been answered or withdrawn.
                except PoolError as error:
                    log.warning(
                        "session %r: the approver's answer failed: %s", request.session_id, error
                    )
                return
            await asyncio.sleep(RETRY_S)


def _misses_the_questions(allow: Allow, request: ApprovalRequest) -> bool:
    asked = {question.text for question in request.questions}
    return bool(asked) and not asked.issuperset(allow.answers or ())


def _fields(answer: object) -> dict[str, Any]:
    if isinstance(answer, Allow):
        answers = answer.answers and {
            question: one if isinstance(one, str) else [*one]
            for question, one in answer.answers.items()
        }
        return {"allow": True, "answers": answers or None, "remember": bool(answer.remember)}
    return {"allow": answer is True, "reason": answer.reason if isinstance(answer, Deny) else None}
