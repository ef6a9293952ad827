"""The phases of one worker. The functions in transitions.py lead from each to the next.

    Starting ──► Live ◄──► Retiring ──► Recovering ──► (no worker)

A forced suspend or a crash skips `Live`. An earlier host's worker begins as `Recovering`, and
is `Live` once this host has attached to it. Times are monotonic seconds.
"""

from dataclasses import dataclass

from worker_pool._ipc.protocol import ExitReport
from worker_pool._records import record
from worker_pool._results import Exit


@record
class SuspendRequest:
    reason: str
    force: bool = False
    defer: bool = True
    """If the session is busy, remember the request and carry it out after the current turn."""
    despite_background: bool = False
    """Suspend even if background tasks are running, which ends them."""

    @classmethod
    def for_idle(cls, reason: str) -> "SuspendRequest":
        """Return a request that is never deferred, and does not wait for background tasks."""
        return cls(reason, defer=False, despite_background=True)


@dataclass
class Starting:
    """The CLI is not ready for a prompt yet."""

    started_at: float


@dataclass
class Live:
    """The CLI takes prompts."""

    limited: bool = False
    """The last turn met a rate or usage limit."""


@dataclass
class Retiring:
    """The worker has been asked to exit, or is exiting by itself."""

    request: SuspendRequest | None
    """None if nobody asked the worker to exit."""
    previous: Starting | Live
    backstop_started_at: float | None = None
    """SIGTERM and SIGKILL are timed from here. It is None until the worker is sent `Suspend`."""
    suspend_sent_at: float | None = None
    barrier_seconds: float | None = None
    """How long the worker took to answer `Suspend` with `SuspendReady`."""
    signalled: Exit | None = None
    """`TERMINATED` or `KILLED`, once the host has had to signal the worker."""
    report: ExitReport | None = None

    @property
    def exit(self) -> Exit:
        """How the worker exited, once it has."""
        if self.signalled:
            return self.signalled
        if not (self.request and self.report):
            return Exit.CRASHED
        # A cancelled start always reports a problem, such as "was not ready", and is no crash.
        failed = self.report.problem or not self.report.bookmark
        return Exit.CRASHED if failed and isinstance(self.previous, Live) else Exit.CLEAN


@dataclass
class Recovering:
    """The worker is gone. Unless it cleaned up, a worker with no CLI reads what it left."""

    retired: Retiring | None
    """The phase in which the worker exited, or None if an earlier host started the worker."""
    request: SuspendRequest | None = None
    report: ExitReport | None = None
    problem: str | None = None
    """The first problem that any report has named."""
    attempt_started_at: float = 0
    attempts: int = 0
    """How many recovery workers have been asked for. The backoff grows with this number."""
    attempts_forked: int = 0
    """How many recovery workers got their job and ended. `RECOVERY_TRIES` limits this number."""
    orphan: bool = False
    """An earlier host's worker is still finishing its turn or its background tasks."""
    told_to_stop_tasks: bool = False


Phase = Starting | Live | Retiring | Recovering
