"""The main loop of a worker at an adopted terminal. The worker never stops the person's CLI."""

import os
import time
from collections import deque
from contextlib import suppress

from worker_pool._ipc.protocol import (
    Bookmark,
    CliActivity,
    Compact,
    ExitReport,
    FollowTerminal,
    Interrupt,
    OrphanFound,
    Prompt,
    Ready,
    RecoverTerminal,
    ResultReport,
    Steer,
    Suspend,
    TurnResult,
)
from worker_pool._records import replace
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.terminal.claude_ui import ClaudeUi
from worker_pool._worker.terminal.prompt_entry import (
    SLOW_POLL_S,
    TURN_POLL_S,
    PasteNote,
    PromptEntry,
    failure,
)
from worker_pool._worker.terminal.reader import ChatTurnReader
from worker_pool._worker.terminal.tmux import TerminalError
from worker_pool._worker.transcripts.follower import at_end

QUIET_S = 1
"""A turn is over once the UI has been idle, with no new row, for this long.

An API error or an early Escape leaves no end row, and rows lag behind the UI's status.
"""
UNEXPLAINED_QUIET_S = 5
"""The longer wait for a turn that has no outcome in its rows and was not interrupted."""
REMEMBERED_STEERS = 1000
CANNOT_COMPACT = "an adopted terminal can't be compacted from the chat: type /compact in it"
GONE = "the pane has closed, or its Claude Code has exited"


def follow_terminal(host: HostLink, lock: SessionLock, job: FollowTerminal) -> ExitReport:
    try:
        ui = ClaudeUi(job.pane, job.env)
    except TerminalError as error:
        return ExitReport(unwritten=True, problem=str(error), permanent=True)
    stored, now = job.bookmark, ui.conversation
    same = bool(stored and stored.conversation == now.conversation)
    # Rows written while no worker ran are the person's, unless a task of the chat reported back.
    bookmark = stored if stored and same and stored.tasks else at_end(now)
    lost = bool(stored and stored.offset and not same)
    host.send(Ready(ui.process.pid, bookmark, lost, ui.cwd))
    return TerminalRelay(host, lock, job, ui, ChatTurnReader(bookmark, host.send)).serve()


def recover_terminal(host: HostLink, lock: SessionLock, job: RecoverTerminal) -> ExitReport:
    # A reboot may leave old notes. One that names this prompt still says where to look for it.
    left, is_void = lock.peek(), lock.read() is None
    unwritten = not lock.take_over_turn(job.key)
    note = PasteNote.from_notes(left.pasted) if left and left.pasted else None
    if note is None or note.pasted.key != job.key:
        return ExitReport(job.bookmark, unwritten)
    same = job.bookmark and job.bookmark.conversation == note.bookmark.conversation
    reader = ChatTurnReader(job.bookmark if job.bookmark and same else note.bookmark, host.send)
    reader.pasted = None if unwritten else note.pasted
    ui = None
    with suppress(TerminalError):  # After a reboot, the pane's name may lead to another terminal.
        ui = None if is_void else ClaudeUi(job.terminal.pane, job.terminal.env)
    if ui is None:
        _read_last(reader)
        return ExitReport(reader.bookmark, unwritten, GONE)
    host.send(OrphanFound(os.getpid(), ui.process.pid))
    return TerminalRelay(host, lock, job.terminal, ui, reader).finish_recovered(note)


def _read_last(reader: ChatTurnReader) -> None:
    """Read the last rows, and report the chat's open turn if it has an outcome."""
    reader.read(final=True)
    if reader.open_turn and reader.open_turn.outcome:
        reader.end_turn()


