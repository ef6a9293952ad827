"""Each finished answer is delivered once, to its own turn, whatever becomes of rows and workers.

A seed picks a script of turns whose answers repeat, which rows come late, which one is torn, and
when the worker and its host die. The driver, the matcher, the result log and recovery are real.
`RESULT_SCRIPTS` sets the number of scripts for each format.
"""

import errno
import gc
import json
import os
import random
import shutil
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.simulation.scripted_clis import CLIS, Event, Plan
from tests.support.jobs import cli_job
from worker_pool._ipc.protocol import Prompt, Ready, Recover, ResultReport
from worker_pool._worker import lock, recovery
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.drivers.acp.journal import Journal
from worker_pool._worker.drivers.base import EndEvent
from worker_pool._worker.headless import conversation, login, resuming, turn_tracker
from worker_pool._worker.result_log import ResultLog

SCRIPTS = int(os.environ.get("RESULT_SCRIPTS", 150))
APPEND = Journal.append


class Killed(BaseException):
    pass


@dataclass
class Played:
    plan: Plan
    provable: set[int] = field(default_factory=set)
    """The answers that a reader could find on disk."""
    was_heard: bool = False
    """The worker has read the turn's end event."""
    lost_its_beginning: bool = False


class Host:
    """It commits what a worker sends, in order, but only when the script says so."""

    gone, backlog_bytes = False, 0

    def __init__(self):
        self.pipe, self.results, self.bookmark = deque(), {}, None
        self.open_key, self.dispatch_time = None, 0

    def send(self, message):
        if isinstance(message, Ready | ResultReport):
            self.pipe.append(message)

    def commit_one(self):
        message = self.pipe.popleft()
        if isinstance(message, ResultReport):
            if message.prompted:
                assert message.key == self.open_key
                self.open_key = None
            self.results.setdefault(message.key, message)
        self.bookmark = message.bookmark

    def commit_all(self):
        while self.pipe:
            self.commit_one()


class Pipes:
    """This stands in for the CLI's process."""

    pid, exit_code, has_died, sandbox = 1, None, False, None

    def __init__(self, cli):
        self.cli, self.events = cli, []

    def send(self, request):
        self.events += self.cli.respond(request)

    def poll(self, ready):
        events, self.events = self.events, []
        return events

    def mark_prompt(self):
        pass


