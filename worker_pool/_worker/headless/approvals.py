"""Keeps the CLI's requests for approval open, through any change of host, until each has ended."""

import math
import os
import time
from dataclasses import dataclass, replace

from worker_pool._ipc.protocol import (
    NOBODY_ANSWERED,
    NOBODY_ASKED,
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
)
from worker_pool._worker.drivers.base import Driver
from worker_pool._worker.host_link import HostLink

MAX_KEPT = 100
"""With no host, further requests are denied at once."""
HOSTS_LEAD_S = 1
"""A host that runs denies a request first. It may have taken a yes just before the expiry."""


@dataclass(frozen=True)
class _Open:
    asked: ApprovalAsked
    cli_id: str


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

    def add(self, asked: ApprovalAsked) -> None:
        """A CLI's own ids start afresh with each process, so the host gets one that is unique."""
        cli_wait_s = self._driver.waits_for_answer_s - 2 * HOSTS_LEAD_S
        expires_at = time.time() + min(self._driver.job.limits.approval_timeout_s, cli_wait_s)
        request = _Open(replace(asked, id=os.urandom(16).hex(), expires_at=expires_at), asked.id)
        self._open[request.asked.id] = request
        self._host.send(request.asked)

    def withdraw(self, cli_id: str) -> None:
        for id in [id for id, request in self._open.items() if request.cli_id == cli_id]:
            del self._open[id]
            self._host.send(ApprovalWithdrawn(id))

    def answer(self, answer: ApprovalAnswer) -> None:
        """An answer that comes late or twice does nothing."""
        if request := self._open.pop(answer.id, None):
            self._driver.answer(replace(answer, id=request.cli_id))

    def deny_overdue(self, *, is_interrupted: bool) -> None:
        for count, (id, request) in enumerate(list(self._open.items())):
            may_wait = self._driver.job.can_ask and count < MAX_KEPT and not is_interrupted
            if self._host.gone and not may_wait:
                self.answer(ApprovalAnswer(id, False, NOBODY_ASKED))
            elif time.monotonic() >= self._due_at(request):
                self.answer(ApprovalAnswer(id, False, NOBODY_ANSWERED))
                self._host.send(ApprovalWithdrawn(id))

    def _due_at(self, request: _Open) -> float:
        left_s = request.asked.expires_at - time.time() + (0 if self._host.gone else HOSTS_LEAD_S)
        return min(time.monotonic() + left_s, self.deny_at)
