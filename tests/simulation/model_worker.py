"""Models of a worker and of a recovery worker, reduced to what their host can observe."""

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
    last_turn: str | None = None
    """The key of the last turn with a prompt that a CLI began."""
    holder: "ModelWorker | None" = None
    broken_starts: int = 0

    @property
    def locked(self):
        return bool(self.holder and self.holder.alive)


class ModelProcess:
    def __init__(self, files, generation):
        self.files, self.generation = files, generation
        self.inbox, self.pipe = deque(), deque()
        self.alive, self.frozen = True, False

    def can_react(self):
        return self.alive and not self.frozen and self._has_work()

    def die(self):
        if self.alive:
            self.alive = False
            self.pipe.append(inputs.WorkerGone())

    def signal(self, *, kill):
        if kill:
            self.die()
        else:
            self.inbox.appendleft(m.Suspend(0, force=True))


class ModelWorker(ModelProcess):
    """The worker reacts at once, but a turn or a task ends only when the script says so."""

    def __init__(self, files, generation):
        super().__init__(files, generation)
        self.ready = self.leaving = self.sent_exit_report = self.ignores_interrupts = False
        self.orphaned_at = self.held = self.turn = None
        self.prompted = False
        self.held_keys, self.steers, self.joined = [], [], []
        self.tasks = self.reports_due = 0
        self.approvals, self.approvals_asked = [], 0
        self.stays_for_tasks = True
        self.activity = m.CliActivity()

    @property
    def serving(self):
        return self.alive and self.ready and not (self.frozen or self.leaving)

    def _has_work(self):
        can_begin = (self.held or self.reports_due) and not self.turn
        return self.inbox or self.leaving or not self.ready or can_begin

    def react(self):
        if self.sent_exit_report:
            self.die()
        elif self.leaving:
            self.send_exit_report()
        elif self.inbox:
            self._obey(self.inbox.popleft())
        elif not self.ready:
            self._start()
        else:
            self._begin_turn()
        self._report_activity()

    def finish_turn(self, outcome="replied"):
        self._end_turn(m.TurnResult(outcome, f"answer to {self.turn}"))
        self._report_activity()

    def take_steers(self):
        """A tool is running, so the CLI takes the prompts that were offered to this turn."""
        self._run(self.steers)
        self.joined, self.steers = self.joined + self.steers, []

    def _run(self, keys):
        assert not set(keys) & set(self.files.ran), "a prompt was run again"
        self.files.ran += keys

    def ask_approval(self):
        self.approvals_asked += 1
        self.approvals.append(f"{self.generation}.{self.approvals_asked}")
        self.pipe.append(m.ApprovalAsked(self.approvals[-1], "Bash", "{}", ""))

    def start_task(self):
        self.tasks += 1
        self._report_activity()

    def finish_task(self):
        self.tasks, self.reports_due = self.tasks - 1, self.reports_due + 1
        if not self.turn:
            self._begin_turn()
        self._report_activity()

    def send_exit_report(self, problem=None):
        unwritten = not (self.turn and self.prompted)
        mark = bookmark(len(self.files.transcript)) if self.ready else None
        self.pipe.append(m.ExitReport(mark, unwritten, problem, unwritten_steers=self.steers))
        self.leaving = self.sent_exit_report = True
        self.turn = None

    def lose_host(self, now):
        self.frozen, self.held, self.orphaned_at = False, None, now
        self.inbox.clear()
        if self.leaving:
            self.die()
        self._exit_if_done_alone()

    def attach(self, cursor, began_at):
        """Serve a new host, which has stored results up to the cursor."""
        missed = self.files.transcript[cursor:]
        if self.turn and self.prompted:
            self.steers = []
            keys = [self.turn, *self.joined]
        else:
            keys = []
        asked = [m.ApprovalAsked(id, "Bash", "{}", "") for id in self.approvals]
        ready = m.Ready(1, bookmark(cursor))
        self.pipe = deque([*missed, m.Attached(1, ready, self.activity, began_at, keys, asked)])
        self.orphaned_at, self.stays_for_tasks = None, True

    def _exit_if_done_alone(self):
        stays = self.turn or (self.stays_for_tasks and (self.tasks or self.reports_due))
        if self.orphaned_at is not None and not stays:
            self.die()

    def _start(self):
        assert not self.files.locked, "a second CLI was started for one session"
        self.files.holder = self
        if self.files.broken_starts:
            self.files.broken_starts -= 1
            self.send_exit_report("the CLI exited with code 1")
        else:
            self.ready = True
            self.pipe.append(m.Ready(1, bookmark(len(self.files.transcript))))

    def _obey(self, message):
        match message:
            case m.Steer(turn_key, prompt) if turn_key in (self.held, self.turn):
                self.steers.append(prompt.key)
            case m.WithdrawSteer(key) if key in self.steers:
                self.steers.remove(key)
            case m.Prompt(key, text):
                assert not (self.held or (self.turn and self.prompted)), "two prompts at a time"
                self.held, self.held_keys, self.steers = key, text.split(), []
            case m.Interrupt(key) if key not in (None, self.held, self.turn):
                pass
            case m.Interrupt():
                if self.held:
                    self.pipe.append(m.ResultReport(self.held, True, ABORTED, None))
                    self.held = None
                if self.turn and not self.ignores_interrupts:
                    self._end_turn(ABORTED)
            case m.ApprovalAnswer(id) if id in self.approvals:
                self.approvals.remove(id)
            case m.StopBackgroundTasks():
                self.stays_for_tasks = False
                self._exit_if_done_alone()
            case m.Suspend(force=False) if self._refuses(message):
                self.pipe.append(m.Busy())
            case m.Suspend():
                self.leaving = True
                self.pipe.append(m.SuspendReady())

    def _refuses(self, message):
        return (
            self.turn or self.held or (self.activity.background and not message.despite_background)
        )

    def _begin_turn(self):
        self.prompted = bool(self.held)
        if self.prompted:
            self._run(self.held_keys)
            self.files.last_turn = self.held
            self.turn, self.held = self.held, None
        else:
            self.reports_due -= 1
            self.turn = f"unprompted {len(self.files.transcript)}"

    def _end_turn(self, result):
        transcript = self.files.transcript
        mark = bookmark(len(transcript) + 1)
        transcript.append(m.ResultReport(self.turn, self.prompted, result, mark, self.joined))
        self.joined = []
        self.pipe.extend([*map(m.ApprovalWithdrawn, self.approvals), transcript[-1]])
        self.approvals = []
        self.turn = None
        self._exit_if_done_alone()
        if self.alive and self.reports_due and not self.prompted and not self.held:
            self._begin_turn()  # No `CliActivity` comes between the two turns.

    def _report_activity(self):
        activity = m.CliActivity(
            bool(self.turn and not self.prompted), bool(self.tasks or self.reports_due)
        )
        if activity != self.activity and self.alive and not self.leaving:
            self.activity = activity
            self.pipe.append(activity)


class ModelRecovery(ModelProcess):
    """Waits for an orphan and passes messages on to it, and then reads on from the cursor."""

    def __init__(self, files, generation, key, steers, cursor):
        super().__init__(files, generation)
        self.key, self.steers, self._cursor, self._reported = key, steers, cursor, False

    def _has_work(self):
        return self.inbox or not self._reported or not self.files.locked

    def react(self):
        files = self.files
        if not files.locked:
            self.pipe.extend(files.transcript[self._cursor :])
            unwritten = self.key not in files.ran
            steers = [key for key in self.steers if key not in files.ran]
            mark = bookmark(len(files.transcript))
            self.pipe.append(m.ExitReport(mark, unwritten, unwritten_steers=steers))
            self.die()
        elif self.inbox:
            files.holder.inbox.append(self.inbox.popleft())
        else:
            self._reported = True
            self.pipe.append(m.OrphanFound(1, 2))
