"""A worker with its CLI, and a worker with none, reduced to what their parent can tell."""

from collections import deque
from dataclasses import dataclass, field

from worker_pool._core import inputs
from worker_pool._ipc import protocol as m

ABORTED = m.TurnResult("interrupted")


def bookmark(offset):
    return m.Bookmark("model", "conversation", "pattern", offset=offset)


@dataclass
class Files:
    """What a session's workers leave behind them."""

    transcript: list = field(default_factory=list)
    ran: list = field(default_factory=list)
    """The keys of the prompts that reached a CLI."""
    holder: "Host | None" = None
    broken_starts: int = 0

    @property
    def locked(self):
        return bool(self.holder and self.holder.alive)


class Process:
    def __init__(self, files, generation):
        self.files, self.generation = files, generation
        self.orders, self.pipe = deque(), deque()
        self.alive, self.frozen = True, False

    def can_react(self):
        return self.alive and not self.frozen and self._has_work()

    def die(self):
        if self.alive:
            self.alive = False
            self.pipe.extend([inputs.Approvals(0), inputs.Gone()])

    def signal(self, *, kill):
        if kill:
            self.die()
        else:
            self.orders.appendleft(m.Suspend(0, force=True))


class Host(Process):
    """It reacts at once, but a turn or a background task ends only when it is told to."""

    def __init__(self, files, generation):
        super().__init__(files, generation)
        self.ready = self.leaving = self.said_farewell = self.deaf = False
        self.orphaned_at = self.held = self.turn = None
        self.prompted = False
        self.tasks = self.reports_due = 0
        self.doing = m.CliActivity()

    @property
    def serving(self):
        return self.alive and self.ready and not (self.frozen or self.leaving)

    def _has_work(self):
        can_begin = (self.held or self.reports_due) and not self.turn
        return self.orders or self.leaving or not self.ready or can_begin

    def react(self):
        if self.said_farewell:
            self.die()
        elif self.leaving:
            self.say_farewell()
        elif self.orders:
            self._obey(self.orders.popleft())
        elif not self.ready:
            self._start()
        else:
            self._begin_turn()
        self._tell_doing()

    def finish_turn(self, outcome="replied"):
        self._end_turn(m.TurnResult(outcome, f"answer to {self.turn}"))
        self._tell_doing()

    def start_task(self):
        self.tasks += 1
        self._tell_doing()

    def finish_task(self):
        self.tasks, self.reports_due = self.tasks - 1, self.reports_due + 1
        if not self.turn:
            self._begin_turn()
        self._tell_doing()

    def say_farewell(self, problem=None):
        unwritten = not (self.turn and self.prompted)
        mark = bookmark(len(self.files.transcript)) if self.ready else None
        self.pipe.append(m.ExitReport(mark, unwritten, problem))
        self.leaving = self.said_farewell = True
        self.turn = None

    def lose_parent(self, now):
        self.frozen, self.held, self.orphaned_at = False, None, now
        self.orders.clear()
        if self.leaving or not self.turn:
            self.die()

    def _start(self):
        assert not self.files.locked, "a second CLI was started for one session"
        self.files.holder = self
        if self.files.broken_starts:
            self.files.broken_starts -= 1
            self.say_farewell("the CLI exited with code 1")
        else:
            self.ready = True
            self.pipe.append(m.Ready(1, bookmark(len(self.files.transcript))))

    def _obey(self, order):
        match order:
            case m.Prompt(key):
                assert not (self.held or (self.turn and self.prompted)), "two prompts at a time"
                self.held = key
            case m.Interrupt():
                if self.held:
                    self.pipe.append(m.TurnFinished(self.held, True, ABORTED, None))
                    self.held = None
                if self.turn and not self.deaf:
                    self._end_turn(ABORTED)
            case m.Suspend(force=False) if self._refuses(order):
                self.pipe.append(m.Busy())
            case m.Suspend():
                self.leaving = True
                self.pipe.append(m.SuspendReady())

    def _refuses(self, order):
        return self.turn or self.held or (self.doing.background and not order.despite_background)

    def _begin_turn(self):
        self.prompted = bool(self.held)
        if self.prompted:
            assert self.held not in self.files.ran, "a prompt was run again"
            self.files.ran.append(self.held)
            self.turn, self.held = self.held, None
        else:
            self.reports_due -= 1
            self.turn = f"unasked {len(self.files.transcript)}"

    def _end_turn(self, ending):
        transcript = self.files.transcript
        transcript.append(
            m.TurnFinished(self.turn, self.prompted, ending, bookmark(len(transcript) + 1))
        )
        self.pipe.extend([inputs.Approvals(0), transcript[-1]])
        self.turn = None
        if self.orphaned_at is not None:
            self.die()
        elif self.reports_due and not self.prompted and not self.held:
            self._begin_turn()  # With no `CliActivity` between the two.

    def _tell_doing(self):
        doing = m.CliActivity(
            bool(self.turn and not self.prompted), bool(self.tasks or self.reports_due)
        )
        if doing != self.doing and self.alive and not self.leaving:
            self.doing = doing
            self.pipe.append(doing)


class Recovery(Process):
    """Waits for an orphan, passing orders on to it, and then reads on from the cursor."""

    def __init__(self, files, generation, key, cursor):
        super().__init__(files, generation)
        self._key, self._cursor, self._reported = key, cursor, False

    def _has_work(self):
        return self.orders or not self._reported or not self.files.locked

    def react(self):
        files = self.files
        if not files.locked:
            self.pipe.extend(files.transcript[self._cursor :])
            unwritten = self._key not in files.ran
            self.pipe.append(m.ExitReport(bookmark(len(files.transcript)), unwritten))
            self.die()
        elif self.orders:
            files.holder.orders.append(self.orders.popleft())
        else:
            self._reported = True
            self.pipe.append(m.OrphanFound(1, 2))
