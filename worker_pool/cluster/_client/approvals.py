"""Gives each node's requests to the bot's approver, and takes decisions back to the nodes."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from worker_pool import Allow, ApprovalRequest, AskUser, Deny, NodeDown, PoolError
from worker_pool._approvals import Approver, Decision, consult
from worker_pool.cluster._client.link import RETRY_S, Link
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._tasks import TaskOwner
from worker_pool.cluster._wire import RemoteError, typed

log = logging.getLogger("worker_pool")


class ApprovalTaker:
    """With no approver, the bot has each request posted by a sink."""

    def __init__(self, link: Link, approver: Approver | None) -> None:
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
        decision = await consult(self._approver, request) if self._approver else AskUser()
        operation, fields = (
            ("ask_user", {})
            if isinstance(decision, AskUser)
            else ("answer_approval", _fields(decision))
        )
        while True:  # A person's answer outlasts an outage. The request's withdrawal cancels this.
            with suppress(Unavailable):
                try:
                    await self._link.try_node(node, operation, id=request.id, **fields)
                except RemoteError:
                    pass  # The request has been answered or withdrawn.
                except PoolError as error:
                    log.warning(
                        "session %r: the approver's answer failed: %s", request.session_id, error
                    )
                return
            await asyncio.sleep(RETRY_S)


async def answer(link: Link, nodes: list[str], id: str, decision: Decision) -> bool:
    """Offer the decision to every node. One that is down matters only if no other takes it."""

    async def offer(node: str) -> bool | PoolError:
        try:
            await link.call_node(node, "answer_approval", id=id, **_fields(decision))
        except PoolError as error:
            is_elsewhere = isinstance(error, RemoteError) and error.code == "approval_not_found"
            return False if is_elsewhere else error
        return True

    outage = None
    async with TaskOwner() as tasks:
        for offering in asyncio.as_completed([tasks.spawn(offer(node)) for node in nodes]):
            match await offering:
                case True:
                    return True
                case NodeDown() as error:
                    outage = error
                case PoolError() as error:
                    raise error
    if outage:
        raise outage
    return False


def _fields(decision: Decision) -> dict[str, Any]:
    if isinstance(decision, Allow):
        answers = decision.answers and {
            question: one if isinstance(one, str) else [*one]
            for question, one in decision.answers.items()
        }
        return {"allow": True, "answers": answers or None, "remember": decision.remember is True}
    reason = decision.reason if isinstance(decision, Deny) else None
    return {"allow": decision is True, "reason": reason}