class TerminalRelay:
    """Enters the host's prompts between the person's turns, and reports their replies."""

    def __init__(
        self,
        host: HostLink,
        lock: SessionLock,
        job: FollowTerminal,
        ui: ClaudeUi,
        reader: ChatTurnReader,
    ) -> None:
        self._host, self._lock, self._job = host, lock, job
        self._ui, self._reader = ui, reader
        self._entry: PromptEntry | None = None
        self._suspend: Suspend | None = None
        self._steers: deque[str] = deque(maxlen=REMEMBERED_STEERS)
        self._activity = CliActivity()
        self._last_busy_at = time.monotonic()

    def serve(self) -> ExitReport:
        while self._step():
            self._pause()
        return self._detach()

    def finish_recovered(self, note: PasteNote) -> ExitReport:
        """Follow the last worker's prompt to its end, or erase it if it was never entered."""
        if self._reader.pasted:
            self._entry = PromptEntry(self._ui, self._lock, self._job.patience_s, note.pasted)
        else:
            self._ui.erase(note.pasted.fingerprint)
        grace_s = self._job.limits.orphan_grace_s
        deadline = time.monotonic() + grace_s
        while self._step() and (self._entry or self._ui.leftover):
            if time.monotonic() < deadline:
                self._pause()
                continue
            message = f"with its worker gone, the turn passed orphan_grace_s ({grace_s} s)"
            self._end_entry(TurnResult("interrupted", error_code="timeout", error_message=message))
            break
        return self._detach()

    def _step(self) -> bool:
        """Do all that can be done now, and return False once the worker should exit.

        The worker may exit during a turn, because the next worker finds the reply.
        """
        while not self._suspend and (message := self._host.next_message()):
            match message:
                case Prompt():
                    self._entry = PromptEntry(self._ui, self._lock, self._job.patience_s, message)
                case Compact():
                    refusal = failure("start_failed", CANNOT_COMPACT)
                    self._host.send(ResultReport(message.key, True, refusal, None))
                case Steer():  # A steer is never typed, so the host runs it after the turn.
                    self._steers.append(message.prompt.key)
                case Interrupt() if self._entry:
                    self._entry.interrupting = True
                case Suspend():
                    self._suspend = message
        if self._suspend or self._host.gone or not self._ui.process.is_running():
            return False
        self._ui.refresh()
        self._read()
        self._ui.erase_leftover()
        if self._entry and (result := self._entry.advance(self._reader)):
            self._end_entry(result)
        if (activity := CliActivity(background=self._ui.state == "shell")) != self._activity:
            self._activity = activity
            self._host.send(activity)
        return True

    def _pause(self) -> None:
        pause_s = TURN_POLL_S if self._reader.open_turn or self._ui.leftover else SLOW_POLL_S
        self._host.wait(time.monotonic() + (self._entry.pause_s if self._entry else pause_s))

    def _read(self) -> None:
        self._reader.read()
        if (now := self._ui.conversation).conversation != self._reader.bookmark.conversation:
            self._move_to(now)
        if not self._ui.ready:
            self._last_busy_at = time.monotonic()
        entry = self._entry
        if turn := self._reader.open_turn:
            interrupted = entry and entry.interrupting
            quiet_s = time.monotonic() - max(self._last_busy_at, self._reader.last_row_at)
            if quiet_s >= (QUIET_S if turn.outcome or interrupted else UNEXPLAINED_QUIET_S):
                if entry and entry.pasted and interrupted:
                    # An early Escape puts the prompt back in the input box.
                    self._ui.erase(entry.pasted.fingerprint)
                self._reader.end_turn()
        if entry and entry.entered and not self._reader.pasted:
            self._entry = None

    def _move_to(self, conversation: Bookmark) -> None:
        """Follow the person to another conversation, after `/clear` or `/resume`."""
        self._reader.end_turn()
        pasted, left = self._reader.pasted, self._reader.bookmark
        # A prompt that was entered during the change is in the new transcript already.
        bookmark = replace(conversation if pasted else at_end(conversation), tasks=left.tasks)
        self._reader = ChatTurnReader(bookmark, self._host.send)
        self._reader.pasted = pasted
        if self._entry and self._entry.pasted:
            PasteNote(self._entry.pasted, bookmark).note(self._lock)
        lost = bool(left.offset)
        self._host.send(Ready(self._ui.process.pid, bookmark, lost, self._ui.cwd))
        self._reader.read()

    def _end_entry(self, result: TurnResult) -> None:
        entry, self._entry = self._entry, None
        if entry and entry.pasted:
            self._ui.erase(entry.pasted.fingerprint)
        if entry:
            self._reader.report_result(entry.key, result)

    def _detach(self) -> ExitReport:
        entry, alive = self._entry, self._ui.process.is_running()
        if self._suspend:
            deadline = self._suspend.sent_at + self._job.limits.flush_budget_s
            self._host.pass_barrier(deadline, lambda: _read_last(self._reader))
        elif not alive:
            _read_last(self._reader)
            if pasted := self._reader.pasted:
                self._reader.report_result(pasted.key, failure("crashed", GONE))
        if entry and entry.pasted and not entry.entered:
            self._ui.erase(entry.pasted.fingerprint)
        deadline = time.monotonic() + self._job.limits.sigterm_after_s / 2
        while alive and self._ui.leftover and time.monotonic() < deadline:
            self._host.wait(time.monotonic() + TURN_POLL_S)
            self._ui.erase_leftover()
        unwritten = not (entry and entry.entered)
        problem = None if alive else GONE
        return ExitReport(
            self._reader.bookmark, unwritten, problem, unwritten_steers=[*self._steers]
        )
