"""A forked worker's life: it takes a job and the session's lock, does the job, and reports."""

import math
import signal
import time

from worker_pool._ipc.frames import PROTOCOL_VERSION
from worker_pool._ipc.protocol import (
    ORPHAN_AFTER_S,
    ExitReport,
    FollowTerminal,
    Hello,
    Job,
    OrphanFound,
    Recover,
    RecoverTerminal,
    RunCli,
    Suspend,
)
from worker_pool._records import replace
from worker_pool._system import processes
from worker_pool._system.processes import Process
from worker_pool._worker.headless.supervisor import CliSupervisor
from worker_pool._worker.host_link import RELAY_SIGNALS, HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.notes import LockNotes, process_from_note
from worker_pool._worker.recovery import recover
from worker_pool._worker.terminal import follow_terminal, recover_terminal

LOCK_POLL_S = 0.02


def serve(pipe: int, host_process: Process, host_watch: int | None) -> None:
    host = HostLink(pipe, host_process, host_watch)
    myself = processes.myself()
    host.send(Hello(myself.pid, myself.started, PROTOCOL_VERSION))
    while not (job := host.next_message()) and not host.gone:
        host.wait(math.inf)
    if not isinstance(job, Job):
        return
    try:
        report = _work(host, job)
    except OSError as error:
        if isinstance(job, Recover):
            raise  # With no exit report, the host tries the recovery again.
        report = ExitReport(problem=f"the worker failed: {error}", cleaned_up=False)
    if report:
        host.send(report)
        host.flush(host.exit_by or time.monotonic() + job.limits.sigkill_after_s)


def _work(host: HostLink, job: Job) -> ExitReport | None:
    lock = SessionLock(job.lock_path)
    if not _wait_for_lock(host, lock, job):
        return None
    if isinstance(job, RecoverTerminal):
        # No steer is ever typed into a terminal.
        return replace(recover_terminal(host, lock, job), unwritten_steers=job.steers)
    if isinstance(job, Recover):
        return recover(host, lock, job)
    lock.take_over(LockNotes())
    if isinstance(job, FollowTerminal):
        return follow_terminal(host, lock, job)
    assert isinstance(job, RunCli)
    return CliSupervisor(host, lock, job).run()


def _wait_for_lock(host: HostLink, lock: SessionLock, job: Job) -> bool:
    """Wait for an earlier host's worker to finish, relaying the messages meant for its turn."""
    now = time.monotonic()
    report_at: float | None = now + ORPHAN_AFTER_S
    kill_at = now + job.limits.orphan_grace_s + job.limits.sigkill_after_s
    while not lock.try_take():
        host.wait(time.monotonic() + LOCK_POLL_S)
        now, notes, message = time.monotonic(), lock.peek(), host.next_message()
        if host.gone or (isinstance(message, Suspend) and not isinstance(job, Recover)):
            return False
        holder = process_from_note(notes.worker) if notes else None
        if isinstance(job, Recover) and report_at and (now >= report_at or message):
            cli_pid = notes.cli[0] if notes and notes.cli else None
            host.send(OrphanFound(holder.pid if holder else None, cli_pid))
            report_at = None
        if holder and type(message) in RELAY_SIGNALS:
            holder.signal(RELAY_SIGNALS[type(message)])
        if holder and isinstance(message, Suspend):
            kill_at = min(kill_at, now + job.limits.sigterm_after_s)
        if holder and now >= kill_at:
            holder.signal(signal.SIGKILL)
    return True
