"""The phases of one worker. The functions in transitions.py lead from each to the next.

    Starting ──► Live ◄──► Retiring ──► Recovering ──► (no worker)

A forced suspend or a crash skips `Live`. Times are monotonic seconds.
"""

from dataclasses import dataclass

from worker_pool._ipc.protocol import ExitReport
from worker_pool._results import Exit


@dataclass(frozen=True)
class SuspendRequest:
    reason: str
    force: bool = False
    defer: bool = True
    """If the session is busy, remember the request and carry it out after the current turn."""
    despite_background: bool = False

    @classmethod
    def for_idle(cls, reason: str) -> "SuspendRequest":
        """For a session that counts as idle, whose background tasks have had their grace."""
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
    signalled: Exit | None = None
    report: ExitReport | None = None

    @property
    def exit(self) -> Exit:
        """How the worker exited, once it has."""
        if self.signalled:
            return self.signalled
        if not (self.request and self.report):
            return Exit.CRASHED
        # The problem in the report of a start that was called off only says how far it got.
        failed = self.report.problem or not self.report.bookmark
        return Exit.CRASHED if failed and isinstance(self.previous, Live) else Exit.CLEAN


@dataclass
class Recovering:
    """The worker is gone. Unless it cleaned up, a worker with no CLI reads what it left."""

    retired: Retiring | None
    """How the worker ended. It is None for a worker that an earlier host started."""
    request: SuspendRequest | None = None
    report: ExitReport | None = None
    problem: str | None = None
    """The first problem that any report has named."""
    attempt_started_at: float = 0
    attempts: int = 0
    attempts_forked: int = 0
    orphan: bool = False
    """An earlier host's worker is still finishing its turn or its background tasks."""
    told_to_stop_tasks: bool = False


Phase = Starting | Live | Retiring | Recovering
