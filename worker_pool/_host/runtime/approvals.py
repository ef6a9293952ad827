"""Puts a CLI's requests for approval to the host. Anything but a yes in time is a no."""

import asyncio
import json
import logging
import uuid
from collections.abc import Callable

from worker_pool._approvals import ApprovalRequest, Approver
from worker_pool._delivery.sink import Activity
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked
from worker_pool._tasks import Tasks, bounded

log = logging.getLogger("worker_pool")

MAX_PENDING = 100


class Approvals:
    """Of one session. `on_change` is told how many are pending."""

    def __init__(
        self,
        approver: Approver | None,
        timeout_s: float,
        tasks: Tasks,
        answer: Callable[[ApprovalAnswer], None],
        on_change: Callable[[int], None],
    ) -> None:
        self._approver, self._timeout_s, self._tasks = approver, timeout_s, tasks
        self._answer, self._on_change = answer, on_change
        self._pending: dict[str, asyncio.Task[None]] = {}

    def ask(self, asked: ApprovalAsked, activity: Activity) -> None:
        if self._approver is None or len(self._pending) >= MAX_PENDING:
            self._answer(ApprovalAnswer(asked.id, allow=False))
            return
        request = ApprovalRequest(
            id=uuid.uuid4().hex,
            tool=asked.tool,
            input=json.loads(asked.input_json),
            summary=asked.summary,
            **vars(activity),
        )
        self._pending[asked.id] = self._tasks.spawn(self._put(self._approver, asked.id, request))
        self._on_change(len(self._pending))

    def withdraw(self, id: str) -> None:
        if task := self._pending.pop(id, None):
            task.cancel()
            self._on_change(len(self._pending))

    def deny_all(self) -> None:
        for id in list(self._pending):
            self._answer(ApprovalAnswer(id, allow=False))
            self.withdraw(id)

    async def _put(self, approver: Approver, id: str, request: ApprovalRequest) -> None:
        try:
            allow = await bounded(lambda: approver(request), self._timeout_s) is True
        except Exception as error:
            cause = type(error).__name__
            log.warning("session %r: denied, as the approver gave %s", request.session_id, cause)
            allow = False
        self._answer(ApprovalAnswer(id, allow))
        self._pending.pop(id, None)
        self._on_change(len(self._pending))
