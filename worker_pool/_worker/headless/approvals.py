"""Keeps the CLI's approvals and tool calls open, through any change of host, until each ends."""

import math
import os
import time
from collections.abc import Callable

from worker_pool._ipc.protocol import (
    NOBODY_ANSWERED,
    NOBODY_ASKED,
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
)
from worker_pool._records import record, replace
from worker_pool._worker.drivers.base import Driver
from worker_pool._worker.drivers.steps import step_changed
from worker_pool._worker.host_link import HostLink

MAX_KEPT = 100
"""With no host, further requests are denied at once."""
HOSTS_LEAD_S = 1
"""A host that runs denies a request first. It may have taken a yes just before the expiry."""


@record
class _Open:
    asked: ApprovalAsked
    cli_id: str
    on_answer: Callable[[ApprovalAnswer], None]


class OpenApprovals:
    def __init__(self, host: HostLink, driver: Driver) -> None:
        self.deny_at = math.inf
        """The monotonic time from which an orphan denies all, so that its turn can still finish."""
        self._host, self._driver = host, driver
        self._open: dict[str, _Open] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    @property
    def asked(self) -> list[ApprovalAsked]:
        return [request.asked for request in self._open.values()]

    @property
    def wake_at(self) -> float:
        return min(map(self._due_at, self._open.values()), default=math.inf)

    def add(
        self, asked: ApprovalAsked, on_answer: Callable[[ApprovalAnswer], None] | None = None
    ) -> None:
        """A CLI's own ids start afresh with each process, so the host gets one that is unique.

        The answer goes to the driver, unless there is `on_answer`. If the request has its
        `expires_at` already, that is when the CLI gives up.
        """
        driver, now = self._driver, time.time()
        expires_at = (asked.expires_at or now + driver.waits_for_answer_s) - 2 * HOSTS_LEAD_S
        if not asked.is_call:  # A call's time begins when a host takes it.
            expires_at = min(expires_at, now + driver.job.limits.approval_timeout_s)
        unique = replace(asked, id=os.urandom(16).hex(), expires_at=expires_at)
        self._open[unique.id] = _Open(unique, asked.id, on_answer or driver.answer)
        self._host.send(unique)

    def withdraw(self, cli_id: str) -> None:
        self.withdraw_if(lambda id: id == cli_id)

    def withdraw_if(self, is_meant: Callable[[str], bool]) -> None:
        for id in [id for id, request in self._open.items() if is_meant(request.cli_id)]:
            del self._open[id]
            self._host.send(ApprovalWithdrawn(id))

    def answer(self, answer: ApprovalAnswer) -> None:
        """An answer that comes late or twice does nothing."""
        if request := self._open.pop(answer.id, None):
            if not (answer.allow or request.asked.is_call):
                self._driver.events.append(step_changed(request.asked.step, "denied"))
            request.on_answer(replace(answer, id=request.cli_id))

    def deny_overdue(self, *, is_interrupted: bool) -> None:
        for count, (id, request) in enumerate(list(self._open.items())):
            is_call = request.asked.is_call  # A host may have begun it, so it gets no reason.
            has_taker = is_call or self._driver.job.can_ask
            may_wait = has_taker and count < MAX_KEPT and not is_interrupted
            if self._host.gone and not may_wait:
                self.answer(ApprovalAnswer(id, False, None if is_call else NOBODY_ASKED))
            elif time.monotonic() >= self._due_at(request):
                self.answer(ApprovalAnswer(id, False, None if is_call else NOBODY_ANSWERED))
                self._host.send(ApprovalWithdrawn(id))

    def _due_at(self, request: _Open) -> float:
        left_s = request.asked.expires_at - time.time() + (0 if self._host.gone else HOSTS_LEAD_S)
        return min(time.monotonic() + left_s, self.deny_at)
