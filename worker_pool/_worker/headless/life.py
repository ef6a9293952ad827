"""Tells the host of a running turn's signs of life. The host ends a turn that shows none.

The signs are the CLI's output, a wait that it has announced, and CPU use by its tools. Any CPU use
counts in a process that was started during the turn. An older process may be the CLI itself, an MCP
server, or a server that an earlier turn left. These tick over while they wait, and a hung CLI may
spin, so their use counts only if it is real work and the model is waiting for a tool.
"""

import math
import time
from contextlib import suppress

from worker_pool._ipc.protocol import SignOfLife
from worker_pool._system import processes
from worker_pool._system.processes import Process
from worker_pool._worker.drivers.base import Driver
from worker_pool._worker.headless.conversation import Conversation
from worker_pool._worker.host_link import HostLink

WORKING_SHARE = 0.1
"""An older process is at work if it uses this share of a core."""
AGE_PRECISION_S = 0.01


class LifeSigns:
    def __init__(self, host: HostLink, driver: Driver, conversation: Conversation) -> None:
        self.check_at = math.inf
        self._host, self._driver, self._conversation = host, driver, conversation
        self._idle_at = math.inf
        """The last time before the turn at which the CLI was seen to be idle."""
        self._measured_at = self._worked_at = 0.0
        self._cpu_s: dict[Process, float] = {}

    def watch(self) -> None:
        """Call this after every step, and at `check_at`. A short turn costs no check."""
        now, conversation = time.monotonic(), self._conversation
        timeout_s = self._driver.job.limits.stall_timeout_s  # A host that attaches has its own.
        next_at = now + SignOfLife.every_s(timeout_s) if timeout_s else math.inf
        if not conversation.busy:
            self.check_at, self._idle_at = math.inf, now
        elif self.check_at == math.inf:
            self._idle_at = min(self._idle_at, now)
            self.check_at, self._cpu_s = next_at, {}
        elif now >= self.check_at or next_at < self.check_at:
            self.check_at = next_at
            with suppress(OSError):  # The worker is out of descriptors.
                self._measure_tools(now)
            waited_at = min(conversation.stream.waits_until, now)
            self._host.send(SignOfLife(max(conversation.cli.output_at, waited_at, self._worked_at)))

    def _measure_tools(self, now: float) -> None:
        before, self._cpu_s = self._cpu_s, {}
        least_work_s, self._measured_at = WORKING_SHARE * (now - self._measured_at), now
        # The worker's tree also has the processes that a tool has left without a parent.
        for process in processes.myself().tree()[1:]:
            age_s, cpu_s = process.age_and_cpu_s()
            self._cpu_s[process] = cpu_s
            if age_s <= time.monotonic() - self._idle_at + AGE_PRECISION_S:
                has_worked = cpu_s != before.get(process)
            else:
                used_s = cpu_s - before.get(process, cpu_s)
                has_worked = bool(self._driver.running_tools) and used_s >= least_work_s
            if has_worked:
                self._worked_at = now