class Script:
    def __init__(self, kind, seed, folder, monkeypatch):
        self.random = chance = random.Random(seed)
        self.lateness = chance.choice([0, 0.5, 0.95])
        self.steps_to_kill = chance.choice([-1, chance.randrange(1, 70), chance.randrange(1, 25)])
        self.rows_to_tear = chance.choice([-1, chance.randrange(20)])
        self.host, self.played, self.late, self.is_killed = Host(), [], deque(), False
        self.job = cli_job(kind.name, folder)
        self.driver = driver_class(kind.name)(self.job, None)
        self.cli = kind(folder / "rollout.jsonl")
        self.pipes = Pipes(self.cli)
        monkeypatch.setattr(conversation, "CliProcess", lambda *_: self.pipes)
        monkeypatch.setattr(Journal, "append", lambda *args: self._journal(*args))
        self._listen_for_ends()
        self.log, held = ResultLog(self.job.lock_path), lock.SessionLock(self.job.lock_path)
        start = self.driver, resuming.ResumePlan(None), login.SharedLogin(self.job)
        self.worker = conversation.Conversation(self.host, held, self.log, *start)
        while not self.host.pipe:
            self.worker.step()
        self.host.commit_all()
        self.path = Path(self.host.bookmark.pattern.replace("*", "any"))
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def play(self):
        with suppress(Killed):
            for number in range(self.random.randint(1, 5)):
                self._play_turn(number)
            self._settle()
        self._write_late_rows(self.random.randint(0, 2 * len(self.late)))
        self._recover()

    def _play_turn(self, number):
        chance = self.random
        is_prompted = not self.cli.starts_turns or chance.random() < 0.6
        fails = chance.random() < 0.15
        answers = chance.choices(["Yes", "Yes", "Done. Yes"], k=chance.randint(not fails, 3))
        key = f"key{number}" if is_prompted else None
        self.play_plan(Plan(key, answers, int(chance.random() < 0.3), chance.random() < 0.2, fails))

    def play_plan(self, plan):
        if (
            key := plan.key
        ) or self.cli.name == "pi":  # pi's turns run together until it has said that it idles.
            self._settle()
        if key:
            self.host.open_key, self.host.dispatch_time = key, time.time()
            self.worker.submit(Prompt(key, "Well?"))
            self.worker.step()
        self.played.append(played := Played(plan))
        for step in self.cli.turn(plan):
            if isinstance(step, Event):
                self._emit(step, played)
            else:
                self.late.append((step, played))
            self._let_time_pass()

    def _let_time_pass(self):
        chance = self.random.random
        if chance() >= self.lateness:
            self._write_late_rows(len(self.late))
        self.steps_to_kill -= 1
        self.is_killed |= self.steps_to_kill == 0
        if self.is_killed:
            if chance() < 0.2:  # The CLI outlives its worker for a while.
                raise Killed
        elif chance() < 0.5:
            self.worker.read_events(patient=chance() < 0.7)
            if self.host.pipe and chance() < 0.5:
                self.host.commit_one()
                self.log.committed(self.host.bookmark.results)

    def _settle(self):
        if self.is_killed:
            raise Killed
        while self.pipes.events or self.worker.busy:
            self.worker.read_events(patient=False)
        self.host.commit_all()

    def _emit(self, event, played):
        self.pipes.events.append(event.line)
        if self.driver.output_copy:
            with open(self.driver.output_copy, "a") as file:
                print(json.dumps(event.line), file=file)
            played.provable.add(event.answer)

    def _write_late_rows(self, count):
        for row, played in [self.late.popleft() for _ in range(min(count, len(self.late)))]:
            line = json.dumps(row.line)
            if self._tears():
                line, played.lost_its_beginning = line[:20], row.begins
            else:
                played.provable.add(row.answer)
            with self.path.open("a") as file:
                print(line, file=file)

    def _journal(self, journal, *rows):
        """A prompt that can't be journalled is never sent, which other tests cover."""
        if not self.is_killed and rows[0]["acp"] != "prompt" and self._tears():
            with open(journal.path, "a") as file:
                file.write('{"acp": "te')
            raise OSError(errno.ENOSPC, "No space left on device")
        APPEND(journal, *rows)

    def _tears(self):
        self.rows_to_tear -= 1
        return self.rows_to_tear == -1

    def _listen_for_ends(self):
        parse = self.driver.parse

        def listen(line):
            for event in parse(line):
                if isinstance(event, EndEvent):
                    next(one for one in self.played if not one.was_heard).was_heard = True
                yield event

        self.driver.parse = listen

    def _recover(self):
        """The host may die with the worker, and again during a recovery."""
        host, job, self.is_killed = self.host, self.job, True
        for is_last in (False, True):
            for _ in range(self.random.randint(0, len(host.pipe))):
                host.commit_one()
            host.pipe.clear()
            recover = Recover(
                job.lock_path, job.limits, host.bookmark, host.open_key, host.dispatch_time
            )
            report = recovery.recover(host, lock.SessionLock(job.lock_path), recover)
            if is_last:
                host.commit_all()
        resuming.plan_resume(cli_job(self.cli.name, self.path.parent, report.bookmark), host.send)
        assert not host.pipe

    def check(self):
        delivered = [
            (report.key if report.prompted else None, text)
            for report in self.host.results.values()
            for text in filter(None, report.result.text.split("\n\n"))
        ]
        wanted = list(self._wanted())
        assert [text for _, text in delivered] == [text for _, text in wanted]
        for (key, _), (keys, _) in zip(delivered, wanted, strict=True):
            assert key in keys
        heard = [one.plan for one in self.played if one.was_heard]
        assert self.host.results.keys() >= {plan.key for plan in heard if plan.key}
        failures = [one for one in self.host.results.values() if one.result.error_code]
        assert len(failures) <= sum(one.plan.fails for one in self.played)

    def _wanted(self):
        """Yield each answer that any program could know of, with the turns that it may go to.

        If nobody heard a prompt's turn end, only a row shows where the next turn begins. pi writes
        no such row.
        """
        open_key = None
        for one in self.played:
            keys = {one.plan.key}
            if not one.was_heard:
                open_key = open_key or one.plan.key
                if self.cli.name == "pi" or one.lost_its_beginning:
                    keys.add(open_key)
            for number, text in enumerate(one.plan.answers):
                if one.was_heard or number in one.provable:
                    yield keys, text


@pytest.mark.parametrize("kind", CLIS)
def test_each_finished_answer_is_delivered_once_to_its_own_turn(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(turn_tracker, "LATE_ROW_LOG_S", 0)
    opened, real_open = [], os.open

    def open_for_one_script(path, *args, **kwargs):
        """A worker leaves the files beside its lock open until it exits."""
        fd = real_open(path, *args, **kwargs)
        opened.extend([fd] if "/locks/" in str(path) else [])
        return fd

    monkeypatch.setattr(os, "open", open_for_one_script)
    for seed in range(SCRIPTS):
        (folder := tmp_path / "script").joinpath("locks").mkdir(parents=True)
        try:
            with monkeypatch.context() as patches:
                script = Script(kind, seed, folder, patches)
                script.play()
                script.check()
        except AssertionError as error:
            error.add_note(f"The seed is {seed}.")
            raise
        while opened:
            os.close(opened.pop())
        shutil.rmtree(folder)


@pytest.mark.parametrize("kind", CLIS)
def test_a_long_turn_takes_no_more_memory_than_a_shorter_one(kind, tmp_path, monkeypatch):
    """This counts Python's objects when the result is sent, which no machine's load changes."""
    (tmp_path / "locks").mkdir()
    script, counts = Script(kind, 0, tmp_path, monkeypatch), []
    script.lateness, script.steps_to_kill, script.rows_to_tear = 0, -1, -1

    def send(message):
        if isinstance(message, ResultReport):
            script.host.results.clear()
            gc.collect()
            sys._clear_type_cache()  # It holds up to 4,096 names.
            counts.append(sys.getallocatedblocks())
        Host.send(script.host, message)

    script.host.send = send
    for calls in 210, 610:
        script.play_plan(Plan(f"key{calls}", ["Yes", "Done"], calls))
        script._settle()
    assert counts[1] - counts[0] < 200, "400 more calls must not leave an object for each"
    result = script.host.results["key610"].result
    assert (result.text, len(result.steps)) == ("Yes\n\nDone", 200)
    assert not (script.host.bookmark.late_rows or script.host.bookmark.incomplete)
