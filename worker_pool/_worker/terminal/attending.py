"""The life of a worker at an adopted terminal, which it only ever lets go of."""

import os
import time
from dataclasses import replace

from worker_pool._ipc.protocol import (
    Bookmark,
    CliActivity,
    ExitReport,
    FollowTerminal,
    Interrupt,
    OrphanFound,
    Prompt,
    Ready,
    RecoverTerminal,
    Suspend,
    TurnResult,
)
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.terminal.claude import Claude
from worker_pool._worker.terminal.errand import SLOW_POLL_S, TURN_POLL_S, Errand, Pasted, failure
from worker_pool._worker.terminal.reader import Reader
from worker_pool._worker.terminal.tmux import TerminalError
from worker_pool._worker.transcripts.follower import at_end

QUIET_S = 1
"""An API error or an early Escape leaves no end row, and rows lag behind the status."""
UNEXPLAINED_QUIET_S = 5
"""The same, for a turn that has no outcome in its rows and that we did not interrupt."""
GONE = "the pane has closed, or its Claude Code has exited"


def attend(host: HostLink, lock: SessionLock, job: FollowTerminal) -> ExitReport:
    try:
        claude = Claude(job.pane, job.env)
    except TerminalError as error:
        return ExitReport(unwritten=True, problem=str(error), permanent=True)
    stored, now = job.bookmark, claude.conversation
    same = bool(stored and stored.conversation == now.conversation)
    # Unless a task may have reported back meanwhile, nothing written since is the chat's.
    bookmark = stored if stored and same and stored.tasks else at_end(now)
    lost = bool(stored and stored.offset and not same)
    host.send(Ready(claude.process.pid, bookmark, lost, claude.cwd))
    return Attending(host, lock, job, claude, Reader(bookmark, host.send)).serve()


def recover_terminal(host: HostLink, lock: SessionLock, job: RecoverTerminal) -> ExitReport:
    unwritten = not lock.take_over_turn(job.key)
    pasted = Pasted.from_notes(lock.notes.pasted) if lock.notes.pasted else None
    if pasted is None or pasted.sought.key != job.key:
        return ExitReport(job.bookmark, unwritten)
    same = job.bookmark and job.bookmark.conversation == pasted.bookmark.conversation
    reader = Reader(job.bookmark if job.bookmark and same else pasted.bookmark, host.send)
    reader.sought = None if unwritten else pasted.sought
    try:
        claude = Claude(job.terminal.pane, job.terminal.env)
    except TerminalError:
        _read_last(reader)
        return ExitReport(reader.bookmark, unwritten, GONE)
    host.send(OrphanFound(os.getpid(), claude.process.pid))
    return Attending(host, lock, job.terminal, claude, reader).take_up(pasted)


def _read_last(reader: Reader) -> None:
    """With no more rows to come, the chat's open turn counts if it has an outcome."""
    reader.read(final=True)
    if reader.open_turn and reader.open_turn.outcome:
        reader.end_turn()


