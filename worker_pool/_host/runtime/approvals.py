"""Calls the host's approver for one session. Anything but a yes in time is a no."""

import asyncio
import json
import logging
import uuid
from collections.abc import Callable

from worker_pool._approvals import ApprovalRequest
from worker_pool._delivery.sink import Activity
from worker_pool._host.context import PoolContext
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked
from worker_pool._tasks import bounded

log = logging.getLogger("worker_pool")


class ApproverCalls:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(
        self, asked: ApprovalAsked, activity: Activity, on_answer: Callable[[ApprovalAnswer], None]
    ) -> None:
        request = ApprovalRequest(
            id=uuid.uuid4().hex,
            tool=asked.tool,
            input=json.loads(asked.input_json),
            summary=asked.summary,
            **vars(activity),
        )

        async def call() -> None:
            allow = await self._ask(request)
            self._tasks.pop(asked.id, None)
            on_answer(ApprovalAnswer(asked.id, allow))

        self._tasks[asked.id] = self._context.tasks.spawn(call())

    def cancel(self, id: str) -> None:
        if task := self._tasks.pop(id, None):
            task.cancel()

    async def _ask(self, request: ApprovalRequest) -> bool:
        approver, timeout_s = self._context.approver, self._context.limits.approval_timeout_s
        assert approver
        try:
            return await bounded(lambda: approver(request), timeout_s) is True
        except Exception as error:
            cause = type(error).__name__
            log.warning("session %r: denied, as the approver gave %s", request.session_id, cause)
            return False
