"""Keeps a host under load, and kills it and its processes at random."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import psutil

from scripts.experiments.chaos import victims
from scripts.experiments.chaos.record import Entry, Follower, Site

BLOWS = {
    ("cli",): 32,
    ("worker",): 36,
    ("template",): 10,
    ("host",): 6,
    ("template", "worker"): 8,
    ("worker", "cli"): 5,
    ("host", "template", "worker"): 3,
}
"""What is killed together, and in how many of a hundred blows."""
DIRECTIVES = {"": 45, "{{slow:0.05}}": 30, "{{slow:0.3}}": 20, "{{big:9}}": 4, "{{empty}}": 1}
SUSPEND_CHANCE = 0.05
REPEAT_CHANCE = 0.05
"""Of a prompt's being submitted twice, as by a webhook."""
OPEN_TURNS_PER_SESSION = 2
STALL_S = 120
STEP_S = 0.005


class Stalled(Exception):
    pass


class Storm:
    """The seed fixes the prompts and the kinds of blow. Where each lands is up to the scheduler."""

    def __init__(self, site: Site, seed: int, sessions: int) -> None:
        self.kills: Counter[str] = Counter()
        self._site, self._seed = site, seed
        self._work_dice = random.Random(f"{seed} work")
        self._blow_dice = random.Random(f"{seed} blows")
        self._aim_dice = random.Random(f"{seed} aim")
        self._sessions = [f"s{number}" for number in range(sessions)]
        self._asked: dict[str, Entry] = {}
        self._seen: dict[str, set[str]] = {"accepted": set(), "ended": set(), "stored": set()}
        self._heard_at = time.monotonic()
        (site.path / "locks").mkdir()
        site.journal.touch()
        site.overlaps.touch()
        self._journal = Follower(site.journal)
        self._host = self._start_host()

    def rage(self, turns: int, kills: int, show: Callable[[int, int], None]) -> None:
        """Spread the kills evenly over the turns, until there have been enough of both."""
        ended = self._seen["ended"]
        while len(ended) < turns or self.kills.total() < kills:
            self._step()
            while len(self._asked) - len(ended) < OPEN_TURNS_PER_SESSION * len(self._sessions):
                self._ask_at_random()
            if self.kills.total() < min(kills, kills * len(ended) / turns):
                self._strike()
                show(len(ended), self.kills.total())

    def calm(self) -> None:
        """Let every turn end, ask each session once more, and have the pool say what it stored."""
        self._wait_for_all("ended")
        for session in self._sessions:
            self._ask(session, "", calm=True)
        self._wait_for_all("ended")
        for id, order in self._asked.items():
            self._tell({"what": "report", "session_id": order["session_id"], "turn_id": id})
        self._wait_for_all("stored")

    def end(self) -> list[str]:
        """Close the pool. Gives the processes that are left, and kills them."""
        with suppress(subprocess.TimeoutExpired):
            self._host.communicate(timeout=STALL_S)
        deadline = time.monotonic() + 2  # An earlier host's template follows its last worker.
        while (left := victims.marked(str(self._site.path))) and time.monotonic() < deadline:
            time.sleep(STEP_S)
        described = []
        for process in left:
            with suppress(psutil.Error):
                described.append(f"{process.pid} {' '.join(process.cmdline())}")
                process.kill()
        return described

    def _ask_at_random(self) -> None:
        dice = self._work_dice
        session = dice.choice(self._sessions)
        (directive,) = dice.choices(list(DIRECTIVES), list(DIRECTIVES.values()))
        self._ask(session, directive, calm=False)
        if dice.random() < REPEAT_CHANCE:
            self._tell(self._asked[f"t{dice.randrange(len(self._asked))}"])
        if dice.random() < SUSPEND_CHANCE:
            self._tell({"what": "suspend", "session_id": dice.choice(self._sessions)})

    def _ask(self, session: str, directive: str, *, calm: bool) -> None:
        id = f"t{len(self._asked)}"
        order = {"session_id": session, "turn_id": id, "prompt": f"{directive}{session} {id}"}
        self._site.note("asked", calm=calm, **order)
        self._asked[id] = {"what": "submit", **order}
        self._tell(self._asked[id])

    def _strike(self) -> None:
        (kinds,) = self._blow_dice.choices(list(BLOWS), list(BLOWS.values()))
        if "host" in kinds:
            self._host.kill()
            self._host.wait()
            self.kills["host"] += 1
        for kind in (kind for kind in kinds if kind != "host"):
            if found := victims.of_kind(str(self._site.path), kind):
                with suppress(psutil.Error):
                    self._aim_dice.choice(found).kill()
                    self.kills[kind] += 1
        if "host" in kinds:
            self._replace_host()

    def _replace_host(self) -> None:
        """Only what was never acknowledged is sent again: the rest is the pool's to remember."""
        with suppress(BrokenPipeError):
            self._host.communicate()
        self._read_journal()
        self._host = self._start_host()
        for id, order in self._asked.items():
            if id not in self._seen["accepted"]:
                self._tell(order)

    def _start_host(self) -> "subprocess.Popen[bytes]":
        folder, max_live = str(self._site.path), max(1, len(self._sessions) * 3 // 4)
        seed = f"{self._seed} host {self.kills['host']}"
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.host", folder, seed, str(max_live)],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {victims.MARK: folder},
        )

    def _tell(self, order: Entry) -> None:
        assert self._host.stdin
        with suppress(BrokenPipeError):  # The next step reports it.
            self._host.stdin.write(json.dumps(order).encode() + b"\n")

    def _wait_for_all(self, what: str) -> None:
        while not self._asked.keys() <= self._seen[what]:
            self._step()

    def _step(self) -> None:
        time.sleep(STEP_S)
        self._read_journal()
        if self._host.poll() is not None:
            raise Stalled(f"the host exited by itself, with code {self._host.returncode}")
        if time.monotonic() > self._heard_at + STALL_S:
            self._host.kill()
            raise Stalled(f"nothing happened for {STALL_S} s")

    def _read_journal(self) -> None:
        for entry in self._journal.read():
            self._heard_at = time.monotonic()
            if entry["what"] in self._seen:
                self._seen[entry["what"]].add(entry["turn_id"])