class Attending:
    def __init__(
        self, host: HostLink, lock: SessionLock, job: FollowTerminal, claude: Claude, reader: Reader
    ) -> None:
        self._host, self._lock, self._job = host, lock, job
        self._claude, self._reader = claude, reader
        self._errand: Errand | None = None
        self._suspend: Suspend | None = None
        self._doing = CliActivity()
        self._unready_at = time.monotonic()

    def serve(self) -> ExitReport:
        while self._step():
            self._pause()
        return self._let_go()

    def take_up(self, pasted: Pasted) -> ExitReport:
        """See the last worker's prompt to its end, or take it back if it was never entered."""
        if self._reader.sought:
            self._errand = Errand(self._claude, self._lock, self._job.patience_s, pasted.sought)
        else:
            self._claude.take_back(pasted.sought.likeness)
        grace_s = self._job.limits.orphan_grace_s
        deadline = time.monotonic() + grace_s
        while self._step() and (self._errand or self._claude.leftover):
            if time.monotonic() < deadline:
                self._pause()
                continue
            message = f"with its worker gone, the turn passed orphan_grace_s ({grace_s} s)"
            self._give_up(TurnResult("interrupted", error_code="timeout", error_message=message))
            break
        return self._let_go()

    def _step(self) -> bool:
        """False when it is time to go. A turn needs no worker: the next one finds its reply."""
        while not self._suspend and (order := self._host.next_message()):
            match order:
                case Prompt():
                    self._errand = Errand(self._claude, self._lock, self._job.patience_s, order)
                case Interrupt() if self._errand:
                    self._errand.interrupting = True
                case Suspend():
                    self._suspend = order
        if self._suspend or self._host.gone or not self._claude.process.is_running():
            return False
        self._claude.refresh()
        self._read()
        self._claude.tidy()
        if self._errand and (ending := self._errand.advance(self._reader)):
            self._give_up(ending)
        if (doing := CliActivity(background=self._claude.state == "shell")) != self._doing:
            self._doing = doing
            self._host.send(doing)
        return True

    def _pause(self) -> None:
        pause_s = TURN_POLL_S if self._reader.open_turn or self._claude.leftover else SLOW_POLL_S
        self._host.wait(time.monotonic() + (self._errand.pause_s if self._errand else pause_s))

    def _read(self) -> None:
        self._reader.read()
        if (now := self._claude.conversation).conversation != self._reader.bookmark.conversation:
            self._move_to(now)
        if not self._claude.ready:
            self._unready_at = time.monotonic()
        errand = self._errand
        if turn := self._reader.open_turn:
            interrupted = errand and errand.interrupting
            quiet_s = time.monotonic() - max(self._unready_at, self._reader.last_row_at)
            if quiet_s >= (QUIET_S if turn.outcome or interrupted else UNEXPLAINED_QUIET_S):
                if errand and errand.sought and interrupted:
                    self._claude.take_back(errand.sought.likeness)  # An early Escape restores it.
                self._reader.end_turn()
        if errand and errand.entered and not self._reader.sought:
            self._errand = None

    def _move_to(self, conversation: Bookmark) -> None:
        """Follow `/clear` or `/resume`."""
        self._reader.end_turn()
        sought, left = self._reader.sought, self._reader.bookmark
        # A prompt that crossed the change is in the new transcript already.
        bookmark = replace(conversation if sought else at_end(conversation), tasks=left.tasks)
        self._reader = Reader(bookmark, self._host.send)
        self._reader.sought = sought
        if self._errand and self._errand.sought:
            Pasted(self._errand.sought, bookmark).note(self._lock)
        lost = bool(left.offset)
        self._host.send(Ready(self._claude.process.pid, bookmark, lost, self._claude.cwd))
        self._reader.read()

    def _give_up(self, ending: TurnResult) -> None:
        errand, self._errand = self._errand, None
        if errand and errand.sought:
            self._claude.take_back(errand.sought.likeness)
        if errand:
            self._reader.conclude(errand.key, ending)

    def _let_go(self) -> ExitReport:
        errand, alive = self._errand, self._claude.process.is_running()
        if self._suspend:
            deadline = self._suspend.sent_at + self._job.limits.flush_budget_s
            self._host.pass_barrier(deadline, lambda: _read_last(self._reader))
        elif not alive:
            _read_last(self._reader)
            if sought := self._reader.sought:
                self._reader.conclude(sought.key, failure("crashed", GONE))
        if errand and errand.sought and not errand.entered:
            self._claude.take_back(errand.sought.likeness)
        deadline = time.monotonic() + self._job.limits.sigterm_after_s / 2
        while alive and self._claude.leftover and time.monotonic() < deadline:
            self._host.wait(time.monotonic() + TURN_POLL_S)
            self._claude.tidy()
        unwritten = not (errand and errand.entered)
        return ExitReport(self._reader.bookmark, unwritten, None if alive else GONE)
